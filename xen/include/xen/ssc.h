/* SPDX-License-Identifier: GPL-2.0-only */
/* What the rest of Xen calls in SSC. */
#ifndef XEN__SSC_H
#define XEN__SSC_H

#include <xen/mm-frame.h>
#include <xen/spinlock.h>
#include <xen/types.h>
#include <public/xen.h>
#include <public/ssc.h>

struct cpu_user_regs;
struct domain;
struct npfec;
struct page_info;
struct ssc_device;
struct ssc_posts;
struct vcpu;
struct xen_domctl_monitor_op;
struct xen_domctl_vm_event_op;
struct xen_memory_reservation;
struct xenpf_enter_acpi_sleep;

struct ssc_holding {
    struct domain *holder;      /* NULL if the entry is free. */
    uint16_t rights;
    uint16_t pauses;
};

struct ssc_ring {
    spinlock_t lock;
    void *page;
    const struct domain *monitor;
    const struct vcpu *opener;  /* While it may make the ring's event channel. */
    bool open;
};

/* Kept in the domain itself, so that a reused domid inherits nothing. */
struct ssc_domain {
    uint16_t role;              /* XEN_SSC_ROLE_*, or 0 for Xen's own domains. */
    uint16_t operator_paused;   /* Under the domctl lock. */
    unsigned int audited_pages; /* How far a preempted seal has got. */
    uint8_t tenant[32];         /* Set once, before a tenant's role is. */
    /* Of a UdomU. */
    struct ssc_holding holdings[XEN_SSC_MAX_HOLDERS];
    struct ssc_ring ring;
    struct ssc_device *device;  /* From its first grant on. */
    struct ssc_posts *posts;    /* From its first trap on. */
    uint16_t traps;             /* Of all its posts.  Changes only while paused. */
    uint16_t vacancies;
    bool resetting;             /* Its frames' access.  That holds one pause. */
    unsigned long next_to_reset;
    unsigned long code_writes;  /* Under the p2m lock. */
    /* Of an SD: how far a preempted revocation has got. */
    unsigned long next_to_sweep;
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

/* code.c */
#define ssc_traps_code(d) ((d)->ssc.traps & XEN_SSC_TRAP_execute)
bool ssc_code_fault(unsigned long gfn, struct npfec fault);
void ssc_will_write(struct domain *d, unsigned long gfn);

/* grant.c */
int ssc_domain_kill(struct domain *d);

/* map.c */
struct page_info *ssc_get_foreign(const struct domain *holder, struct domain *d,
                                  unsigned long gfn);
int ssc_unmap_foreign(struct domain *holder, unsigned long gfn);
bool ssc_foreign_is_writable(mfn_t mfn);

/* monitor.c */
int ssc_check_param(const struct domain *d, unsigned int index);
bool ssc_is_ring_extent(const struct domain *d,
                        const struct xen_memory_reservation *request);
int ssc_get_ring(struct domain *d, struct page_info **page);
int ssc_take_replies(struct domain *d);
uint32_t ssc_reply_flags(const struct domain *d);
int ssc_vm_event_domctl(struct domain *d, struct xen_domctl_vm_event_op *request);
int ssc_monitor_domctl(struct domain *d, struct xen_domctl_monitor_op *request);
void ssc_domain_free(struct domain *d);

/* ops.c */
long ssc_xsm_op(XEN_GUEST_HANDLE_PARAM(void) arg);

/* pause.c */
int ssc_pause(struct domain *d);
int ssc_unpause(struct domain *d);

/* platform.c */
int ssc_restrict_hwdom(struct domain *d);
bool ssc_is_hwdom_mmio(paddr_t start, unsigned int size);

/* scrub.c */
void ssc_scrub_vcpu(struct vcpu *v);
void ssc_scrub_host(void);

/* sleep.c */
bool ssc_is_sleep_port(unsigned int port);
bool ssc_is_power_off(const struct xenpf_enter_acpi_sleep *request);

/* syscall.c */
#define ssc_traps_syscalls(d) ((d)->ssc.traps & XEN_SSC_TRAP_syscall)
bool ssc_emulate_syscall(struct cpu_user_regs *regs);

/* page_alloc.c */
bool heap_is_scrubbed(void);

#endif /* XEN__SSC_H */
