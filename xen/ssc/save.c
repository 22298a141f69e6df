/* SPDX-License-Identifier: GPL-2.0-only */
/* What domB needs to save or move a UdomU. */
#include <xen/domain_page.h>

#include <asm/p2m.h>

#include "private.h"

static bool is_zero(struct page_info *page)
{
    const unsigned long *words = __map_domain_page(page);
    unsigned int i = 0, count = PAGE_SIZE / sizeof(*words);

    while ( i < count && !(words[i] | words[i + 1] | words[i + 2] | words[i + 3]) )
        i += 4;

    unmap_domain_page(words);

    return i == count;
}

int ssc_gather(struct domain *d, struct xen_ssc_gather *request)
{
    uint64_t buffer = request->buffer;
    struct page_info *page;
    unsigned int i;
    int rc = 0;

    if ( request->first >> (PADDR_BITS - PAGE_SHIFT) )
        return -EINVAL;

    request->ram = request->copied = 0;

    for ( i = 0; !rc && i < XEN_SSC_GATHER_FRAMES; i++ )
    {
        page = ssc_get_ram(d, request->first + i);
        if ( !page )
            continue;

        /* A guest maps Xen's own pages anew when it resumes. */
        if ( !is_special_page(page) )
        {
            request->ram |= 1UL << i;
            if ( !(request->skip & (1UL << i)) && !is_zero(page) )
            {
                request->copied |= 1UL << i;
                rc = ssc_copy_page(page, 0, buffer, PAGE_SIZE, false);
                buffer += PAGE_SIZE;
            }
        }

        put_page(page);
    }

    request->next = request->first + XEN_SSC_GATHER_FRAMES;
    page = ssc_get_ram(d, request->next);
    if ( page )
        put_page(page);
    else
        request->next = PFN_DOWN(ssc_end_of_block(d, request->next << PAGE_SHIFT));

    /* Last, since the pages of a domain that is dying would pass for holes. */
    smp_rmb();

    return d->is_dying ? -ESRCH : rc;
}

int ssc_resume(struct domain *d)
{
    if ( d->is_dying )
        return -ESRCH;

    if ( !ssc_is_suspended(d) )
        return -EINVAL;

    /* The result of SCHEDOP_shutdown, which guests call on vCPU 0. */
    domain_pause(d);
    d->vcpu[0]->arch.user_regs.rax = 1;
    domain_resume(d);
    domain_unpause(d);

    return 0;
}
