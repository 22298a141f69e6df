/* SPDX-License-Identifier: GPL-2.0-only */
/* What the rest of Xen calls in SSC. */
#ifndef XEN__SSC_H
#define XEN__SSC_H

#include <xen/types.h>
#include <public/xen.h>
#include <public/ssc.h>

struct domain;
struct xenpf_enter_acpi_sleep;

/* Kept in the domain itself, so that a reused domid inherits nothing. */
struct ssc_domain {
    uint16_t role;              /* XEN_SSC_ROLE_*, or 0 for Xen's own domains. */
    bool operator_paused;       /* Under the domctl lock. */
    unsigned int audited_pages; /* How far a preempted seal has got. */
    uint8_t tenant[32];         /* Set once, before a tenant's role is. */
};

extern bool ssc_latched;

/* access.c.  Each returns 0 or -EPERM. */
int ssc_check(const struct domain *s, const struct domain *t, uint16_t class,
              uint32_t perms);
int ssc_check_host(uint16_t class, uint32_t perms);
int ssc_check_channel(const struct domain *owner, const struct domain *peer);
int ssc_check_flask_op(uint32_t cmd);
int ssc_domain_create(struct domain *d, uint32_t ssidref);
bool ssc_console_muted(void);

/* ops.c */
long ssc_xsm_op(XEN_GUEST_HANDLE_PARAM(void) arg);
int ssc_pause(struct domain *d);
int ssc_unpause(struct domain *d);

/* platform.c */
int ssc_restrict_hwdom(struct domain *d);
bool ssc_is_hwdom_mmio(paddr_t start, unsigned int size);

/* sleep.c */
bool ssc_is_sleep_port(unsigned int port);
bool ssc_is_power_off(const struct xenpf_enter_acpi_sleep *request);

/* page_alloc.c */
bool heap_is_scrubbed(void);

#endif /* XEN__SSC_H */
