/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Copies to and from another domain's memory.  No lock of that domain's is held
 * while the caller's memory is touched, so the mm lock order does not arise.
 */
#include <xen/domain_page.h>
#include <xen/event.h>
#include <xen/guest_access.h>

#include <asm/p2m.h>
#include <asm/paging.h>

#include "private.h"

/* Copies within one page, to or from a virtual address of the caller's. */
int ssc_copy_page(struct page_info *page, unsigned int offset, uint64_t buffer,
                  unsigned int length, bool write)
{
    XEN_GUEST_HANDLE_PARAM(void) theirs = guest_handle_from_ptr(_p(buffer), void);
    void *ours = __map_domain_page(page);
    unsigned long left = write ? copy_from_guest(ours + offset, theirs, length)
                               : copy_to_guest(theirs, ours + offset, length);

    unmap_domain_page(ours);

    return left ? -EFAULT : 0;
}

/* A reference to the RAM at @gfn, or NULL.  Never a page lent by a third party. */
struct page_info *ssc_get_ram(struct domain *d, unsigned long gfn)
{
    p2m_type_t type;
    struct page_info *page = get_page_from_gfn(d, gfn, &type, 0);

    if ( page && type != p2m_ram_rw && type != p2m_ram_logdirty )
    {
        put_page(page);
        page = NULL;
    }

    return page;
}

/*
 * Walks the tables of a paused vCPU as a user access would.  Xen's own walker
 * sets accessed bits, and reads the protection keys of the wrong vCPU.
 */
static int user_to_physical(const struct vcpu *v, bool write, uint64_t *address)
{
    uint64_t needed = _PAGE_PRESENT | _PAGE_USER | (write ? _PAGE_RW : 0);
    uint64_t entry = v->arch.hvm.guest_cr[3];
    unsigned int shift = L4_PAGETABLE_SHIFT;

    if ( !hvm_long_mode_active(v) || (v->arch.hvm.guest_cr[4] & X86_CR4_LA57) ||
         !is_canonical_address(*address) )
        return -ENXIO;

    for ( ; ; shift -= PAGETABLE_ORDER )
    {
        struct page_info *page =
            ssc_get_ram(v->domain, PFN_DOWN(entry & PADDR_MASK));
        const uint64_t *table;

        if ( !page )
            return -ENXIO;

        table = __map_domain_page(page);
        entry = ACCESS_ONCE(table[(*address >> shift) % L1_PAGETABLE_ENTRIES]);
        unmap_domain_page(table);
        put_page(page);

        if ( (entry & needed) != needed )
            return -ENXIO;

        if ( shift == PAGE_SHIFT || (entry & _PAGE_PSE) )
            break;
    }

    if ( shift == L4_PAGETABLE_SHIFT )
        return -ENXIO;

    *address = ((entry & PADDR_MASK) >> shift << shift) |
               (*address & ((1UL << shift) - 1));

    return 0;
}

/* The end of the block that @address is in, which is all RAM or holds none. */
uint64_t ssc_end_of_block(struct domain *d, uint64_t address)
{
    struct p2m_domain *p2m = p2m_get_hostp2m(d);
    unsigned int order = 0;
    p2m_type_t type;
    p2m_access_t access;

    if ( PFN_DOWN(address) > p2m->max_mapped_pfn )
        return ~0ULL;

    get_gfn_type_access(p2m, PFN_DOWN(address), &type, &access, 0, &order);
    put_gfn(d, PFN_DOWN(address));

    return (address | ((PAGE_SIZE << order) - 1)) + 1;
}

static int copy_step(struct domain *d, const struct vcpu *v,
                     struct xen_ssc_copy *copy)
{
    bool write = copy->flags & XEN_SSC_COPY_write;
    uint64_t address = copy->address;
    uint64_t length = min(copy->length, PAGE_SIZE - PAGE_OFFSET(address));
    struct page_info *page = NULL;
    int rc = 0;

    if ( !v || !user_to_physical(v, write, &address) )
        page = ssc_get_ram(d, PFN_DOWN(address));

    if ( !page )
    {
        copy->next = v ? (copy->address | ~PAGE_MASK) + 1
                       : ssc_end_of_block(d, address);
        return -ENXIO;
    }

    if ( copy->flags & XEN_SSC_COPY_probe )
        length = v ? length
                   : min(copy->length, ssc_end_of_block(d, address) - address);
    /* Through a grant table, a writer could outlast its right. */
    else if ( write && is_special_page(page) )
        rc = -EPERM;
    else
    {
        if ( write )
            ssc_will_write(d, PFN_DOWN(address));
        rc = ssc_copy_page(page, PAGE_OFFSET(address), copy->buffer, length,
                           write);
        if ( write )
            paging_mark_dirty(d, page_to_mfn(page));
    }

    put_page(page);

    if ( !rc )
    {
        copy->address += length;
        copy->buffer += length;
        copy->length -= length;
    }

    return rc;
}

int ssc_copy(struct domain *d, struct xen_ssc_copy *copy)
{
    bool user = copy->flags & XEN_SSC_COPY_user;
    struct vcpu *v = user ? domain_vcpu(d, copy->vcpu) : NULL;
    int rc = ssc_authorise(d, (user ? SSC__READ_USER : SSC__READ_KERNEL) |
                              (copy->flags & XEN_SSC_COPY_write ? SSC__WRITE : 0));

    if ( rc )
        return rc;

    if ( (copy->flags &
          ~(XEN_SSC_COPY_write | XEN_SSC_COPY_user | XEN_SSC_COPY_probe)) ||
         (user ? !v : copy->vcpu) || copy->address + copy->length < copy->address )
        return -EINVAL;

    if ( d->is_dying )
        return -ESRCH;

    /* Or its page tables could be freed, and become anything, under the walk. */
    if ( v )
        vcpu_pause(v);

    while ( !rc && copy->length )
    {
        rc = copy_step(d, v, copy);
        if ( !rc && copy->length && hypercall_preempt_check() )
            rc = -ERESTART;
    }

    if ( v )
        vcpu_unpause(v);

    return rc;
}
