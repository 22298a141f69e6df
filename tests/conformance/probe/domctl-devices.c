/* SPDX-License-Identifier: Apache-2.0 */
/* The domctls that hand hardware to a domain. */
#include "probe.h"

/* The lab can spare these: its ISA bridge, which does no DMA, a parallel port and VGA memory. */
#define SPARE_DEVICE (0x1f << 3)
#define SPARE_PORT 0x378
#define SPARE_MFN 0xb8

#define device(op) domctl(op, .u.assign_device.u.pci.machine_sbdf = SPARE_DEVICE)
#define interrupt(op) domctl(op, .u.bind_pt_irq = { SPARE_IRQ, PT_IRQ_TYPE_PCI, .u.pci.device = 1 })

DOMCTL(irq_permission, .u.irq_permission = { SPARE_IRQ, 1 })
DOMCTL(gsi_permission, .u.gsi_permission = { SPARE_IRQ, XEN_DOMCTL_GSI_GRANT })
DOMCTL(ioport_permission, .u.ioport_permission = { SPARE_PORT, 1, 1 })
DOMCTL(ioport_mapping, .u.ioport_mapping = { SPARE_PORT, SPARE_PORT, 1, DPCI_ADD_MAPPING })
DOMCTL(iomem_permission, .u.iomem_permission = { SPARE_MFN, 1, 1 })
/* The row above has prepared for it. */
DOMCTL(memory_mapping, .u.memory_mapping = { SPARE_GFN - 1, SPARE_MFN, 1, DPCI_ADD_MAPPING })
DOMCTL(get_device_group, .u.get_device_group = { SPARE_DEVICE, 8, 0, { .p = data } })

ROW(XEN_DOMCTL_test_assign_device, "", ANY) { return device(test_assign_device); }
ROW(XEN_DOMCTL_assign_device, "", ANY) { return device(assign_device); }
ROW(XEN_DOMCTL_deassign_device, "", ANY) { return device(deassign_device); }

ROW(XEN_DOMCTL_bind_pt_irq, "", ANY)
{
    if ( target != self )
        hypercall(__HYPERVISOR_physdev_op, PHYSDEVOP_map_pirq,
                  PLACE(struct physdev_map_pirq, target, MAP_PIRQ_TYPE_GSI, SPARE_IRQ, SPARE_IRQ), 0);

    return interrupt(bind_pt_irq);
}

ROW(XEN_DOMCTL_unbind_pt_irq, "", ANY) { return interrupt(unbind_pt_irq); }

DOMCTL(psr_cmt_op, .u.psr_cmt_op.cmd = XEN_DOMCTL_PSR_CMT_OP_QUERY_RMID)
DOMCTL(psr_alloc, .u.psr_alloc.cmd = XEN_DOMCTL_PSR_GET_L3_CBM)
DOMCTL(vuart_op, .u.vuart_op.gfn = TARGET_GFN(OVERWRITTEN))
DOMCTL(dt_overlay)
