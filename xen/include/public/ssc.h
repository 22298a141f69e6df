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
#define XEN_SSC_ROLE_SD       8
/* Mutually trusted SDs.  Their tenant has no hold on them. */
#define XEN_SSC_ROLE_MTSD_NET 9  /* Serves vifs, and holds no rights. */
#define XEN_SSC_ROLE_MTSD_MON 10 /* Holds rights, and reaches only domB. */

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
#define XEN_SSC_STATUS_holder_paused   (1U << 2)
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
    uint16_t mutual_traps;  /* Of a vacant XEN_SSC_POST_mutual on a UdomU. */
    uint16_t pad[2];
    uint8_t tenant[32];     /* Zero for domB. */
};

/*
 * Make @domid, which is domB, the control domain, and the caller Sdom0.  It
 * cannot be undone.  Fails with -ENODEV if the platform cannot keep tenants
 * from Sdom0, with the reason on Xen's console.
 */
#define XEN_SSC_latch 0x53534304

/* What an SD can be allowed to do to a UdomU of its own tenant. */
#define XEN_SSC_RIGHT_kern_mem (1U << 0) /* Copy or map any frame, read-only. */
#define XEN_SSC_RIGHT_user_mem (1U << 1) /* Copy by user virtual address. */
#define XEN_SSC_RIGHT_vcpu     (1U << 2) /* Read registers. */
#define XEN_SSC_RIGHT_monitor  (1U << 3) /* Pause, trap, take vm_events. */
#define XEN_SSC_RIGHT_write    (1U << 4) /* Alter what it can copy or monitor. */
#define XEN_SSC_RIGHT_device   (1U << 5) /* Serve XEN_SSC_DEVICE_BASE. */
/* domB checkpoints the VM for its holder.  Xen only keeps the record. */
#define XEN_SSC_RIGHT_checkpoint (1U << 6)
#define XEN_SSC_RIGHT_all      0x7fU

/*
 * Add to, or take from, the rights of @holder over @domid.  Once a revoke has
 * returned, no mapping, pause, trap or ring that needed those rights is left.
 * Rights end with either domain.  A grant fails with -ENOSPC beyond
 * XEN_SSC_MAX_HOLDERS, and with -EBUSY if another has XEN_SSC_RIGHT_device.
 * Only domB can name an MTSD.
 */
#define XEN_SSC_grant  0x53534305
#define XEN_SSC_revoke 0x53534306
struct xen_ssc_grant {
    uint16_t holder;
    uint16_t rights;
};

/* List who holds rights over @domid.  An SD is told only of itself. */
#define XEN_SSC_holders 0x53534307
#define XEN_SSC_MAX_HOLDERS 14
struct xen_ssc_holders {
    /* OUT.  An entry with no rights is unused. */
    struct xen_ssc_grant grant[XEN_SSC_MAX_HOLDERS];
};

/*
 * Copy between the memory of @domid and the caller's.  The fields are advanced
 * as the copy proceeds.  It stops with -ENXIO at an address that holds no RAM,
 * and then no address below @next holds any either.
 *
 * With XEN_SSC_COPY_user, @address is virtual, and is looked up as a 64-bit
 * process on @vcpu would do it now.
 */
#define XEN_SSC_copy 0x53534308
struct xen_ssc_copy {
    uint64_t address;
    uint64_t length;
    uint64_t buffer;        /* A virtual address of the caller's. */
    uint64_t next;          /* OUT */
    uint32_t vcpu;
    uint32_t flags;
#define XEN_SSC_COPY_write (1U << 0)
#define XEN_SSC_COPY_user  (1U << 1)
#define XEN_SSC_COPY_probe (1U << 2) /* Only find where the RAM ends. */
};

/*
 * Traps stop a vCPU of a UdomU until each monitor that set them has let it go.
 * A monitor is a holder of XEN_SSC_RIGHT_monitor, and its traps are its post.
 *
 * Revocation ends a post.  The monitor's death leaves it vacant, unless it is
 * XEN_SSC_POST_optional.  A domain with a vacant post is paused.  The next new
 * post that has the same traps fills it, and gets the events that waited.
 */
#define XEN_SSC_TRAP_syscall (1U << 0)  /* After SYSCALL, before the kernel runs. */
/*
 * Before a frame executes: for the first time since the post was taken up, and
 * again after any write.  The frame is read-only from the event on.  If it is
 * written to before the release, the event comes again.
 */
#define XEN_SSC_TRAP_execute (1U << 1)
/*
 * Before a vCPU first writes to such a frame, or just after if the instruction
 * is in that frame.  Only together with XEN_SSC_TRAP_execute.
 */
#define XEN_SSC_TRAP_write   (1U << 2)
#define XEN_SSC_TRAP_all     0x7U

struct xen_ssc_post {
    uint16_t traps;
    uint16_t flags;
#define XEN_SSC_POST_optional (1U << 0)
#define XEN_SSC_POST_vacant   (1U << 1) /* OUT */
#define XEN_SSC_POST_mutual   (1U << 2) /* An MTSD's.  Only another fills it. */
};

/*
 * Set the post of @monitor over @domid, or with no traps end it.  A monitor
 * names itself as DOMID_SELF.  One that may grant rights can name any SD, or
 * DOMID_INVALID to add a vacant post or, with no traps, end all those.  Mutual
 * ones are ended apart, by that flag, and only by domB.
 * Fails with -ENOSPC beyond XEN_SSC_MAX_HOLDERS posts.
 */
#define XEN_SSC_trap 0x53534309
struct xen_ssc_trap {
    uint16_t monitor;
    struct xen_ssc_post post;
};

/* List the posts over @domid, to one that may grant rights. */
#define XEN_SSC_posts 0x5353430a
struct xen_ssc_posts {
    /* OUT.  An entry with no traps is unused. */
    struct xen_ssc_post post[XEN_SSC_MAX_HOLDERS];
};

/*
 * Let vCPU @release of @domid go, and fetch the event of the next that waits
 * for the caller.  An event can be fetched until it is released.  The monitor
 * gets VIRQ_MEM_EVENT for each new one.
 */
#define XEN_SSC_event 0x5353430b
#define XEN_SSC_NO_VCPU 0xffffffffU
struct xen_ssc_fetch {
    uint64_t buffer;        /* The caller's address for a struct xen_ssc_event. */
    uint32_t release;
    uint32_t pad;
};

struct xen_ssc_event {
    uint16_t trap;          /* Zero if none waits. */
    uint16_t flags;
#define XEN_SSC_EVENT_compat (1U << 0)  /* Not from 64-bit code. */
#define XEN_SSC_EVENT_user   (1U << 1)  /* From ring 3. */
    uint32_t vcpu;
    /* As they were before the instruction. */
    uint64_t rip, rsp, cr3, shadow_gs;
    /*
     * For a system call: rax, rdi, rsi, rdx, r10, r8 and r9.
     * Otherwise: the frame's number, and the base of GS.
     */
    uint64_t data[11];
};

/*
 * From the first grant of XEN_SSC_RIGHT_device on, a UdomU has these bytes at
 * this guest-physical address.  A vCPU that writes to the registers, which come
 * first, then waits for a release, and the holder gets VIRQ_MEM_EVENT.  With no
 * holder the bytes are all ones, and writes are dropped.
 */
#define XEN_SSC_DEVICE_BASE      0xfed40000U
#define XEN_SSC_DEVICE_REGISTERS 0x1000U
#define XEN_SSC_DEVICE_SIZE      0x2000U

/* Copy between those bytes of @domid and the holder's memory. */
#define XEN_SSC_device 0x5353430c
struct xen_ssc_device {
    uint64_t buffer;        /* A virtual address of the caller's. */
    uint32_t offset;
    uint32_t length;
    uint32_t flags;
#define XEN_SSC_DEVICE_write   (1U << 0)
#define XEN_SSC_DEVICE_release (1U << 1) /* Then let every vCPU go. */
    uint32_t waiting;       /* OUT: whether any waited before the copy. */
};

/*
 * For domB, on a UdomU that has suspended itself or whose writes are logged:
 * survey 64 frames, and copy those that are its own RAM and not all zero.
 * Bit n of a mask is frame @first + n.
 */
#define XEN_SSC_gather 0x5353430d
#define XEN_SSC_GATHER_FRAMES 64
struct xen_ssc_gather {
    uint64_t buffer;        /* The caller's.  The pages are packed, in order. */
    uint64_t first;
    uint64_t skip;          /* These are only surveyed. */
    /* OUT */
    uint64_t ram;
    uint64_t copied;
    uint64_t next;          /* No later frame below this one is RAM. */
};

/* For domB: let a UdomU run on, and tell it that its suspension was cancelled. */
#define XEN_SSC_resume 0x5353430e

/*
 * HVM_PARAM_MONITOR_RING_PFN of every UdomU.  It is not in the guest's memory:
 * a monitor that maps it gets a page of Xen's, which the guest cannot reach.
 */
#define XEN_SSC_RING_GFN 0xffffffffffULL

struct xen_ssc_op {
    uint32_t cmd;
    uint16_t domid;
    uint16_t pad;
    union {
        struct xen_ssc_status status;
        struct xen_ssc_load load;
        struct xen_ssc_seal seal;
        struct xen_ssc_grant grant;
        struct xen_ssc_holders holders;
        struct xen_ssc_copy copy;
        struct xen_ssc_trap trap;
        struct xen_ssc_posts posts;
        struct xen_ssc_fetch fetch;
        struct xen_ssc_device device;
        struct xen_ssc_gather gather;
        uint8_t size[56];
    } u;
};

#endif /* __XEN_PUBLIC_SSC_H__ */
