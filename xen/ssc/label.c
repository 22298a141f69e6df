/* SPDX-License-Identifier: GPL-2.0-only */
/* Keeps each domain's FLASK label in step with its role. */
#include <xen/init.h>

#include "private.h"

#include <objsec.h>
#include <security.h>

static struct domain_security_struct __ro_after_init
labels[XEN_SSC_ROLE_MTSD_MON + 1];

/* Looked up now, so that neither a seal nor the latch can fail half way. */
static int __init cf_check find_labels(void)
{
    static const char *const types[ARRAY_SIZE(labels)] __initconstrel = {
        [XEN_SSC_ROLE_SDOM0] = "sdom0_t",
        [XEN_SSC_ROLE_DOMB]  = "domb_t",
        [XEN_SSC_ROLE_UDOM0] = "udom0_t",
        [XEN_SSC_ROLE_UDOMU] = "udomu_t",
        [XEN_SSC_ROLE_SD]    = "sd_t",
        [XEN_SSC_ROLE_MTSD_NET] = "mtsd_net_t",
        [XEN_SSC_ROLE_MTSD_MON] = "mtsd_mon_t",
    };
    unsigned int role;

    if ( !flask_enforcing )
        panic("SSC: FLASK must be enforcing\n");

    for ( role = 0; role < ARRAY_SIZE(labels); role++ )
    {
        struct domain_security_struct *label = &labels[role];
        char context[40];

        if ( !types[role] )
            continue;

        snprintf(context, sizeof(context), "system_u:system_r:%s", types[role]);
        if ( security_context_to_sid(context, strlen(context), &label->sid) ||
             security_transition_sid(label->sid, label->sid, SECCLASS_DOMAIN,
                                     &label->self_sid) ||
             label->self_sid == label->sid )
            panic("SSC: the FLASK policy lacks %s\n", context);
    }

    return 0;
}
__initcall(find_labels);

void ssc_set_role(struct domain *d, unsigned int role)
{
    struct domain_security_struct *label = d->ssid;

    label->sid = labels[role].sid;
    label->self_sid = labels[role].self_sid;
    smp_wmb();
    ACCESS_ONCE(d->ssc.role) = role;
}

/* Asks both layers whether the caller may make an SSC operation on @t. */
int ssc_authorise(const struct domain *t, uint32_t perm)
{
    const struct domain *s = current->domain;
    const struct domain_security_struct *from = s->ssid, *to = t->ssid;

    return ssc_check(s, t, SECCLASS_SSC, perm) ?:
           avc_has_perm(from->sid, s == t ? from->self_sid : to->sid,
                        SECCLASS_SSC, perm, NULL);
}
