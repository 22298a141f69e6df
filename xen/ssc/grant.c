/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The rights that SDs hold over UdomUs.  access.c says what each allows.
 *
 * The table is in the target and points to its holders, and domain_kill()
 * empties it of either party, so no domid is ever part of a right.  Writers
 * hold the domctl lock.  A holder reads its own entry with no lock.
 */
#include "private.h"

#define for_each_holding(d, h) \
    for ( (h) = (d)->ssc.holdings; \
          (h) < (d)->ssc.holdings + XEN_SSC_MAX_HOLDERS; (h)++ )

unsigned int ssc_rights(const struct domain *holder, const struct domain *d)
{
    const struct ssc_holding *h;

    for_each_holding ( d, h )
        if ( ACCESS_ONCE(h->holder) == holder )
        {
            unsigned int rights;

            smp_rmb();
            rights = ACCESS_ONCE(h->rights);
            smp_rmb();

            /* An entry with no rights left can pass to another at any time. */
            return ACCESS_ONCE(h->holder) == holder ? rights : 0;
        }

    return 0;
}

struct ssc_holding *ssc_holding(const struct domain *holder, struct domain *d)
{
    struct ssc_holding *h;

    for_each_holding ( d, h )
        if ( h->holder == holder )
            return h;

    return NULL;
}

bool ssc_paused_by_holder(const struct domain *d)
{
    const struct ssc_holding *h;

    for_each_holding ( d, h )
        if ( ACCESS_ONCE(h->pauses) )
            return true;

    return ACCESS_ONCE(d->ssc.vacancies);
}

int ssc_list_holders(const struct domain *d, struct xen_ssc_holders *out)
{
    const struct domain *currd = current->domain;
    bool may_grant = currd == ssc_domb || ssc_role(currd) == XEN_SSC_ROLE_UDOM0;
    const struct ssc_holding *h;
    struct xen_ssc_grant *next = out->grant;

    memset(out, 0, sizeof(*out));
    for_each_holding ( d, h )
        if ( h->rights && (may_grant || h->holder == currd) )
            *next++ = (struct xen_ssc_grant){ h->holder->domain_id, h->rights };

    return 0;
}

static int grant(struct domain *holder, struct domain *d, unsigned int rights)
{
    struct ssc_holding *h = ssc_holding(holder, d) ?: ssc_holding(NULL, d);
    int rc;

    if ( holder->is_dying || d->is_dying )
        return -ESRCH;

    /* domB only carries rights over to a domain that it has just rebuilt. */
    if ( current->domain == ssc_domb &&
         holder->creation_finished && d->creation_finished )
        return -EPERM;

    if ( !h )
        return -ENOSPC;

    rc = rights & XEN_SSC_RIGHT_device ? ssc_plug_device(holder, d) : 0;
    if ( rc )
        return rc;

    ACCESS_ONCE(h->holder) = holder;
    smp_wmb();
    ACCESS_ONCE(h->rights) |= rights;

    return 0;
}

/* After -ERESTART the rights are gone, and a second call finishes the rest. */
static int revoke(struct domain *holder, struct domain *d, unsigned int rights)
{
    struct ssc_holding *h = ssc_holding(holder, d);
    int rc;

    if ( !h )
        return 0;

    if ( h->rights & rights )
    {
        ACCESS_ONCE(h->rights) &= ~rights;

        /* Waits for every hypercall that was let in under the old rights. */
        domain_pause(holder);
        domain_unpause(holder);
        holder->ssc.next_to_sweep = 0;

        if ( rights & (XEN_SSC_RIGHT_monitor | XEN_SSC_RIGHT_write) )
            ssc_discard_replies(holder, d);
        if ( rights & XEN_SSC_RIGHT_device )
            ssc_unplug_device(holder, d);
    }

    rc = ssc_sweep_mappings(holder);
    if ( rc )
        return rc;

    if ( !(h->rights & XEN_SSC_RIGHT_monitor) )
    {
        ssc_dismiss_monitor(holder, d);
        rc = ssc_leave_post(holder, d);
        if ( rc )
            return rc;

        if ( h->pauses )
            domain_unpause(d);
        h->pauses = 0;
    }

    if ( !h->rights )
        ACCESS_ONCE(h->holder) = NULL;

    return 0;
}

int ssc_delegate(struct domain *d, const struct xen_ssc_grant *request,
                 bool add)
{
    struct domain *holder;
    int rc = -EPERM;

    if ( !request->rights || (request->rights & ~XEN_SSC_RIGHT_all) )
        return -EINVAL;

    holder = rcu_lock_domain_by_id(request->holder);
    if ( !holder )
        return -ESRCH;

    /* An SD is never a target, so no right can be passed on through one. */
    if ( (ssc_role(holder) == XEN_SSC_ROLE_SD ||
          (ssc_role(holder) == XEN_SSC_ROLE_MTSD_MON &&
           current->domain == ssc_domb)) &&
         ssc_role(d) == XEN_SSC_ROLE_UDOMU && ssc_same_tenant(holder, d) )
        rc = (add ? grant : revoke)(holder, d, request->rights);

    rcu_unlock_domain(holder);

    return rc;
}

int ssc_domain_kill(struct domain *d)
{
    const struct ssc_holding *h;
    struct domain *target;
    int rc = 0;

    for_each_holding ( d, h )
        if ( !rc && h->holder )
            rc = revoke(h->holder, d, XEN_SSC_RIGHT_all);

    rcu_read_lock(&domlist_read_lock);
    for_each_domain ( target )
        rc = rc ?: revoke(d, target, XEN_SSC_RIGHT_all);
    rcu_read_unlock(&domlist_read_lock);

    return rc;
}
