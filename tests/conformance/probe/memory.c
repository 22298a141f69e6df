/* SPDX-License-Identifier: Apache-2.0 */
#include "probe.h"

#define MEMORY(op, flags, type, ...) \
    ROW(XENMEM_##op, "", flags) { return memory(op, type, __VA_ARGS__); }
#define WITHOUT_ARGUMENT(op) \
    ROW(XENMEM_##op, "", HOST) { return hypercall(__HYPERVISOR_memory_op, XENMEM_##op, 0, 0); }
#define ONE_PAGE(domain) { .extent_start.p = data, .nr_extents = 1, .domid = domain }

/* Leaves in @data the frame that a PV domain was given. */
long reserve(unsigned int op, domid_t domid, xen_pfn_t gfn)
{
    struct xen_memory_reservation page = ONE_PAGE(domid);

    *(xen_pfn_t *)data = gfn;

    return hypercall(__HYPERVISOR_memory_op, op, place(&page, sizeof(page)), 0) ?: NONE_DONE;
}

#define RESERVE(op, variant, gfn) \
    ROW(XENMEM_##op, variant, OTHERS) { return reserve(XENMEM_##op, target, gfn); }

RESERVE(increase_reservation, "", 0)
RESERVE(populate_physmap, "", SPARE_GFN)
RESERVE(decrease_reservation, "", TARGET_GFN(FREED))

RESERVE(populate_physmap, "/ring", XEN_SSC_RING_GFN)
ROW(XENMEM_add_to_physmap_batch, "/ring", OTHERS) { return map_foreign(XEN_SSC_RING_GFN); }
RESERVE(decrease_reservation, "/ring", XEN_SSC_RING_GFN)

/* Only a PV domain's pages can be exchanged, and only those that it has not mapped. */
ROW(XENMEM_exchange, "", OTHERS)
{
    reserve(XENMEM_increase_reservation, target, TARGET_GFN(MOVED));

    return memory(exchange, xen_memory_exchange, ONE_PAGE(target), ONE_PAGE(target));
}

MEMORY(current_reservation, OTHERS, xen_memory_domain, target)
MEMORY(maximum_reservation, OTHERS, xen_memory_domain, target)
MEMORY(maximum_gpfn, OTHERS, xen_memory_domain, target)
MEMORY(claim_pages, ANY, xen_memory_reservation, .domid = target)
MEMORY(get_pod_target, ANY, xen_pod_target, .domid = target)
MEMORY(set_pod_target, ANY, xen_pod_target, .domid = target)
MEMORY(set_memory_map, OTHERS, xen_foreign_memory_map, target, { 1, { data } })
MEMORY(add_to_physmap, OTHERS, xen_add_to_physmap, target, 0, XENMAPSPACE_shared_info, 0,
       SPARE_GFN + 1)
MEMORY(remove_from_physmap, OTHERS, xen_remove_from_physmap, target, TARGET_GFN(REMOVED))
MEMORY(access_op, OTHERS, xen_mem_access_op, XENMEM_access_op_get_access, .domid = target,
       .pfn = TARGET_GFN(READ))
MEMORY(paging_op, OTHERS, xen_mem_paging_op, XENMEM_paging_op_nominate, target,
       .gfn = TARGET_GFN(READ))
MEMORY(sharing_op, OTHERS, xen_mem_sharing_op, XENMEM_sharing_op_nominate_gfn, target,
       .u.nominate.u.gfn = TARGET_GFN(READ))

ROW(XENMEM_add_to_physmap_batch, "/foreign", OTHERS) { return map_foreign(TARGET_GFN(READ)); }

/* Within the target's own memory. */
ROW(XENMEM_add_to_physmap_batch, "", OTHERS)
{
    struct { xen_ulong_t index; xen_pfn_t gfn; int error; } *page = data;

    page->gfn = SPARE_GFN + 2;

    return memory(add_to_physmap_batch, xen_add_to_physmap_batch, target, XENMAPSPACE_shared_info,
                  1, .idxs.p = &page->index, .gpfns.p = &page->gfn, .errs.p = &page->error) ?:
           page->error;
}

ROW(XENMEM_acquire_resource, "", ANY)
{
    *(xen_pfn_t *)data = SPARE_GFN;

    return memory(acquire_resource, xen_mem_acquire_resource, target, XENMEM_resource_grant_table,
                  XENMEM_resource_grant_table_id_shared, 1, .frame_list.p = data);
}

ROW(XENMEM_get_vnumainfo, "", OTHERS)
{
    set_vnuma();

    return memory(get_vnumainfo, xen_vnuma_topology_info, target, 0, 1, 1, 1, .vdistance.h.p = data,
                  .vcpu_to_vnode.h.p = data, .vmemrange.h.p = data);
}

MEMORY(memory_map, HOST, xen_memory_map, 128, { data })
MEMORY(machine_memory_map, HOST, xen_memory_map, 1024, { data })
MEMORY(reserved_device_memory_map, HOST, xen_reserved_device_memory_map, XENMEM_RDM_ALL, 64, { data })
MEMORY(machphys_mapping, HOST, xen_machphys_mapping, 0)
MEMORY(machphys_mfn_list, HOST, xen_machphys_mfn_list, 1, { data })
MEMORY(machphys_compat_mfn_list, HOST, xen_machphys_mfn_list, 1, { data })
WITHOUT_ARGUMENT(maximum_ram_page)
WITHOUT_ARGUMENT(get_sharing_freed_pages)
WITHOUT_ARGUMENT(get_sharing_shared_pages)
