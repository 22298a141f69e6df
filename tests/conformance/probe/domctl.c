/* SPDX-License-Identifier: Apache-2.0 */
/* The domctls for a domain's life, scheduling, registers and memory. */
#include "probe.h"

/* The headers show this one only to Xen. */
#define XEN_DOMCTL_soft_reset_cont 23

#define BITMAP(bits) { { .p = data }, bits }

static long create(uint32_t flags, uint32_t emulated)
{
    return domctl(createdomain, .domain = 0, .u.createdomain = {
                      .ssidref = XEN_SSC_SSIDREF_BUILDING,
                      .flags = XEN_DOMCTL_CDF_hvm | XEN_DOMCTL_CDF_hap | flags,
                      .max_vcpus = 1, .max_evtchn_port = 63, .max_grant_frames = 1,
                      .grant_opts = XEN_DOMCTL_GRANT_version(1),
                      .arch.emulation_flags = emulated }) ?: REPLY(struct xen_domctl)->domain;
}

/* xl would give an IOMMU only to a guest with a device model. */
long create_for_passthrough(void)
{
    long domid = create(XEN_DOMCTL_CDF_iommu, XEN_X86_EMU_ALL & ~XEN_X86_EMU_VPCI);

    return UNDOING(domid, domctl(max_vcpus, .domain = domid, .u.max_vcpus.max = 1));
}

ROW(XEN_DOMCTL_createdomain, "", HOST)
{
    long domid = create(0, XEN_X86_EMU_LAPIC);

    return UNDOING(domid, domctl(destroydomain, .domain = domid));
}

ROW(XEN_DOMCTL_destroydomain, "", ANY | LAST) { return domctl(destroydomain); }
ROW(XEN_DOMCTL_pausedomain, "", ANY) { return UNDOING(domctl(pausedomain), domctl(unpausedomain)); }
ROW(XEN_DOMCTL_unpausedomain, "", ANY) { domctl(pausedomain); return domctl(unpausedomain); }

ROW(XEN_DOMCTL_sendtrigger, "", ANY | LATE)
{
    return domctl(sendtrigger, .u.sendtrigger.trigger = XEN_DOMCTL_SENDTRIGGER_NMI);
}

ROW(XEN_DOMCTL_soft_reset, "", ANY | LATE)
{
    shut_down(SHUTDOWN_soft_reset);

    return domctl(soft_reset);
}

ROW(XEN_DOMCTL_soft_reset_cont, "", ANY | LATE)
{
    shut_down(SHUTDOWN_soft_reset);

    return domctl(soft_reset_cont);
}

DOMCTL(getdomaininfo)
DOMCTL(resumedomain)
DOMCTL(max_vcpus, .u.max_vcpus.max = 1)
DOMCTL(max_mem, .u.max_mem.max_memkb = 2 << 20)
DOMCTL(setdomainhandle, .u.setdomainhandle.handle = { 0x55 })
DOMCTL(subscribe, .u.subscribe.port = 1)
DOMCTL(set_virq_handler, .u.set_virq_handler.virq = VIRQ_TBUF)
DOMCTL(settimeoffset, .u.settimeoffset.time_offset_seconds = 3600)
DOMCTL(gettscinfo)
DOMCTL(settscinfo, .u.tsc_info.tsc_mode = 2 /* Native. */)
DOMCTL(get_address_size)
DOMCTL(set_address_size, .u.address_size.size = 64)
DOMCTL(get_cpu_policy)
DOMCTL(set_cpu_policy)
DOMCTL(real_mode_area)
DOMCTL(set_opt_feature)

/* The direction that matters: the caller gains the target. */
ROW(XEN_DOMCTL_set_target, "", OTHERS)
{
    return domctl(set_target, .domain = self, .u.set_target.target = target);
}

/* Scheduling. */

DOMCTL(getvcpuinfo)
DOMCTL(getvcpuaffinity, .u.vcpuaffinity = { 0, XEN_VCPUAFFINITY_HARD, BITMAP(8) })
DOMCTL(getnodeaffinity, .u.nodeaffinity.nodemap = BITMAP(64))

static long set_cpus(uint8_t mask)
{
    *(uint8_t *)data = mask;

    return domctl(setvcpuaffinity, .u.vcpuaffinity = { 0, XEN_VCPUAFFINITY_HARD, BITMAP(8) });
}

static long set_nodes(uint64_t mask)
{
    *(uint64_t *)data = mask;

    return domctl(setnodeaffinity, .u.nodeaffinity.nodemap = BITMAP(64));
}

static long weight(uint32_t cmd, uint16_t value)
{
    return domctl(scheduler_op,
                  .u.scheduler_op = { XEN_SCHEDULER_CREDIT2, cmd, .u.credit2.weight = value });
}

ROW(XEN_DOMCTL_setvcpuaffinity, "", ANY) { return UNDOING(set_cpus(1), set_cpus(~0)); }
ROW(XEN_DOMCTL_setnodeaffinity, "", ANY) { return UNDOING(set_nodes(1), set_nodes(~0UL)); }
ROW(XEN_DOMCTL_scheduler_op, "/get", ANY) { return weight(XEN_DOMCTL_SCHEDOP_getinfo, 0); }

ROW(XEN_DOMCTL_scheduler_op, "/set", ANY)
{
    uint16_t before;

    weight(XEN_DOMCTL_SCHEDOP_getinfo, 0);
    before = DOMCTL_REPLY.scheduler_op.u.credit2.weight;

    return UNDOING(weight(XEN_DOMCTL_SCHEDOP_putinfo, 300),
                   weight(XEN_DOMCTL_SCHEDOP_putinfo, before));
}

/* Registers.  Each write puts back what a read gave, or zeros if that was refused. */

static long get_registers(void)
{
    return domctl(getvcpucontext, .u.vcpucontext.ctxt.p = data);
}

static long get_context(void)
{
    return domctl(gethvmcontext, .u.hvmcontext = { DATA_BYTES, { .p = data } });
}

/* The first call asks only for the size and the features. */
static long get_xsave(void)
{
    domctl(getvcpuextstate);

    return domctl(getvcpuextstate, .u.vcpuextstate = {
        0, DOMCTL_REPLY.vcpuextstate.xfeature_mask, DATA_BYTES, { .p = data } });
}

ROW(XEN_DOMCTL_getvcpucontext, "", ANY) { return get_registers(); }
ROW(XEN_DOMCTL_gethvmcontext, "", ANY) { return get_context(); }
ROW(XEN_DOMCTL_getvcpuextstate, "", ANY) { return get_xsave(); }
DOMCTL(gethvmcontext_partial,
       .u.hvmcontext_partial = { HVM_SAVE_CODE(CPU), 0, DATA_BYTES, { .p = data } })
DOMCTL(get_ext_vcpucontext)
DOMCTL(get_vcpu_msrs, .u.vcpu_msrs = { 0, 16, { .p = data } })
DOMCTL(set_vcpu_msrs, .u.vcpu_msrs = { 0, 0, { .p = data } })

ROW(XEN_DOMCTL_setvcpucontext, "", ANY)
{
    get_registers();

    return domctl(setvcpucontext, .u.vcpucontext.ctxt.p = data);
}

ROW(XEN_DOMCTL_sethvmcontext, "", ANY)
{
    get_context();

    return domctl(sethvmcontext, .u.hvmcontext = DOMCTL_REPLY.hvmcontext);
}

ROW(XEN_DOMCTL_setvcpuextstate, "", ANY)
{
    get_xsave();

    return domctl(setvcpuextstate, .u.vcpuextstate = DOMCTL_REPLY.vcpuextstate);
}

ROW(XEN_DOMCTL_set_ext_vcpucontext, "", ANY)
{
    domctl(get_ext_vcpucontext);

    return domctl(set_ext_vcpucontext, .u.ext_vcpucontext = DOMCTL_REPLY.ext_vcpucontext);
}

/* Memory. */

#define shadow(what) domctl(shadow_op, .u.shadow_op.op = XEN_DOMCTL_SHADOW_OP_##what)

ROW(XEN_DOMCTL_shadow_op, "/size", ANY) { return shadow(GET_ALLOCATION); }
ROW(XEN_DOMCTL_shadow_op, "/log", ANY) { return UNDOING(shadow(ENABLE_LOGDIRTY), shadow(OFF)); }
ROW(XEN_DOMCTL_shadow_op, "/off", ANY) { shadow(ENABLE_LOGDIRTY); return shadow(OFF); }

DOMCTL(hypercall_init, .u.hypercall_init.gmfn = TARGET_GFN(OVERWRITTEN))
DOMCTL(set_broken_page_p2m, .u.set_broken_page_p2m.pfn = TARGET_GFN(BROKEN))
DOMCTL(get_paging_mempool_size)
DOMCTL(set_paging_mempool_size, .u.paging_mempool.size = 8 << 20)
DOMCTL(mem_sharing_op, .u.mem_sharing_op = { XEN_DOMCTL_MEM_SHARING_CONTROL })
DOMCTL(audit_p2m)
DOMCTL(cacheflush, .u.cacheflush = { TARGET_GFN(READ), 1 })
DOMCTL(set_llc_colors, .u.set_llc_colors = { 1, 0, { .p = data } })

ROW(XEN_DOMCTL_getpageframeinfo3, "", ANY)
{
    *(xen_pfn_t *)data = TARGET_GFN(READ);

    return domctl(getpageframeinfo3, .u.getpageframeinfo3 = { 1, { .p = data } });
}

/* One node, for which zeros are right in every table. */
long set_vnuma(void)
{
    return domctl(setvnumainfo, .u.vnuma = { 1, 1, 1, 0, { .p = data }, { .p = data },
                                             { .p = data }, { .p = data } });
}

ROW(XEN_DOMCTL_setvnumainfo, "", ANY) { return set_vnuma(); }
