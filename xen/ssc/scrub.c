/* SPDX-License-Identifier: GPL-2.0-only */
/* RAM outlasts a reboot, and the operator chooses what is booted next. */
#include <xen/domain_page.h>

#include <asm/flushtlb.h>
#include <asm/xstate.h>

#include "private.h"

/* A page's owner may have been freed already, so this does not look inside. */
static bool is_guest(const struct domain *d)
{
    return d != hardware_domain && d != dom_io && d != dom_xen;
}

static bool may_hold_secrets(const struct page_info *page)
{
    /* Free pages, and those of xmalloc(), keep a size in the owner's place. */
    bool unowned = page_state_is(page, free) ||
                   (is_xen_heap_page(page) &&
                    !(page->count_info & PGC_allocated));
    const struct domain *owner = unowned ? NULL : page_get_owner(page);

    /* In a page that has an owner, the same bit is PGC_allocated. */
    return owner ? is_guest(owner) : page->count_info & PGC_need_scrub;
}

void ssc_scrub_vcpu(struct vcpu *v)
{
    memset(&v->arch.user_regs, 0, sizeof(v->arch.user_regs));
    if ( v->arch.xsave_area )
        memset(v->arch.xsave_area, 0,
               max_t(size_t, sizeof(*v->arch.xsave_area),
                     xstate_uncompressed_size(v->arch.xcr0_accum)));
}

static void scrub_registers(const struct domain *d)
{
    struct vcpu *v;

    for_each_vcpu ( d, v )
        ssc_scrub_vcpu(v);
    ssc_scrub_events(d);
    ssc_scrub_device(d);

    /* Once its domain is dying, this passes for a page of xmalloc()'s. */
    if ( d->ssc.ring.page )
        clear_page(d->ssc.ring.page);
}

/*
 * The other CPUs have stopped for good, perhaps holding locks, so this takes
 * none, and goes by the frame table rather than by any list of pages.
 */
void ssc_scrub_host(void)
{
    static bool begun;
    const struct domain *d;
    unsigned long mfn, scrubbed = 0;

    /* A fault in here leads back here. */
    if ( !ssc_domb || test_and_set_bool(begun) )
        return;

    for ( mfn = 0; mfn < max_page; mfn++ )
        if ( mfn_valid(_mfn(mfn)) && may_hold_secrets(mfn_to_page(_mfn(mfn))) )
        {
            clear_domain_page(_mfn(mfn));
            scrubbed++;
        }

    rcu_read_lock(&domlist_read_lock);
    for_each_domain ( d )
        if ( is_guest(d) )
            scrub_registers(d);
    rcu_read_unlock(&domlist_read_lock);

    /* A reset discards the caches, and with them the zeroes. */
    wbinvd();
    printk("SSC: scrubbed %lu MiB\n", scrubbed >> (20 - PAGE_SHIFT));
}
