/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A UdomU's vm_event ring, in the hands of an SD that Xen does not trust.
 *
 * libxenctrl would put the ring in the guest's memory, which takes the right to
 * rearrange that.  Here its calls succeed, but the ring is a page of Xen's.  The
 * first holder of MONITOR to map it has it until that right ends.
 */
#include <xen/guest_access.h>
#include <xen/monitor.h>
#include <xen/vm_event.h>
#include <xen/xvmalloc.h>

#include <asm/vm_event.h>
#include <public/hvm/params.h>

#include "private.h"

/* Each vCPU needs a slot, since none is allowed to wait for one. */
#define MAX_VCPUS __CONST_RING_SIZE(vm_event, PAGE_SIZE)

/* Taking any other event changes what the guest does, which is WRITE's. */
#define EVENT(name) (1U << XEN_DOMCTL_MONITOR_EVENT_##name)
#define EVENTS (EVENT(WRITE_CTRLREG) | EVENT(MOV_TO_MSR) | EVENT(GUEST_REQUEST))

int ssc_check_param(const struct domain *d, unsigned int index)
{
    return d == current->domain || index == HVM_PARAM_MONITOR_RING_PFN
           ? 0 : -EPERM;
}

/* Is this libxenctrl adding the ring to the guest, or taking it out again? */
bool ssc_is_ring_extent(const struct domain *d,
                        const struct xen_memory_reservation *request)
{
    xen_pfn_t gfn;

    return ssc_role(current->domain) == XEN_SSC_ROLE_SD &&
           request->nr_extents == 1 && !request->extent_order &&
           !copy_from_guest(&gfn, request->extent_start, 1) &&
           gfn == XEN_SSC_RING_GFN && !ssc_authorise(d, SSC__MONITOR);
}

int ssc_claim_ring(struct domain *d)
{
    struct ssc_ring *ring = &d->ssc.ring;
    void *fresh = ring->page ? NULL : alloc_xenheap_page();
    int rc = 0;

    spin_lock(&ring->lock);

    if ( fresh && !ring->page )
    {
        SWAP(ring->page, fresh);
        share_xen_page_with_guest(virt_to_page(ring->page), d, SHARE_rw);
    }

    if ( !ring->page )
        rc = -ENOMEM;
    else if ( !ring->monitor )
    {
        clear_page(ring->page);
        ring->monitor = current->domain;
    }
    else if ( ring->monitor != current->domain )
        rc = -EBUSY;

    spin_unlock(&ring->lock);
    free_xenheap_page(fresh);

    return rc;
}

int ssc_get_ring(struct domain *d, struct page_info **page)
{
    if ( d->ssc.ring.monitor != current->domain )
        return -EPERM;

    *page = virt_to_page(d->ssc.ring.page);

    return get_page(*page, d) ? 0 : -ESRCH;
}

static int control(struct domain *d, unsigned int op)
{
    struct xen_domctl_vm_event_op request = {
        .op = op, .mode = XEN_DOMCTL_VM_EVENT_OP_MONITOR,
    };

    return vm_event_domctl(d, &request);
}

/* Reached by event channel too, with no domctl lock to keep the ring open. */
int ssc_take_replies(struct domain *d)
{
    struct ssc_ring *ring = &d->ssc.ring;
    int rc = -ENODEV;

    spin_lock(&ring->lock);
    if ( ring->open && ring->monitor == current->domain )
        rc = control(d, XEN_VM_EVENT_RESUME);
    spin_unlock(&ring->lock);

    return rc;
}

/* What a reply from the caller may ask for. */
uint32_t ssc_reply_flags(const struct domain *d)
{
    unsigned int rights = ssc_rights(current->domain, d);
    uint32_t flags = VM_EVENT_FLAG_VCPU_PAUSED | VM_EVENT_FLAG_GET_NEXT_INTERRUPT;

    if ( !(rights & XEN_SSC_RIGHT_monitor) )
        return 0;

    return rights & XEN_SSC_RIGHT_write
           ? flags | VM_EVENT_FLAG_DENY | VM_EVENT_FLAG_SET_REGISTERS : flags;
}

static void set_open(struct ssc_ring *ring, bool open)
{
    spin_lock(&ring->lock);
    ring->open = open;
    spin_unlock(&ring->lock);
}

/* vCPUs that await a reply run on, as if they had had an empty one. */
static int close_ring(struct domain *d)
{
    struct vcpu *v;
    int rc;

    set_open(&d->ssc.ring, false);

    domain_pause(d);
    rc = control(d, XEN_VM_EVENT_DISABLE);
    for_each_vcpu ( d, v )
    {
        v->arch.monitor.next_interrupt_enabled = false;
        while ( atomic_read(&v->vm_event_pause_count) )
            vm_event_vcpu_unpause(v);
    }
    domain_unpause(d);

    return rc;
}

/*
 * Registers from a reply wait for their vCPU to run, which may be long after.
 * The caller holds the domctl lock, as do those of the next three.
 */
void ssc_discard_replies(const struct domain *holder, struct domain *d)
{
    struct vcpu *v;

    if ( d->ssc.ring.monitor != holder )
        return;

    domain_pause(d);
    for_each_vcpu ( d, v )
        if ( v->arch.vm_event )
            v->arch.vm_event->set_gprs = false;
    domain_unpause(d);
}

void ssc_dismiss_monitor(const struct domain *holder, struct domain *d)
{
    if ( d->ssc.ring.monitor != holder )
        return;

    close_ring(d);
    ACCESS_ONCE(d->ssc.ring.monitor) = NULL;
}

int ssc_vm_event_domctl(struct domain *d, struct xen_domctl_vm_event_op *request)
{
    struct ssc_ring *ring = &d->ssc.ring;
    int rc;

    if ( request->mode != XEN_DOMCTL_VM_EVENT_OP_MONITOR )
        return -ENOSYS;

    if ( ring->monitor != current->domain )
        return ring->monitor ? -EBUSY : -ENODEV;

    switch ( request->op )
    {
    case XEN_VM_EVENT_ENABLE:
        if ( d->max_vcpus > MAX_VCPUS )
            return -E2BIG;

        ring->opener = current;
        rc = vm_event_domctl(d, request);
        ring->opener = NULL;
        if ( !rc )
            set_open(ring, true);

        return rc;

    case XEN_VM_EVENT_DISABLE:
        return close_ring(d);

    case XEN_VM_EVENT_RESUME:
        return ssc_take_replies(d);
    }

    return -ENOSYS;
}

int ssc_monitor_domctl(struct domain *d, struct xen_domctl_monitor_op *request)
{
    const struct ssc_ring *ring = &d->ssc.ring;

    if ( request->op == XEN_DOMCTL_MONITOR_OP_GET_CAPABILITIES )
    {
        int rc = monitor_domctl(d, request);

        request->event &= EVENTS;

        return rc;
    }

    /* The code that raises events takes an open ring for granted. */
    if ( !ring->open || ring->monitor != current->domain )
        return -ENODEV;

    switch ( request->op )
    {
    case XEN_DOMCTL_MONITOR_OP_ENABLE:
    case XEN_DOMCTL_MONITOR_OP_DISABLE:
        if ( request->event > 31 || !(EVENTS & (1U << request->event)) )
            break;
        fallthrough;
    case XEN_DOMCTL_MONITOR_OP_CONTROL_REGISTERS:
        return monitor_domctl(d, request);
    }

    return -EOPNOTSUPP;
}

void ssc_domain_free(struct domain *d)
{
    /* It holds registers, and Xen's own heap is not scrubbed. */
    if ( d->ssc.ring.page )
        clear_page(d->ssc.ring.page);

    FREE_XENHEAP_PAGE(d->ssc.ring.page);
    ssc_free_posts(d);
    ssc_scrub_device(d);
    XVFREE(d->ssc.device);
}
