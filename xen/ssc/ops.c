/* SPDX-License-Identifier: GPL-2.0-only */
/* The SSC hypercall, and the latch. */
#include <xen/guest_access.h>
#include <xen/hypercall.h>
#include <xen/stop_machine.h>
#include <xsm/xsm.h>

#include "private.h"

static int cf_check hand_over(void *unused)
{
    if ( ssc_latched )
        return -EPERM;

    hardware_domain->is_privileged = false;
    ssc_set_role(hardware_domain, XEN_SSC_ROLE_SDOM0);
    ssc_domb->is_privileged = true;
    ssc_latched = true;

    return 0;
}

/*
 * With every CPU stopped, no hypercall that was allowed under the old roles is
 * still in flight, and no mm lock, whose order depends on is_privileged, is
 * held.
 */
static long cf_check latch_on_idle_vcpu(void *unused)
{
    int rc = stop_machine_run(hand_over, NULL, smp_processor_id());

    if ( !rc )
        printk("SSC: latched: %pd is domB, and %pd is now Sdom0\n",
               ssc_domb, hardware_domain);

    return rc;
}

static int latch(void)
{
    const char *defect = ssc_platform_defect;
    const struct domain *d;

    rcu_read_lock(&domlist_read_lock);
    for_each_domain ( d )
        if ( d != hardware_domain && d != ssc_domb )
            defect = "a domain other than domB exists";
    rcu_read_unlock(&domlist_read_lock);

    if ( defect )
    {
        printk("SSC: refusing to latch: %s\n", defect);
        return -ENODEV;
    }

    return continue_hypercall_on_cpu(0, latch_on_idle_vcpu, NULL);
}

static int status(const struct domain *d, struct xen_ssc_status *out)
{
    out->domid = d->domain_id;
    out->domb = ssc_domb ? ssc_domb->domain_id : DOMID_INVALID;
    out->role = ssc_role(d);
    out->flags = (ssc_latched ? XEN_SSC_STATUS_latched : 0) |
                 (d->ssc.operator_paused ? XEN_SSC_STATUS_operator_paused : 0) |
                 (ssc_paused_by_holder(d) ? XEN_SSC_STATUS_holder_paused : 0);

    return 0;
}

static int dispatch_locked(struct domain *d, struct xen_ssc_op *op)
{
    switch ( op->cmd )
    {
    case XEN_SSC_seal:
        return ssc_seal(d, &op->u.seal);

    case XEN_SSC_grant:
    case XEN_SSC_revoke:
        return ssc_delegate(d, &op->u.grant, op->cmd == XEN_SSC_grant);

    case XEN_SSC_holders:
        return ssc_list_holders(d, &op->u.holders);

    case XEN_SSC_trap:
        return ssc_trap(d, &op->u.trap);

    case XEN_SSC_posts:
        return ssc_list_posts(d, &op->u.posts);

    case XEN_SSC_resume:
        return ssc_resume(d);
    }

    return -EOPNOTSUPP;
}

static int locked(struct domain *d, struct xen_ssc_op *op, uint32_t perm)
{
    int rc = ssc_authorise(d, perm);

    if ( rc )
        return rc;

    if ( !domctl_lock_acquire() )
        return -ERESTART;

    /* Asked again under the lock, since a seal or a revocation changes it. */
    rc = ssc_authorise(d, perm) ?: dispatch_locked(d, op);

    domctl_lock_release();

    return rc;
}

static int dispatch(struct domain *d, struct xen_ssc_op *op)
{
    switch ( op->cmd )
    {
    case XEN_SSC_status:
        return ssc_authorise(d, SSC__STATUS) ?: status(d, &op->u.status);

    case XEN_SSC_load:
        return ssc_authorise(d, SSC__LOAD) ?: ssc_load(d, &op->u.load);

    case XEN_SSC_seal:
        return locked(d, op, SSC__SEAL);

    case XEN_SSC_latch:
        return ssc_authorise(d, SSC__LATCH) ?: latch();

    case XEN_SSC_grant:
        return locked(d, op, SSC__GRANT);

    case XEN_SSC_revoke:
        return locked(d, op, SSC__REVOKE);

    case XEN_SSC_holders:
        return locked(d, op, SSC__HOLDERS);

    case XEN_SSC_copy:
        return ssc_copy(d, &op->u.copy);

    case XEN_SSC_trap:
        return locked(d, op, op->u.trap.monitor == DOMID_SELF ? SSC__MONITOR
                                                              : SSC__GRANT);

    case XEN_SSC_posts:
        return locked(d, op, SSC__GRANT);

    case XEN_SSC_event:
        return ssc_authorise(d, SSC__MONITOR) ?:
               ssc_fetch_event(d, &op->u.fetch);

    case XEN_SSC_device:
        return ssc_authorise(d, SSC__DEVICE) ?: ssc_use_device(d, &op->u.device);

    case XEN_SSC_gather:
        return ssc_authorise(d, SSC__SAVE) ?: ssc_gather(d, &op->u.gather);

    case XEN_SSC_resume:
        return locked(d, op, SSC__SAVE);
    }

    return -EOPNOTSUPP;
}

/* Our operations share their hypercall with FLASK's, whose numbers are small. */
long ssc_xsm_op(XEN_GUEST_HANDLE_PARAM(void) arg)
{
    struct xen_ssc_op op;
    struct domain *d;
    int rc;

    if ( copy_from_guest(&op.cmd, arg, 1) )
        return -EFAULT;

    if ( (op.cmd >> 8) != (XEN_SSC_status >> 8) )
        return xsm_do_xsm_op(arg);

    if ( copy_from_guest(&op, arg, 1) )
        return -EFAULT;

    if ( op.pad )
        return -EINVAL;

    d = rcu_lock_domain_by_any_id(op.domid);
    if ( !d )
        return -ESRCH;

    rc = dispatch(d, &op);
    rcu_unlock_domain(d);

    if ( (op.cmd == XEN_SSC_status || op.cmd == XEN_SSC_load ||
          op.cmd == XEN_SSC_holders || op.cmd == XEN_SSC_copy ||
          op.cmd == XEN_SSC_posts || op.cmd == XEN_SSC_device ||
          op.cmd == XEN_SSC_gather) &&
         copy_to_guest(arg, &op, 1) )
        return -EFAULT;

    if ( rc == -ERESTART )
        return hypercall_create_continuation(__HYPERVISOR_xsm_op, "h", arg);

    return rc;
}
