/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Traps, which any number of monitors can set on one UdomU.
 *
 * A vCPU has at most one event, since it stops until that is released.  So
 * there is no queue to overflow, and no memory is shared with a monitor.  A
 * release carries nothing, and so cannot alter the guest.
 */
#include <xen/event.h>
#include <xen/guest_access.h>
#include <xen/xvmalloc.h>

#include <asm/msr-index.h>
#include <asm/p2m.h>

#include "../../../arch/x86/mm/mm-locks.h"
#include "private.h"

struct post {
    struct domain *monitor;     /* NULL if vacant.  Revocation comes here. */
    uint16_t traps;             /* Zero if the entry is free. */
    uint16_t flags;
};

struct stop {
    unsigned int awaited;       /* A bit for each post.  Any holds one pause. */
    bool is_void;               /* The frame may have changed since the event. */
    unsigned long code_writes;  /* The domain's, at the event. */
    struct xen_ssc_event event;
};

/* Under the p2m lock.  A post changes under the domctl lock too. */
struct ssc_posts {
    struct post post[XEN_SSC_MAX_HOLDERS];
    struct stop stop[];
};

#define for_each_post(all, p) \
    for ( (p) = (all)->post; (p) < (all)->post + XEN_SSC_MAX_HOLDERS; (p)++ )

static unsigned int bit_of(const struct ssc_posts *all, const struct post *p)
{
    return 1U << (p - all->post);
}

static struct post *post_of(struct ssc_posts *all, const struct domain *monitor)
{
    struct post *p;

    for_each_post ( all, p )
        if ( p->monitor == monitor )
            return p;

    return NULL;
}

/* A vacancy keeps no other flag. */
static unsigned int kind_of(const struct post *p)
{
    return p->flags & XEN_SSC_POST_mutual;
}

/* With no traps, that is a free one. */
static struct post *unheld_post(struct ssc_posts *all, struct post like)
{
    struct post *p;

    for_each_post ( all, p )
        if ( !p->monitor && p->traps == like.traps && kind_of(p) == kind_of(&like) )
            return p;

    return NULL;
}

static void release(struct vcpu *v, const struct post *p)
{
    struct ssc_posts *all = v->domain->ssc.posts;
    struct stop *stop = &all->stop[v->vcpu_id];

    if ( stop->awaited == bit_of(all, p) )
    {
        if ( stop->event.trap == XEN_SSC_TRAP_execute && !stop->is_void )
            ssc_let_execute(v->domain, stop->event.data[0]);
        vcpu_unpause(v);
    }
    stop->awaited &= ~bit_of(all, p);
}

/* Fills in all but the trap and its data, from the current vCPU. */
void ssc_note_state(struct xen_ssc_event *event)
{
    struct vcpu *curr = current;

    if ( hvm_guest_x86_mode(curr) != X86_MODE_64BIT )
        event->flags |= XEN_SSC_EVENT_compat;
    if ( hvm_get_cpl(curr) == 3 )
        event->flags |= XEN_SSC_EVENT_user;

    event->vcpu = curr->vcpu_id;
    event->rip = guest_cpu_user_regs()->rip;
    event->rsp = guest_cpu_user_regs()->rsp;
    event->cr3 = curr->arch.hvm.guest_cr[3];
    event->shadow_gs = hvm_get_reg(curr, MSR_SHADOW_GS_BASE);
}

/* Stops the current vCPU, once it would return to the guest. */
void ssc_raise(struct xen_ssc_event *event)
{
    struct vcpu *curr = current;
    struct ssc_posts *all = curr->domain->ssc.posts;
    struct stop *stop = &all->stop[curr->vcpu_id];
    const struct post *p;

    p2m_lock(p2m_get_hostp2m(curr->domain));

    stop->event = *event;
    stop->is_void = false;
    stop->code_writes = curr->domain->ssc.code_writes;
    for_each_post ( all, p )
        if ( p->traps & event->trap )
        {
            if ( !stop->awaited )
                vcpu_pause_nosync(curr);
            stop->awaited |= bit_of(all, p);
            send_guest_global_virq(p->monitor, VIRQ_MEM_EVENT);
        }

    p2m_unlock(p2m_get_hostp2m(curr->domain));
}

/* NULL if any code has been written since. */
const struct xen_ssc_event *ssc_last_event(const struct vcpu *v)
{
    const struct stop *stop = &v->domain->ssc.posts->stop[v->vcpu_id];

    return stop->code_writes == v->domain->ssc.code_writes ? &stop->event : NULL;
}

void ssc_void_verdicts(struct domain *d, unsigned long gfn)
{
    struct stop *stop = d->ssc.posts->stop;
    unsigned int i;

    for ( i = 0; i < d->max_vcpus; i++ )
        stop[i].is_void |= stop[i].event.data[0] == gfn;
}

int ssc_fetch_event(struct domain *d, const struct xen_ssc_fetch *fetch)
{
    struct ssc_posts *all = ACCESS_ONCE(d->ssc.posts);
    struct vcpu *v = domain_vcpu(d, fetch->release);
    struct xen_ssc_event event = {};
    const struct post *p;
    unsigned int i;

    if ( fetch->pad || (!v && fetch->release != XEN_SSC_NO_VCPU) )
        return -EINVAL;

    if ( all )
    {
        p2m_lock(p2m_get_hostp2m(d));

        p = post_of(all, current->domain);
        if ( p && v )
            release(v, p);

        /* From the next vCPU on, so that a busy one cannot starve the rest. */
        for ( i = 0; p && !event.trap && i < d->max_vcpus; i++ )
        {
            const struct stop *stop =
                &all->stop[((v ? v->vcpu_id + 1 : 0) + i) % d->max_vcpus];

            if ( stop->awaited & bit_of(all, p) )
                event = stop->event;
        }

        p2m_unlock(p2m_get_hostp2m(d));
    }

    return copy_to_guest(guest_handle_from_ptr(_p(fetch->buffer), void),
                         &event, 1) ? -EFAULT : 0;
}

/* Makes the domain's traps and its pause follow from its posts. */
static void change_post(struct domain *d, struct post *p, struct post new)
{
    struct ssc_posts *all = d->ssc.posts;
    unsigned int traps = 0, vacancies = 0;
    bool must_reset = new.monitor && (new.traps & XEN_SSC_TRAP_execute) &&
                      !(p->monitor && (p->traps & XEN_SSC_TRAP_execute));
    struct vcpu *v;

    if ( !new.traps )
        new = (struct post){};

    if ( p->monitor == new.monitor && p->traps == new.traps &&
         p->flags == new.flags )
        return;

    domain_pause(d);
    p2m_lock(p2m_get_hostp2m(d));

    *p = new;
    for_each_vcpu ( d, v )
        if ( !(p->traps & all->stop[v->vcpu_id].event.trap) )
            release(v, p);
    send_guest_global_virq(p->monitor, VIRQ_MEM_EVENT);

    p2m_unlock(p2m_get_hostp2m(d));

    for_each_post ( all, p )
    {
        traps |= p->traps;
        vacancies += p->traps && !p->monitor;
    }

    must_reset |= d->ssc.traps & ~traps & XEN_SSC_TRAP_execute;
    d->ssc.traps = traps;
    for_each_vcpu ( d, v )
        hvm_update_guest_efer(v);
    if ( must_reset )
        ssc_start_reset(d);

    /* All vacancies together hold one pause. */
    if ( d->ssc.vacancies )
        domain_unpause(d);
    ACCESS_ONCE(d->ssc.vacancies) = vacancies;
    if ( !vacancies )
        domain_unpause(d);
}

static int set_post(struct domain *d, struct post new)
{
    struct ssc_posts *all = d->ssc.posts;
    struct post *p;

    if ( !all && !new.traps )
        return 0;

    if ( !all )
    {
        all = xvzalloc_flex_struct(struct ssc_posts, stop, d->max_vcpus);
        if ( !all )
            return -ENOMEM;

        smp_wmb();
        ACCESS_ONCE(d->ssc.posts) = all;
    }

    if ( !new.monitor && !new.traps )
    {
        for_each_post ( all, p )
            if ( !p->monitor && kind_of(p) == kind_of(&new) )
                change_post(d, p, new);

        return ssc_finish_reset(d);
    }

    p = new.monitor ? post_of(all, new.monitor) ?: unheld_post(all, new) : NULL;
    p = p ?: unheld_post(all, (struct post){});
    if ( p )
        change_post(d, p, new);
    else if ( new.traps )
        return -ENOSPC;

    /* To add a vacancy starts no reset, and must not be repeated. */
    return new.monitor ? ssc_finish_reset(d) : 0;
}

static bool are_valid(unsigned int traps)
{
    return !(traps & ~XEN_SSC_TRAP_all) &&
           (!(traps & XEN_SSC_TRAP_write) || (traps & XEN_SSC_TRAP_execute));
}

int ssc_await_mtsd(struct domain *d, unsigned int traps)
{
    struct post vacancy = { NULL, traps, XEN_SSC_POST_mutual };

    return are_valid(traps) ? set_post(d, vacancy) : -EINVAL;
}

int ssc_trap(struct domain *d, const struct xen_ssc_trap *request)
{
    const struct domain *currd = current->domain;
    struct post new = { NULL, request->post.traps, request->post.flags };
    bool is_mtsd;
    int rc = -EPERM;

    if ( d->is_dying )
        return -ESRCH;

    if ( new.flags == XEN_SSC_POST_mutual && !new.traps &&
         request->monitor == DOMID_INVALID )
        return currd == ssc_domb ? set_post(d, new) : -EPERM;

    if ( !are_valid(new.traps) || (new.flags & ~XEN_SSC_POST_optional) )
        return -EINVAL;

    /* domB only carries posts over to a domain that it has just rebuilt. */
    if ( currd == ssc_domb && d->creation_finished )
        return -EPERM;

    if ( request->monitor == DOMID_INVALID )
        return new.flags ? -EINVAL : set_post(d, new);

    new.monitor = rcu_lock_domain_by_any_id(request->monitor);
    if ( !new.monitor )
        return -ESRCH;

    is_mtsd = ssc_role(new.monitor) == XEN_SSC_ROLE_MTSD_MON;
    if ( is_mtsd )
        new.flags = XEN_SSC_POST_mutual;

    if ( (ssc_rights(new.monitor, d) & XEN_SSC_RIGHT_monitor) &&
         (!is_mtsd || new.monitor == currd) )
        rc = set_post(d, new);

    rcu_unlock_domain(new.monitor);

    return rc;
}

int ssc_list_posts(const struct domain *d, struct xen_ssc_posts *out)
{
    const struct ssc_posts *all = d->ssc.posts;
    struct xen_ssc_post *next = out->post;
    const struct post *p;

    memset(out, 0, sizeof(*out));
    if ( !all )
        return 0;

    for_each_post ( all, p )
        if ( p->traps )
            *next++ = (struct xen_ssc_post){
                p->traps, p->flags | (p->monitor ? 0 : XEN_SSC_POST_vacant) };

    return 0;
}

int ssc_leave_post(const struct domain *monitor, struct domain *d)
{
    struct post *p = d->ssc.posts ? post_of(d->ssc.posts, monitor) : NULL;

    if ( p )
    {
        bool vacant = monitor->is_dying && !(p->flags & XEN_SSC_POST_optional);

        change_post(d, p, (struct post){ NULL, vacant ? p->traps : 0, kind_of(p) });
    }

    return ssc_finish_reset(d);
}

/* Events hold registers, and Xen's own heap is not scrubbed. */
void ssc_scrub_events(const struct domain *d)
{
    if ( d->ssc.posts )
        memset(d->ssc.posts->stop, 0, d->max_vcpus * sizeof(struct stop));
}

void ssc_free_posts(struct domain *d)
{
    ssc_scrub_events(d);
    XVFREE(d->ssc.posts);
}
