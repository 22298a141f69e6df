/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef XSM__FLASK__SSC__PRIVATE_H
#define XSM__FLASK__SSC__PRIVATE_H

#include <xen/sched.h>
#include <xen/ssc.h>

#include <avc.h>

/* From its seal on.  It holds a reference, and nobody may destroy it. */
extern struct domain *ssc_domb;

static inline unsigned int ssc_role(const struct domain *d)
{
    return ACCESS_ONCE(d->ssc.role);
}

static inline bool ssc_is_tenant_role(unsigned int role)
{
    return role == XEN_SSC_ROLE_UDOM0 || role == XEN_SSC_ROLE_UDOMU;
}

/* label.c */
int ssc_authorise(const struct domain *t, uint32_t perm);
void ssc_set_role(struct domain *d, unsigned int role);

/* platform.c */
extern const char *ssc_platform_defect;

/* seal.c */
int ssc_load(struct domain *d, struct xen_ssc_load *load);
int ssc_seal(struct domain *d, const struct xen_ssc_seal *seal);

/* sleep.c */
int ssc_withhold_sleep(struct domain *d);

#endif /* XSM__FLASK__SSC__PRIVATE_H */
