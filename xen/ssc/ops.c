/* SPDX-License-Identifier: GPL-2.0-only */
/* The SSC hypercall, the latch, and the operator's pause. */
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
                 (d->ssc.operator_paused ? XEN_SSC_STATUS_operator_paused : 0);

    return 0;
}

static int seal(struct domain *d, const struct xen_ssc_seal *request)
{
    int rc;

    if ( !domctl_lock_acquire() )
        return -ERESTART;

    /* Asked under the lock, since a seal changes the answer. */
    rc = ssc_authorise(d, SSC__SEAL) ?: ssc_seal(d, request);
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
        return ssc_authorise(d, SSC__SEAL) ?: seal(d, &op->u.seal);

    case XEN_SSC_latch:
        return ssc_authorise(d, SSC__LATCH) ?: latch();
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

    if ( (op.cmd == XEN_SSC_status || op.cmd == XEN_SSC_load) &&
         copy_to_guest(arg, &op, 1) )
        return -EFAULT;

    if ( rc == -ERESTART )
        return hypercall_create_continuation(__HYPERVISOR_xsm_op, "h", arg);

    return rc;
}

/*
 * Sdom0's pause is a bit of its own.  With Xen's shared count it could start a
 * domain before its tenant has checked the measurement, or undo the tenant's
 * pause.  The caller holds the domctl lock.
 */
int ssc_pause(struct domain *d)
{
    if ( ssc_role(current->domain) != XEN_SSC_ROLE_SDOM0 )
        return domain_pause_by_systemcontroller(d);

    if ( !d->ssc.operator_paused )
    {
        d->ssc.operator_paused = true;
        domain_pause(d);
    }

    return 0;
}

int ssc_unpause(struct domain *d)
{
    if ( ssc_role(current->domain) != XEN_SSC_ROLE_SDOM0 )
        return domain_unpause_by_systemcontroller(d);

    if ( !d->ssc.operator_paused )
        return -EINVAL;

    d->ssc.operator_paused = false;
    domain_unpause(d);

    return 0;
}
