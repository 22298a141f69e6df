/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Who may do what to which domain, and to Xen.
 *
 * FLASK asks here as well as its policy, and both must agree.  The policy sees
 * only roles.  This also sees tenants, delegated rights and the latch, and it
 * stands by itself if the policy is wrong.  Whatever is not listed is refused,
 * so an operation that upstream adds is closed until it is added here.
 */
#include <xen/irq.h>
#include <xen/sched.h>
#include <public/xsm/flask_op.h>

#include <asm/paging.h>

#include "private.h"

bool __read_mostly ssc_latched;
struct domain *__read_mostly ssc_domb;

/* A set of FLASK permissions for each class. */
typedef uint32_t rights_t[SECCLASS_SSC + 1];

static const rights_t on_itself = {
    [SECCLASS_DOMAIN]   = DOMAIN__GETDOMAININFO | DOMAIN__GETVCPUINFO |
                          DOMAIN__GETAFFINITY | DOMAIN__SETAFFINITY |
                          DOMAIN__GETSCHEDULER,
    [SECCLASS_DOMAIN2]  = DOMAIN2__SETSCHEDULER,
    [SECCLASS_HVM]      = HVM__GETPARAM | HVM__SETPARAM,
    [SECCLASS_MMU]      = MMU__MAP_READ | MMU__MAP_WRITE | MMU__ADJUST |
                          MMU__STAT | MMU__UPDATEMP | MMU__PHYSMAP |
                          MMU__PINPAGE | MMU__MMUEXT_OP | MMU__EXCHANGE,
    [SECCLASS_RESOURCE] = RESOURCE__ADD | RESOURCE__REMOVE,
    [SECCLASS_EVENT]    = EVENT__CREATE | EVENT__BIND,
    [SECCLASS_GRANT]    = GRANT__SETUP | GRANT__QUERY | GRANT__COPY,
    [SECCLASS_SSC]      = SSC__STATUS,
};

/* Even a builder never maps a domain's memory: Xen copies into it. */
static const rights_t build = {
    [SECCLASS_DOMAIN]  = DOMAIN__MAX_VCPUS | DOMAIN__SETDOMAINMAXMEM |
                         DOMAIN__SETPAGINGMEMPOOL | DOMAIN__GETDOMAININFO |
                         DOMAIN__SET_VIRQ_HANDLER | DOMAIN__DESTROY,
    [SECCLASS_DOMAIN2] = DOMAIN2__SETCLAIM | DOMAIN2__SETTSC |
                         DOMAIN2__GET_CPU_POLICY | DOMAIN2__SET_CPU_POLICY,
    [SECCLASS_HVM]     = HVM__GETHVMC | HVM__SETHVMC | HVM__SETPARAM,
    [SECCLASS_MMU]     = MMU__ADJUST | MMU__PHYSMAP | MMU__MEMORYMAP,
    [SECCLASS_EVENT]   = EVENT__CREATE | EVENT__BIND,
    [SECCLASS_SSC]     = SSC__LOAD | SSC__SEAL,
};

static const rights_t finish_seal = {
    [SECCLASS_DOMAIN] = DOMAIN__DESTROY,
    [SECCLASS_SSC]    = SSC__SEAL,
};

static const rights_t hand_over = {
    [SECCLASS_DOMAIN]  = DOMAIN__UNPAUSE,
    [SECCLASS_DOMAIN2] = DOMAIN2__SETSCHEDULER,
    [SECCLASS_SSC]     = SSC__LATCH,
};

static const rights_t observe = {
    [SECCLASS_DOMAIN] = DOMAIN__GETDOMAININFO,
    [SECCLASS_SSC]    = SSC__STATUS,
};

static const rights_t suspend = {
    [SECCLASS_DOMAIN] = DOMAIN__PAUSE | DOMAIN__UNPAUSE,
};

static const rights_t start_and_end = {
    [SECCLASS_DOMAIN] = DOMAIN__UNPAUSE | DOMAIN__DESTROY,
};

static const rights_t allot_cpus = {
    [SECCLASS_DOMAIN]  = DOMAIN__GETVCPUINFO | DOMAIN__GETSCHEDULER |
                         DOMAIN__GETAFFINITY | DOMAIN__SETAFFINITY,
    [SECCLASS_DOMAIN2] = DOMAIN2__SETSCHEDULER,
};

static const rights_t delegate = {
    [SECCLASS_SSC] = SSC__GRANT | SSC__REVOKE | SSC__HOLDERS,
};

static const rights_t carry_rights_over = {
    [SECCLASS_SSC] = SSC__GRANT | SSC__HOLDERS,
};

static const rights_t save = {
    [SECCLASS_HVM] = HVM__GETHVMC,
    [SECCLASS_SSC] = SSC__SAVE,
};

static const rights_t log_writes = {
    [SECCLASS_SHADOW] = SHADOW__LOGDIRTY | SHADOW__DISABLE,
};

static const rights_t dump = {
    [SECCLASS_HVM] = HVM__GETHVMC,
    [SECCLASS_MMU] = MMU__STAT,
    [SECCLASS_SSC] = SSC__READ_KERNEL | SSC__READ_USER,
};

/* LibVMI gives up unless it may set the memory limit, which then stays as it is. */
static const rights_t with_any_right = {
    [SECCLASS_DOMAIN] = DOMAIN__GETDOMAININFO | DOMAIN__SETDOMAINMAXMEM,
    [SECCLASS_MMU]    = MMU__STAT,
    [SECCLASS_SSC]    = SSC__STATUS | SSC__HOLDERS,
};

/* map.c and monitor.c narrow the mappings and the parameters further. */
static const struct {
    unsigned int right;
    rights_t allows;
} delegable[] = {
    { XEN_SSC_RIGHT_kern_mem, {
        [SECCLASS_MMU]     = MMU__MAP_READ,
        [SECCLASS_SSC]     = SSC__READ_KERNEL } },
    { XEN_SSC_RIGHT_user_mem, {
        [SECCLASS_SSC]     = SSC__READ_USER } },
    { XEN_SSC_RIGHT_vcpu, {
        [SECCLASS_DOMAIN]  = DOMAIN__GETVCPUCONTEXT | DOMAIN__GETVCPUINFO,
        [SECCLASS_HVM]     = HVM__GETHVMC } },
    { XEN_SSC_RIGHT_monitor, {
        [SECCLASS_DOMAIN]  = DOMAIN__PAUSE | DOMAIN__UNPAUSE,
        [SECCLASS_DOMAIN2] = DOMAIN2__VM_EVENT,
        [SECCLASS_HVM]     = HVM__GETPARAM,
        [SECCLASS_MMU]     = MMU__MAP_READ | MMU__PAGEINFO,
        [SECCLASS_SSC]     = SSC__MONITOR } },
    { XEN_SSC_RIGHT_write, {
        [SECCLASS_SSC]     = SSC__WRITE } },
    { XEN_SSC_RIGHT_device, {
        [SECCLASS_SSC]     = SSC__DEVICE } },
};

/* The most that an MTSD's rights come to. */
static const rights_t read_and_trap = {
    [SECCLASS_SSC] = SSC__STATUS | SSC__HOLDERS | SSC__READ_KERNEL | SSC__MONITOR,
};

/* These reach only a port, or a page, that the other side has offered. */
static const rights_t signal = {
    [SECCLASS_EVENT] = EVENT__BIND,
};

static const rights_t use_grants = {
    [SECCLASS_GRANT] = GRANT__MAP_READ | GRANT__MAP_WRITE | GRANT__UNMAP |
                       GRANT__COPY,
};

static const rights_t map_devices = {
    [SECCLASS_MMU] = MMU__MAP_READ | MMU__MAP_WRITE,
};

/* Rights over Xen itself. */
static const rights_t drive_host = {
    [SECCLASS_XEN]    = XEN__READAPIC | XEN__WRITECONSOLE | XEN__FIRMWARE |
                        XEN__GETCPUINFO | XEN__PHYSINFO | XEN__MTRR_READ |
                        XEN__SLEEP | XEN__GETSCHEDULER | XEN__SETSCHEDULER,
    [SECCLASS_XEN2]   = XEN2__GET_DOM0_CONSOLE,
    [SECCLASS_MMU]    = MMU__MEMORYMAP,
};

static const rights_t list_domains = {
    [SECCLASS_DOMAIN] = DOMAIN__GETDOMAININFO,
};

static const rights_t describe_host = {
    [SECCLASS_RESOURCE] = RESOURCE__SETUP,
};

static const rights_t size_guests = {
    [SECCLASS_XEN]  = XEN__PHYSINFO | XEN__WRITECONSOLE,
    [SECCLASS_XEN2] = XEN2__GET_CPU_FEATURESET,
};

static bool is_builder(const struct domain *d)
{
    return ssc_role(d) == (ssc_latched ? XEN_SSC_ROLE_DOMB : XEN_SSC_ROLE_BOOT);
}

static uint32_t delegated(unsigned int rights, uint16_t class)
{
    uint32_t perms = rights ? with_any_right[class] : 0;
    unsigned int i;

    for ( i = 0; i < ARRAY_SIZE(delegable); i++ )
        if ( rights & delegable[i].right )
            perms |= delegable[i].allows[class];

    return perms;
}

/* Through a reboot, into a save or to another host. */
static uint32_t carry_vm(const struct domain *vm, uint16_t class)
{
    return carry_rights_over[class] | log_writes[class] |
           (ssc_is_suspended(vm) || paging_mode_log_dirty(vm) ? save[class] : 0);
}

static bool has_vifs(unsigned int role)
{
    return role == XEN_SSC_ROLE_UDOMU || role == XEN_SSC_ROLE_SD;
}

static uint32_t within_tenant(const struct domain *s, const struct domain *t,
                              uint16_t class)
{
    unsigned int from = ssc_role(s), to = ssc_role(t);

    if ( from == XEN_SSC_ROLE_UDOM0 && to == XEN_SSC_ROLE_UDOMU )
        return observe[class] | suspend[class] | delegate[class] | dump[class];

    if ( from == XEN_SSC_ROLE_UDOM0 && to == XEN_SSC_ROLE_SD )
        return observe[class] | suspend[class] | signal[class] |
               use_grants[class];

    if ( from == XEN_SSC_ROLE_SD && to == XEN_SSC_ROLE_UDOM0 )
        return signal[class];

    /* An SD can serve the devices that a VM, or another SD, connects to it. */
    if ( from == XEN_SSC_ROLE_SD && to == XEN_SSC_ROLE_SD )
        return signal[class] | use_grants[class];

    if ( from == XEN_SSC_ROLE_SD && to == XEN_SSC_ROLE_UDOMU )
        return signal[class] | use_grants[class] |
               delegated(ssc_rights(s, t), class);

    if ( from == XEN_SSC_ROLE_UDOMU && to == XEN_SSC_ROLE_SD )
        return signal[class];

    if ( from == XEN_SSC_ROLE_MTSD_NET && has_vifs(to) )
        return signal[class] | use_grants[class];

    if ( has_vifs(from) && to == XEN_SSC_ROLE_MTSD_NET )
        return signal[class];

    if ( from == XEN_SSC_ROLE_MTSD_MON && to == XEN_SSC_ROLE_UDOMU )
        return delegated(ssc_rights(s, t), class) & read_and_trap[class];

    return 0;
}

static uint32_t rights_over(const struct domain *s, const struct domain *t,
                            uint16_t class)
{
    unsigned int from = ssc_role(s), to = ssc_role(t);
    bool from_dom0 = from == XEN_SSC_ROLE_BOOT || from == XEN_SSC_ROLE_SDOM0;

    if ( s == t )
        return on_itself[class];

    if ( t == dom_io )
        return from_dom0 ? map_devices[class] : 0;

    /* This one stands for the list of domains, each of which is then asked. */
    if ( t == dom_xen )
        return from_dom0 || from == XEN_SSC_ROLE_SD ? list_domains[class] : 0;

    if ( to == XEN_SSC_ROLE_BUILDING )
        return is_builder(s) ? build[class] : 0;

    if ( to == XEN_SSC_ROLE_SEALING )
        return is_builder(s) ? finish_seal[class] : 0;

    switch ( from )
    {
    case XEN_SSC_ROLE_BOOT:
        return to == XEN_SSC_ROLE_DOMB ? observe[class] | hand_over[class] : 0;

    case XEN_SSC_ROLE_DOMB:
        return observe[class] | signal[class] | use_grants[class] |
               (ssc_is_tenant_role(to) ? start_and_end[class] : 0) |
               (to == XEN_SSC_ROLE_UDOMU ? carry_vm(t, class) : 0);

    case XEN_SSC_ROLE_SDOM0:
        if ( !ssc_is_tenant_role(to) )
            return observe[class] | signal[class];

        return observe[class] | suspend[class] | allot_cpus[class] |
               (to != XEN_SSC_ROLE_MTSD_MON ? signal[class] : 0) |
               (has_vifs(to) || to == XEN_SSC_ROLE_MTSD_NET ? use_grants[class] : 0);

    case XEN_SSC_ROLE_MTSD_MON:
        if ( to == XEN_SSC_ROLE_SDOM0 )
            break;
        fallthrough;
    case XEN_SSC_ROLE_MTSD_NET:
    case XEN_SSC_ROLE_UDOM0:
    case XEN_SSC_ROLE_UDOMU:
    case XEN_SSC_ROLE_SD:
        if ( to == XEN_SSC_ROLE_SDOM0 || to == XEN_SSC_ROLE_DOMB )
            return signal[class] |
                   (from == XEN_SSC_ROLE_UDOM0 ? use_grants[class] : 0);

        if ( ssc_is_tenant_role(to) && ssc_same_tenant(s, t) )
            return within_tenant(s, t, class);

        break;
    }

    return 0;
}

int ssc_check(const struct domain *s, const struct domain *t, uint16_t class,
              uint32_t perms)
{
    if ( class >= ARRAY_SIZE(on_itself) || (perms & ~rights_over(s, t, class)) )
        return -EPERM;

    return 0;
}

/* May the caller do this to Xen? */
int ssc_check_host(uint16_t class, uint32_t perms)
{
    uint32_t rights = 0;

    if ( class == SECCLASS_VERSION )
        return 0;

    if ( class >= ARRAY_SIZE(drive_host) )
        return -EPERM;

    switch ( ssc_role(current->domain) )
    {
    case XEN_SSC_ROLE_BOOT:
        rights = drive_host[class] | list_domains[class] |
                 describe_host[class] | size_guests[class];
        break;

    case XEN_SSC_ROLE_SDOM0:
        rights = drive_host[class] | list_domains[class];
        break;

    case XEN_SSC_ROLE_DOMB:
        rights = size_guests[class];
        break;

    case XEN_SSC_ROLE_SD:
        rights = list_domains[class];
        break;
    }

    return (perms & ~rights) ? -EPERM : 0;
}

/* May the caller give @owner an event channel to @peer? */
int ssc_check_channel(const struct domain *owner, const struct domain *peer)
{
    const struct domain *currd = current->domain;

    if ( owner->ssc.ring.opener == current && peer == currd )
        return ssc_check(currd, owner, SECCLASS_SSC, SSC__MONITOR);

    /* A builder opens channels in a new domain, but only to itself. */
    if ( owner != currd )
        return peer == currd ? ssc_check(currd, owner, SECCLASS_EVENT,
                                         EVENT__CREATE)
                             : -EPERM;

    return ssc_check(owner, peer, SECCLASS_EVENT, EVENT__BIND);
}

/* Domain 0 can look at the policy.  Nobody can load, relax or relabel it. */
int ssc_check_flask_op(uint32_t cmd)
{
    return is_hardware_domain(current->domain) &&
           (cmd == FLASK_GETENFORCE || cmd == FLASK_SID_TO_CONTEXT) ? 0 : -EPERM;
}

/* Xen creates the boot stage, that creates domB, and domB all the rest. */
int ssc_domain_create(struct domain *d, uint32_t ssidref)
{
    const struct domain *currd = current->domain;

    BUILD_BUG_ON(XEN_SSC_SSIDREF_BUILDING != SECINITSID_DOMU);

    if ( ssidref == SECINITSID_DOM0 && is_idle_domain(currd) )
        d->ssc.role = XEN_SSC_ROLE_BOOT;
    else if ( ssidref == XEN_SSC_SSIDREF_BUILDING && is_builder(currd) )
        d->ssc.role = XEN_SSC_ROLE_BUILDING;
    else
        return -EPERM;

    return 0;
}

/*
 * The operator reads Xen's console, and many error paths print the current
 * guest's registers, stack or instructions.  Muting them all is safer than
 * finding each.
 */
bool ssc_console_muted(void)
{
    unsigned int role;

    if ( !ssc_latched || in_irq() )
        return false;

    role = ssc_role(current->domain);

    return role == XEN_SSC_ROLE_DOMB || ssc_is_tenant_role(role);
}
