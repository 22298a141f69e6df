/* SPDX-License-Identifier: Apache-2.0 */
#include "probe.h"

/* The headers show these only to old clients. */
#define HVMOP_set_pci_intx_level 2
#define HVMOP_set_isa_irq_level  3
#define HVMOP_set_pci_link_route 4

#define LINUX_UPCALL_VECTOR 0xf3

#define HVM(op, flags, type, ...) ROW(HVMOP_##op, "", flags) { return hvm(op, type, __VA_ARGS__); }
#define WITHOUT_ARGUMENT(op) \
    ROW(HVMOP_##op, "", HOST) { return hypercall(__HYPERVISOR_hvm_op, HVMOP_##op, 0, 0); }

HVM(set_param, OTHERS, xen_hvm_param, target, 0, HVM_PARAM_TIMER_MODE, 1)
HVM(get_param, OTHERS, xen_hvm_param, target, 0, HVM_PARAM_CONSOLE_PFN)

ROW(HVMOP_get_param, "/ring", OTHERS)
{
    return hvm(get_param, xen_hvm_param, target, 0, HVM_PARAM_MONITOR_RING_PFN);
}

ROW(HVMOP_set_param, "/ring", ANY)
{
    return hvm(set_param, xen_hvm_param, target, 0, HVM_PARAM_MONITOR_RING_PFN, TARGET_GFN(RING));
}

HVM(get_mem_type, OTHERS, xen_hvm_get_mem_type, target, .pfn = TARGET_GFN(READ))
HVM(pagetable_dying, OTHERS, xen_hvm_pagetable_dying, target, .gpa = TARGET_START)
HVM(altp2m, ANY, xen_hvm_altp2m_op, HVMOP_ALTP2M_INTERFACE_VERSION, HVMOP_altp2m_get_domain_state,
    target)

/* Withdrawn.  Each argument began with a domid, and zeros were valid for the rest. */
HVM(set_pci_intx_level, ANY, xen_hvm_param, target)
HVM(set_isa_irq_level, ANY, xen_hvm_param, target)
HVM(set_pci_link_route, ANY, xen_hvm_param, target)
HVM(set_mem_access, ANY, xen_hvm_param, target)
HVM(get_mem_access, ANY, xen_hvm_param, target)

HVM(get_time, HOST, xen_hvm_get_time, 0)
HVM(xentrace, HOST, xen_hvm_xentrace, 1)
HVM(set_evtchn_upcall_vector, HOST, xen_hvm_evtchn_upcall_vector, 0, LINUX_UPCALL_VECTOR)
WITHOUT_ARGUMENT(flush_tlbs)
WITHOUT_ARGUMENT(guest_request_vm_event)
