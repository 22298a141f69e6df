/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Foreign mappings, which only SDs have.  Each is of a target's RAM, and
 * read-only, or is of its monitor ring, which is a page of Xen's heap.
 *
 * Only the holder's vCPUs can use one: Xen itself sees a hole there, so the
 * page cannot be lent on, or given to Xen to write to.
 */
#include <xen/err.h>
#include <xen/event.h>

#include <asm/p2m.h>

#include "private.h"

bool ssc_foreign_is_writable(mfn_t mfn)
{
    return is_xen_heap_mfn(mfn);
}

/* A reference to the page that @holder asks to map, or an error. */
struct page_info *ssc_get_foreign(const struct domain *holder, struct domain *d,
                                  unsigned long gfn)
{
    bool ring = gfn == XEN_SSC_RING_GFN;
    struct page_info *page;
    p2m_type_t type;
    int rc = holder != current->domain
             ? -EPERM : ssc_authorise(d, ring ? SSC__MONITOR : SSC__READ_KERNEL);

    if ( rc )
        return ERR_PTR(rc);

    if ( ring )
    {
        rc = ssc_claim_ring(d) ?: ssc_get_ring(d, &page);

        return rc ? ERR_PTR(rc) : page;
    }

    page = get_page_from_gfn(d, gfn, &type, 0);
    if ( page && p2m_is_ram(type) && !is_special_page(page) )
        return page;

    if ( page )
        put_page(page);

    return ERR_PTR(-EINVAL);
}

int ssc_unmap_foreign(struct domain *holder, unsigned long gfn)
{
    p2m_type_t type;
    mfn_t mfn = get_gfn_query(holder, gfn, &type);
    int rc = p2m_is_foreign(type) ? p2m_remove_page(holder, _gfn(gfn), mfn, 0)
                                  : -ENOENT;

    put_gfn(holder, gfn);

    return rc;
}

static bool may_keep(const struct domain *holder, mfn_t mfn)
{
    return ssc_rights(holder, page_get_owner(mfn_to_page(mfn))) &
           (is_xen_heap_mfn(mfn) ? XEN_SSC_RIGHT_monitor : XEN_SSC_RIGHT_kern_mem);
}

/*
 * Removes the mappings for which @holder no longer has the right.  It runs
 * meanwhile, but can neither make such a mapping nor move one behind the sweep.
 * The caller holds the domctl lock.
 */
int ssc_sweep_mappings(struct domain *holder)
{
    struct p2m_domain *p2m = p2m_get_hostp2m(holder);
    unsigned long *next = &holder->ssc.next_to_sweep;
    unsigned int steps = 0;

    /* A dying domain never runs again, and Xen is taking its mappings apart. */
    while ( !holder->is_dying && ACCESS_ONCE(p2m->nr_foreign) &&
            *next <= p2m->max_mapped_pfn )
    {
        unsigned int order = 0;
        p2m_type_t type;
        p2m_access_t access;
        mfn_t mfn = get_gfn_type_access(p2m, *next, &type, &access, 0, &order);
        int rc = p2m_is_foreign(type) && !may_keep(holder, mfn)
                 ? p2m_remove_page(holder, _gfn(*next), mfn, 0) : 0;

        put_gfn(holder, *next);
        if ( rc )
            return rc;

        *next = (*next | ((1UL << order) - 1)) + 1;

        if ( !(++steps & 0xff) && hypercall_preempt_check() )
            return -ERESTART;
    }

    return 0;
}
