/* SPDX-License-Identifier: Apache-2.0 */
/* The domctls that debug and monitor a domain. */
#include "probe.h"

#define vm_event(what, ring) \
    domctl(vm_event_op, .u.vm_event_op = { XEN_VM_EVENT_##what, XEN_DOMCTL_VM_EVENT_OP_##ring })
#define monitor(what) \
    domctl(monitor_op, .u.monitor_op = { XEN_DOMCTL_MONITOR_OP_##what, \
                                         XEN_DOMCTL_MONITOR_EVENT_GUEST_REQUEST })

DOMCTL(setdebugging, .u.setdebugging.enable = 1)
DOMCTL(debug_op, .u.debug_op.op = XEN_DOMCTL_DEBUG_OP_SINGLE_STEP_OFF)
DOMCTL(vmtrace_op, .u.vmtrace_op.cmd = XEN_DOMCTL_vmtrace_output_position)
DOMCTL(gdbsx_guestmemio,
       .u.gdbsx_guest_memio = { .gva = TARGET_START, .uva = (uintptr_t)data, .len = 8 })
DOMCTL(gdbsx_pausevcpu)
DOMCTL(gdbsx_unpausevcpu)
DOMCTL(gdbsx_domstatus)
DOMCTL(set_access_required, .u.access_required.access_required = 0)

/* On stock Xen a monitor chooses the ring's frame.  On SSC it maps the one that Xen has. */
long open_monitor(void)
{
    if ( hvm(set_param, xen_hvm_param, target, 0, HVM_PARAM_MONITOR_RING_PFN, TARGET_GFN(RING)) < 0 )
        map_foreign(XEN_SSC_RING_GFN);

    return vm_event(ENABLE, MONITOR);
}

void close_monitor(void)
{
    vm_event(DISABLE, MONITOR);
}

ROW(XEN_DOMCTL_vm_event_op, "/monitor", ANY) { return UNDOING(open_monitor(), close_monitor()); }
ROW(XEN_DOMCTL_vm_event_op, "/paging", ANY) { return vm_event(ENABLE, PAGING); }
ROW(XEN_DOMCTL_vm_event_op, "/sharing", ANY) { return vm_event(ENABLE, SHARING); }
ROW(XEN_DOMCTL_vm_event_op, "/version", HOST) { return vm_event(GET_VERSION, MONITOR); }

ROW(XEN_DOMCTL_monitor_op, "", ANY)
{
    long opened = open_monitor(), rc = UNDOING(monitor(ENABLE), monitor(DISABLE));

    if ( opened >= 0 )
        close_monitor();

    return rc;
}
