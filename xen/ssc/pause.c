/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Xen has one pause count for all callers.  With it, Sdom0 or an SD could start
 * a domain before its tenant has checked the measurement, or undo another's
 * pause.  So each has its own, and the shared one is the tenant's.  The caller
 * holds the domctl lock.
 */
#include "private.h"

/* Sdom0's pauses do not nest.  A monitor's do, as libxenctrl's clients expect. */
static uint16_t *own_count(struct domain *d, unsigned int *most)
{
    const struct domain *currd = current->domain;
    struct ssc_holding *h = ssc_holding(currd, d);

    *most = h ? UINT16_MAX : 1;

    if ( ssc_role(currd) == XEN_SSC_ROLE_SDOM0 )
        return &d->ssc.operator_paused;

    return h ? &h->pauses : NULL;
}

int ssc_pause(struct domain *d)
{
    unsigned int most;
    uint16_t *count = own_count(d, &most);

    if ( !count )
        return domain_pause_by_systemcontroller(d);

    if ( !*count )
        domain_pause(d);
    if ( *count < most )
        ++*count;

    return 0;
}

int ssc_unpause(struct domain *d)
{
    unsigned int most;
    uint16_t *count = own_count(d, &most);

    if ( !count )
        return domain_unpause_by_systemcontroller(d);

    if ( !*count )
        return -EINVAL;

    if ( !--*count )
        domain_unpause(d);

    return 0;
}
