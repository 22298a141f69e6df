/* SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0 */
/*
 * The SSC operations, made as HYPERVISOR_xsm_op(struct xen_ssc_op *).
 *
 * The layout is stable: an operation may be added, but none may change.
 * Padding must be zero.
 */
#ifndef __XEN_PUBLIC_SSC_H__
#define __XEN_PUBLIC_SSC_H__

/* Every domain is created with this ssidref, and relabelled by its seal. */
#define XEN_SSC_SSIDREF_BUILDING 12

#define XEN_SSC_ROLE_BOOT     1 /* Domain 0 before the latch. */
#define XEN_SSC_ROLE_SDOM0    2 /* Domain 0 after it. */
#define XEN_SSC_ROLE_BUILDING 3 /* Open to its builder.  Cannot run. */
#define XEN_SSC_ROLE_SEALING  4 /* Closed, but not yet audited.  Cannot run. */
#define XEN_SSC_ROLE_DOMB     5
#define XEN_SSC_ROLE_UDOM0    6
#define XEN_SSC_ROLE_UDOMU    7

/* Describe @domid, which may be DOMID_SELF. */
#define XEN_SSC_status 0x53534301
struct xen_ssc_status {
    /* OUT */
    uint16_t domid;
    uint16_t domb;          /* DOMID_INVALID until it has been sealed. */
    uint16_t role;
    uint16_t flags;
#define XEN_SSC_STATUS_latched         (1U << 0)
#define XEN_SSC_STATUS_operator_paused (1U << 1)
};

/*
 * Copy the caller's bytes into the guest-physical memory of @domid, which is
 * still being built.  The fields are advanced as the copy proceeds.
 */
#define XEN_SSC_load 0x53534302
struct xen_ssc_load {
    uint64_t address;
    uint64_t length;
    uint64_t buffer;        /* A virtual address of the caller's. */
};

/*
 * Take @domid away from its builder for good, and let it be unpaused.  The
 * boot stage seals domB, and domB seals every other domain.  After -EBUSY
 * (something still refers to its memory) it can only be destroyed.
 */
#define XEN_SSC_seal 0x53534303
struct xen_ssc_seal {
    uint16_t role;
    uint16_t pad[3];
    uint8_t tenant[32];     /* Zero for domB. */
};

/*
 * Make @domid, which is domB, the control domain, and the caller Sdom0.  It
 * cannot be undone.  Fails with -ENODEV if the platform cannot keep tenants
 * from Sdom0, with the reason on Xen's console.
 */
#define XEN_SSC_latch 0x53534304

struct xen_ssc_op {
    uint32_t cmd;
    uint16_t domid;
    uint16_t pad;
    union {
        struct xen_ssc_status status;
        struct xen_ssc_load load;
        struct xen_ssc_seal seal;
        uint8_t size[56];
    } u;
};

#endif /* __XEN_PUBLIC_SSC_H__ */
