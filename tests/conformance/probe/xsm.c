/* SPDX-License-Identifier: Apache-2.0 */
/* FLASK's operations, and SSC's. */
#include "probe.h"

/* Xen fixes these numbers. */
#define SID_XEN 1
#define CLASS_XEN 1
#define OCONTEXT_IOPORT 2

#define FLASK(op, ...) ROW(FLASK_##op, "", HOST) { return flask(op, __VA_ARGS__); }
#define SSC(op, ...) ROW(XEN_SSC_##op, "", ANY) { return ssc(op, __VA_ARGS__); }
#define LABEL "system_u:system_r:xen_t"

asm ( ".pushsection .rodata; policy: .incbin \"policy.bin\"; policy_end: .popsection" );
extern const char policy[], policy_end[];

FLASK(GETENFORCE)
FLASK(SETENFORCE, .u.enforce.enforcing = 0)
FLASK(DISABLE)
FLASK(LOAD, .u.load = { { memcpy(data, policy, policy_end - policy) }, policy_end - policy })
FLASK(POLICYVERS)
FLASK(MLS)
FLASK(SID_TO_CONTEXT, .u.sid_context = { SID_XEN, PAGE_BYTES, { data } })
FLASK(CONTEXT_TO_SID, .u.sid_context = { 0, sizeof(LABEL), { strcpy(data, LABEL) } })
FLASK(ACCESS, .u.access = { SID_XEN, SID_XEN, CLASS_XEN, 1 })
FLASK(CREATE, .u.transition = { SID_XEN, SID_XEN, CLASS_XEN })
FLASK(RELABEL, .u.transition = { SID_XEN, SID_XEN, CLASS_XEN })
FLASK(MEMBER, .u.transition = { SID_XEN, SID_XEN, CLASS_XEN })
FLASK(USER)
FLASK(GETBOOL)
FLASK(SETBOOL, .u.boolean = { .new_value = 1, .commit = 1 })
FLASK(COMMITBOOLS)
FLASK(GETAVC_THRESHOLD)
FLASK(SETAVC_THRESHOLD, .u.setavc_threshold.threshold = 256)
FLASK(AVC_HASHSTATS)
FLASK(AVC_CACHESTATS)
FLASK(ADD_OCONTEXT, .u.ocontext = { OCONTEXT_IOPORT, SID_XEN, 0x378, 0x378 })
FLASK(DEL_OCONTEXT, .u.ocontext = { OCONTEXT_IOPORT, SID_XEN, 0x378, 0x378 })
FLASK(DEVICETREE_LABEL, .u.devicetree_label = { SID_XEN, 1, { strcpy(data, "/") } })

/* It needs a port whose other end is bound. */
ROW(FLASK_GET_PEER_SID, "", HOST)
{
    long rc = -EINVAL;

    for ( evtchn_port_t port = 1; rc == -EINVAL && port < 128; port++ )
        rc = flask(GET_PEER_SID, .u.peersid.evtchn = port);

    return rc;
}

ROW(FLASK_RELABEL_DOMAIN, "", ANY)
{
    return flask(RELABEL_DOMAIN, .u.relabel = { target, XEN_SSC_SSIDREF_BUILDING });
}

SSC(status)
SSC(holders)
SSC(latch)
SSC(seal, .u.seal = { .role = XEN_SSC_ROLE_UDOM0, .tenant = { 1 } })
SSC(load, .u.load = { TARGET_GFN(OVERWRITTEN) * PAGE_BYTES, 8, (uintptr_t)memset(data, 1, 8) })

#define rights(op) ssc(op, .u.grant = { holder, XEN_SSC_RIGHT_all })

ROW(XEN_SSC_grant, "", ANY) { return UNDOING(rights(grant), rights(revoke)); }
ROW(XEN_SSC_revoke, "", ANY) { rights(grant); return rights(revoke); }

#define trap(monitor, traps) ssc(trap, .u.trap = { monitor, { traps } })
#define try_trap(monitor) UNDOING(trap(monitor, XEN_SSC_TRAP_syscall), trap(monitor, 0))

ROW(XEN_SSC_trap, "", ANY) { return try_trap(DOMID_SELF); }
ROW(XEN_SSC_trap, "/vacant", ANY) { return try_trap(DOMID_INVALID); }
ROW(XEN_SSC_trap, "/mutual", ANY)
{
    return ssc(trap, .u.trap = { DOMID_INVALID, { 0, XEN_SSC_POST_mutual } });
}

/* Ends the holder's post. */
ROW(XEN_SSC_trap, "/named", ANY) { rights(grant); return UNDOING(trap(holder, 0), rights(revoke)); }
SSC(posts)
SSC(resume)
/* These frames hold no RAM, so nothing would be copied. */
SSC(gather, .u.gather = { (uintptr_t)data, 1UL << 30 })
SSC(event, .u.fetch = { (uintptr_t)data, XEN_SSC_NO_VCPU })

#define device(flags) ssc(device, .u.device = { (uintptr_t)data, 0, 8, flags })

ROW(XEN_SSC_device, "/read", ANY) { return device(0); }
ROW(XEN_SSC_device, "/write", ANY) { return device(XEN_SSC_DEVICE_write); }

/* The target maps its memory to the same user addresses, and this page of it holds zeros. */
static long copy(uint32_t flags, uint8_t fill)
{
    return ssc(copy, .u.copy = { TARGET_GFN(OVERWRITTEN) * PAGE_BYTES, 8,
                                 (uintptr_t)memset(data, fill, 8), .flags = flags });
}

static long overwrite(uint32_t flags)
{
    return UNDOING(copy(flags | XEN_SSC_COPY_write, 1), copy(flags | XEN_SSC_COPY_write, 0));
}

ROW(XEN_SSC_copy, "/read", ANY) { return copy(0, 0); }
ROW(XEN_SSC_copy, "/probe", ANY) { return copy(XEN_SSC_COPY_probe, 0); }
ROW(XEN_SSC_copy, "/write", ANY) { return overwrite(0); }
ROW(XEN_SSC_copy, "/user-read", ANY) { return copy(XEN_SSC_COPY_user, 0); }
ROW(XEN_SSC_copy, "/user-write", ANY) { return overwrite(XEN_SSC_COPY_user); }
