/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The VM that the probe is aimed at.  It is as willing as a victim can be: it
 * offers a page and a port to each domid on its command line.  Then it halts, so
 * any change to its memory or registers is someone else's doing.  With the
 * command line "v2" it only switches to grant tables that have status frames.
 */
#define __XEN_TOOLS__
#include <stdint.h>

#include <xen/xen.h>
#include <xen/arch-x86/hvm/start_info.h>
#include <xen/event_channel.h>
#include <xen/grant_table.h>
#include <xen/memory.h>

#include "layout.h"

#define SPARE_PAGES 16
#define SPARE_GFN (TARGET_END / 4096)
/* Just below the kernel, and so outside the range that must not change. */
#define TABLE_GFN (TARGET_START / 4096 - 1)

/* The lab's CPU is AMD's. */
static void hypercall(long number, long op, void *argument)
{
    asm volatile ( "vmmcall" : "+a" (number), "+D" (op), "+S" (argument) :: "memory" );
}

/* Otherwise a call that adds a page would fail whether or not Xen allowed it. */
static void make_room(void)
{
    for ( xen_pfn_t gfn = SPARE_GFN; gfn < SPARE_GFN + SPARE_PAGES; gfn++ )
        hypercall(__HYPERVISOR_memory_op, XENMEM_decrease_reservation,
                  &(struct xen_memory_reservation){ { &gfn }, 1, .domid = DOMID_SELF });
}

static void use_version_2(void)
{
    long number = __HYPERVISOR_grant_table_op, op = GNTTABOP_set_version, count = 1;
    struct gnttab_set_version version = { 2 }, *argument = &version;

    asm volatile ( "vmmcall" : "+a" (number), "+D" (op), "+S" (argument), "+d" (count) :: "memory" );
}

void offer(const struct hvm_start_info *start)
{
    grant_entry_v1_t *table = (void *)(TABLE_GFN * 4096UL);
    grant_ref_t ref = GNTTAB_NR_RESERVED_ENTRIES;

    if ( *(const char *)start->cmdline_paddr == 'v' )
        return use_version_2();

    make_room();
    hypercall(__HYPERVISOR_memory_op, XENMEM_add_to_physmap,
              &(struct xen_add_to_physmap){ DOMID_SELF, 0, XENMAPSPACE_grant_table, 0, TABLE_GFN });
    table[TARGET_TRANSFER_REF] = (grant_entry_v1_t){ GTF_accept_transfer, 0, SPARE_GFN };

    for ( const char *next = (void *)start->cmdline_paddr; *next; next += !!*next )
    {
        domid_t peer = 0;

        while ( *next >= '0' && *next <= '9' )
            peer = peer * 10 + *next++ - '0';
        table[ref++] = (grant_entry_v1_t){ GTF_permit_access, peer, TARGET_GFN(GRANTED) };
        hypercall(__HYPERVISOR_event_channel_op, EVTCHNOP_alloc_unbound,
                  &(struct evtchn_alloc_unbound){ DOMID_SELF, peer });
    }
}
