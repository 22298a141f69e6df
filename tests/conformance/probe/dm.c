/* SPDX-License-Identifier: Apache-2.0 */
/* What a device model does to its guest. */
#include "probe.h"

#define TRAP_INVALID_OPCODE 6
#define MSI_ADDRESS 0xfee00000

/* The second buffer, for those that take one, is the start of @data. */
static long dm_op(uintptr_t op)
{
    struct xen_dm_op_buf *buffers = data + PAGE_BYTES;

    buffers[0] = (struct xen_dm_op_buf){ { (void *)op }, sizeof(struct xen_dm_op) };
    buffers[1] = (struct xen_dm_op_buf){ { data }, sizeof(struct xen_dm_op_modified_memory_extent) };

    return hypercall(__HYPERVISOR_dm_op, target, 2, (uintptr_t)buffers);
}

#define dm(name, ...) dm_op(PLACE(struct xen_dm_op, XEN_DMOP_##name, .u.name = { __VA_ARGS__ }))
#define DM(name, flags, ...) ROW(XEN_DMOP_##name, "", flags) { return dm(name, __VA_ARGS__); }

/* These follow one server through its life.  A domain's first has the id 0. */
DM(create_ioreq_server, ANY, HVM_IOREQSRV_BUFIOREQ_OFF)
DM(get_ioreq_server_info, ANY, 0, XEN_DMOP_no_gfns)
DM(map_io_range_to_ioreq_server, ANY, 0, 0, XEN_DMOP_IO_RANGE_PORT, 0x100, 0x107)
DM(unmap_io_range_from_ioreq_server, ANY, 0, 0, XEN_DMOP_IO_RANGE_PORT, 0x100, 0x107)
DM(map_mem_type_to_ioreq_server, ANY, 0, HVMMEM_ioreq_server, XEN_DMOP_IOREQ_MEM_ACCESS_WRITE)
DM(set_ioreq_server_state, ANY, 0, .enabled = 0)
DM(destroy_ioreq_server, ANY, 0)

DM(nr_vcpus, ANY, 0)
DM(set_pci_intx_level, ANY, .device = 1, .level = 0)
DM(set_isa_irq_level, ANY, SPARE_IRQ, .level = 0)
DM(set_irq_level, ANY, SPARE_IRQ, .level = 0)
DM(set_pci_link_route, ANY, 0, SPARE_IRQ)
DM(track_dirty_vram, ANY, 1, 0, TARGET_GFN(READ))
DM(set_mem_type, ANY, 1, HVMMEM_ram_ro, 0, TARGET_GFN(RETYPED))
DM(relocate_memory, ANY, 1, 0, TARGET_GFN(MOVED), SPARE_GFN + 3)
DM(pin_memory_cacheattr, ANY, TARGET_GFN(RETYPED), TARGET_GFN(RETYPED), XEN_DMOP_MEM_CACHEATTR_UC)

ROW(XEN_DMOP_modified_memory, "", ANY)
{
    *(struct xen_dm_op_modified_memory_extent *)data =
        (struct xen_dm_op_modified_memory_extent){ 1, 0, TARGET_GFN(READ) };

    return dm(modified_memory, 1);
}

DM(inject_msi, ANY | LATE, 0x30, 0, MSI_ADDRESS)
DM(inject_event, ANY | LATE, 0, TRAP_INVALID_OPCODE, XEN_DMOP_EVENT_hw_exc, .error_code = ~0U)
DM(remote_shutdown, ANY | LATE, SHUTDOWN_poweroff)

long shut_down(unsigned int reason)
{
    return dm(remote_shutdown, reason);
}
