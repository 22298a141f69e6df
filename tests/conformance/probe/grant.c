/* SPDX-License-Identifier: Apache-2.0 */
#include "probe.h"

static long outcome(long rc, const int16_t *status)
{
    return rc < 0 || *status == GNTST_okay ? rc : GRANT_STATUS + *status;
}

#define gnttab_op(op, ...) \
    hypercall(__HYPERVISOR_grant_table_op, GNTTABOP_##op, PLACE(struct gnttab_##op, __VA_ARGS__), 1)
#define gnttab(op, ...) outcome(gnttab_op(op, __VA_ARGS__), &REPLY(struct gnttab_##op)->status)
#define GNTTAB(op, flags, ...) ROW(GNTTABOP_##op, "", flags) { return gnttab(op, __VA_ARGS__); }

/* A PV caller would need a page-table entry, so it maps for its devices instead. */
#define HOST_ADDRESS (CALLER_IS_PV ? 0 : SPARE_GFN * PAGE_BYTES)
#define MAP_FOR (CALLER_IS_PV ? GNTMAP_device_map : GNTMAP_host_map)

static struct gnttab_map_grant_ref mapping;

static long map(grant_ref_t ref, uint32_t flags)
{
    return UNDOING(gnttab(map_grant_ref, HOST_ADDRESS, MAP_FOR | flags, ref, target),
                   mapping = *REPLY(struct gnttab_map_grant_ref));
}

static long unmap(void)
{
    return gnttab(unmap_grant_ref, HOST_ADDRESS, CALLER_IS_PV ? mapping.dev_bus_addr : 0,
                  mapping.handle);
}

/* Its last byte onto itself, since the page may be a live ring. */
static long copy(grant_ref_t ref, uint32_t flags)
{
    struct gnttab_copy_ptr byte = { { ref }, target, PAGE_BYTES - 1 };

    return gnttab(copy, byte, byte, 1, flags);
}

/* Uses the first page that the target has offered to the caller. */
static long on_offered(long (*use)(grant_ref_t, uint32_t), uint32_t flags)
{
    for ( grant_ref_t ref = GNTTAB_NR_RESERVED_ENTRIES; ; ref++ )
    {
        long rc = use(ref, flags);

        if ( rc == GRANT_STATUS + GNTST_bad_gntref )
            return NO_HANDLE;
        if ( rc != GRANT_STATUS + GNTST_general_error )
            return rc;
    }
}

ROW(GNTTABOP_map_grant_ref, "/read", OTHERS)
{
    return UNDOING(on_offered(map, GNTMAP_readonly), unmap());
}

ROW(GNTTABOP_map_grant_ref, "/write", OTHERS) { return UNDOING(on_offered(map, 0), unmap()); }
ROW(GNTTABOP_copy, "", OTHERS) { return on_offered(copy, GNTCOPY_source_gref | GNTCOPY_dest_gref); }

ROW(GNTTABOP_unmap_grant_ref, "", OTHERS)
{
    return on_offered(map, GNTMAP_readonly) < 0 ? NO_HANDLE : unmap();
}

ROW(GNTTABOP_unmap_and_replace, "", OTHERS)
{
    long rc;

    if ( on_offered(map, GNTMAP_readonly) < 0 )
        return NO_HANDLE;
    rc = gnttab(unmap_and_replace, HOST_ADDRESS, 0, mapping.handle);
    unmap();

    return rc;
}

/* A frame that a PV caller owns and has not mapped.  It must be below its memory limit. */
static xen_pfn_t fresh_frame(void)
{
    if ( CALLER_IS_PV && reserve(XENMEM_increase_reservation, DOMID_SELF, 0) > 0 )
        return *(xen_pfn_t *)data;

    return ~0UL;
}

/* The caller loses the frame, even if it is refused. */
GNTTAB(transfer, OTHERS, fresh_frame(), target, TARGET_TRANSFER_REF)

ROW(GNTTABOP_cache_flush, "", HOST)
{
    xen_pfn_t frame = fresh_frame();

    return UNDOING(gnttab_op(cache_flush, { frame * PAGE_BYTES }, 0, 64, GNTTAB_CACHE_CLEAN),
                   reserve(XENMEM_decrease_reservation, DOMID_SELF, frame));
}

GNTTAB(setup_table, OTHERS, target, 1, .frame_list.p = data)
GNTTAB(query_size, OTHERS, target)
GNTTAB(get_status_frames, OTHERS, 0, target, .frame_list.p = data)
GNTTAB(dump_table, ANY, target)
GNTTAB(swap_grant_ref, HOST, GNTTAB_NR_RESERVED_ENTRIES, GNTTAB_NR_RESERVED_ENTRIES)
ROW(GNTTABOP_get_version, "", OTHERS) { return gnttab_op(get_version, target); }
ROW(GNTTABOP_set_version, "", HOST) { return gnttab_op(set_version, 1); }
