/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The calls that take Xen's structures. They are filled in here, so that the
 * compiler checks them against Xen's headers. All return -1 and set errno on
 * failure.
 */
#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

/* First, since it selects the toolstack's view of the other headers. */
#include <xenctrl.h>
#include <xenguest.h>

#include <libxenvchan.h>
#include <xencall.h>
#include <xen/hvm/save.h>
#include <xen/io/xs_wire.h>

#include "ssc.h"

/* Hypercall arguments must be in memory that the kernel will not move. */
static int ssc_op(xc_interface *xch, struct xen_ssc_op *op)
{
    xencall_handle *call = xc_interface_xcall_handle(xch);
    struct xen_ssc_op *pinned = xencall_alloc_buffer_pages(call, 1);
    int rc, error;

    if ( !pinned )
        return -1;

    *pinned = *op;
    rc = xencall1(call, __HYPERVISOR_xsm_op, (uintptr_t)pinned);
    error = errno;
    *op = *pinned;
    xencall_free_buffer_pages(call, pinned, 1);
    errno = error;

    return rc;
}

int shim_status(xc_interface *xch, uint16_t domid, uint16_t out[5])
{
    struct xen_ssc_op op = { .cmd = XEN_SSC_status, .domid = domid };
    int rc = ssc_op(xch, &op);

    out[0] = op.u.status.domid;
    out[1] = op.u.status.domb;
    out[2] = !!(op.u.status.flags & XEN_SSC_STATUS_latched);
    out[3] = !!(op.u.status.flags & XEN_SSC_STATUS_operator_paused);
    out[4] = !!(op.u.status.flags & XEN_SSC_STATUS_holder_paused);

    return rc;
}

int shim_latch(xc_interface *xch, uint16_t domb)
{
    struct xen_ssc_op op = { .cmd = XEN_SSC_latch, .domid = domb };

    return ssc_op(xch, &op);
}

int shim_seal(xc_interface *xch, uint16_t domid, uint16_t role,
              uint16_t mutual_traps, const uint8_t tenant[32])
{
    struct xen_ssc_op op = { .cmd = XEN_SSC_seal, .domid = domid };

    op.u.seal.role = role;
    op.u.seal.mutual_traps = mutual_traps;
    memcpy(op.u.seal.tenant, tenant, sizeof(op.u.seal.tenant));

    return ssc_op(xch, &op);
}

/* @pinned is a hypercall buffer, which the caller reuses: mapping one is slow. */
int shim_load(xc_interface *xch, uint16_t domid, uint64_t address,
              const void *pinned, size_t length)
{
    struct xen_ssc_op op = { .cmd = XEN_SSC_load, .domid = domid };

    op.u.load.address = address;
    op.u.load.length = length;
    op.u.load.buffer = (uintptr_t)pinned;

    return ssc_op(xch, &op);
}

int shim_delegate(xc_interface *xch, uint16_t vm, uint16_t holder,
                  uint16_t rights, bool add)
{
    struct xen_ssc_op op = {
        .cmd = add ? XEN_SSC_grant : XEN_SSC_revoke, .domid = vm,
        .u.grant = { holder, rights },
    };

    return ssc_op(xch, &op);
}

int shim_holders(xc_interface *xch, uint16_t vm, void *out, size_t size)
{
    struct xen_ssc_op op = { .cmd = XEN_SSC_holders, .domid = vm };
    int rc = ssc_op(xch, &op);

    assert(size == sizeof(op.u.holders));
    memcpy(out, &op.u.holders, size);

    return rc;
}

int shim_read(xc_interface *xch, uint16_t vm, uint64_t address, void *pinned,
              size_t length)
{
    struct xen_ssc_op op = {
        .cmd = XEN_SSC_copy, .domid = vm,
        .u.copy = { address, length, (uintptr_t)pinned },
    };

    return ssc_op(xch, &op);
}

int shim_read_user(xc_interface *xch, uint16_t vm, uint32_t vcpu,
                   uint64_t address, void *pinned, size_t length)
{
    struct xen_ssc_op op = {
        .cmd = XEN_SSC_copy, .domid = vm,
        .u.copy = { address, length, (uintptr_t)pinned, .vcpu = vcpu,
                    .flags = XEN_SSC_COPY_user },
    };

    return ssc_op(xch, &op);
}

int shim_trap(xc_interface *xch, uint16_t vm, uint16_t monitor, uint16_t traps,
              uint16_t flags)
{
    struct xen_ssc_op op = {
        .cmd = XEN_SSC_trap, .domid = vm, .u.trap = { monitor, { traps, flags } },
    };

    return ssc_op(xch, &op);
}

int shim_posts(xc_interface *xch, uint16_t vm, void *out, size_t size)
{
    struct xen_ssc_op op = { .cmd = XEN_SSC_posts, .domid = vm };
    int rc = ssc_op(xch, &op);

    assert(size == sizeof(op.u.posts));
    memcpy(out, &op.u.posts, size);

    return rc;
}

int shim_event(xc_interface *xch, uint16_t vm, uint32_t release, void *pinned,
               size_t size)
{
    struct xen_ssc_op op = {
        .cmd = XEN_SSC_event, .domid = vm, .u.fetch = { (uintptr_t)pinned, release },
    };

    assert(size == sizeof(struct xen_ssc_event));

    return ssc_op(xch, &op);
}

/* Returns whether a vCPU waits. */
int shim_device(xc_interface *xch, uint16_t vm, uint32_t flags, uint32_t offset,
                void *pinned, uint32_t length)
{
    struct xen_ssc_op op = {
        .cmd = XEN_SSC_device, .domid = vm,
        .u.device = { (uintptr_t)pinned, offset, length, flags },
    };

    return ssc_op(xch, &op) ?: !!op.u.device.waiting;
}

int shim_gather(xc_interface *xch, uint16_t vm, uint64_t first, uint64_t skip,
                void *pinned, size_t size, uint64_t out[3])
{
    struct xen_ssc_op op = {
        .cmd = XEN_SSC_gather, .domid = vm,
        .u.gather = { (uintptr_t)pinned, first, skip },
    };
    int rc;

    assert(size == XEN_SSC_GATHER_FRAMES * XC_PAGE_SIZE);
    rc = ssc_op(xch, &op);
    out[0] = op.u.gather.ram;
    out[1] = op.u.gather.copied;
    out[2] = op.u.gather.next;

    return rc;
}

/* @op is a DirtyLog. */
int shim_log_dirty(xc_interface *xch, uint16_t vm, unsigned int op,
                   uint64_t *dirty, size_t words)
{
    size_t size = words * sizeof(*dirty), pages = size / XC_PAGE_SIZE + 1;
    DECLARE_HYPERCALL_BUFFER(uint64_t, bitmap);
    long long done;

    if ( op < 2 )
        return xc_shadow_control(xch, vm,
                                 op ? XEN_DOMCTL_SHADOW_OP_ENABLE_LOGDIRTY
                                    : XEN_DOMCTL_SHADOW_OP_OFF, NULL, 0);

    bitmap = xc_hypercall_buffer_alloc_pages(xch, bitmap, pages);
    if ( !bitmap )
        return -1;

    done = xc_logdirty_control(xch, vm, XEN_DOMCTL_SHADOW_OP_CLEAN,
                               HYPERCALL_BUFFER(bitmap), 8 * size,
                               op == 3 ? XEN_DOMCTL_SHADOW_LOGDIRTY_FINAL : 0,
                               NULL);
    memcpy(dirty, bitmap, size);
    xc_hypercall_buffer_free_pages(xch, bitmap, pages);

    return done == (long long)(8 * size) ? 0 : -1;
}

int shim_resume(xc_interface *xch, uint16_t vm)
{
    struct xen_ssc_op op = { .cmd = XEN_SSC_resume, .domid = vm };

    return ssc_op(xch, &op);
}

/* The first address from @from on that holds no RAM, and the next that may. */
int shim_find_hole(xc_interface *xch, uint16_t vm, uint64_t from,
                   uint64_t out[2])
{
    struct xen_ssc_op op = {
        .cmd = XEN_SSC_copy, .domid = vm,
        .u.copy = { from, ~from, .next = ~0ULL, .flags = XEN_SSC_COPY_probe },
    };
    int rc = ssc_op(xch, &op);

    out[0] = op.u.copy.address;
    out[1] = op.u.copy.next;

    return rc && errno != ENXIO ? -1 : 0;
}

static void list_registers(const HVM_SAVE_TYPE(CPU) *c, void *out, size_t size)
{
    const uint64_t list[] = {
        c->rax, c->rbx, c->rcx, c->rdx, c->rbp, c->rsi, c->rdi, c->rsp,
        c->r8, c->r9, c->r10, c->r11, c->r12, c->r13, c->r14, c->r15,
        c->rip, c->rflags,
        c->cs_sel, c->ds_sel, c->es_sel, c->fs_sel, c->gs_sel, c->ss_sel,
        c->fs_base, c->gs_base, c->cr3,
    };

    assert(size == sizeof(list));
    memcpy(out, list, size);
}

int shim_registers(xc_interface *xch, uint16_t vm, uint16_t vcpu, void *out,
                   size_t size)
{
    HVM_SAVE_TYPE(CPU) cpu;

    if ( xc_domain_hvm_getcontext_partial(xch, vm, HVM_SAVE_CODE(CPU), vcpu,
                                          &cpu, sizeof(cpu)) )
        return -1;

    list_registers(&cpu, out, size);

    return 0;
}

int shim_console_write(xc_interface *xch, const char *text, size_t length)
{
    xencall_handle *call = xc_interface_xcall_handle(xch);
    void *pinned = xencall_alloc_buffer(call, length);
    int rc;

    if ( !pinned )
        return -1;

    memcpy(pinned, text, length);
    rc = xencall3(call, __HYPERVISOR_console_io, CONSOLEIO_write, length,
                  (uintptr_t)pinned);
    xencall_free_buffer(call, pinned);

    return rc;
}

/* A PVH domain: hardware paging, a local APIC and no other emulated device. */
int shim_create(xc_interface *xch, uint32_t domid, uint32_t vcpus,
                uint32_t grant_frames, uint32_t maptrack_frames,
                uint32_t event_channels)
{
    struct xen_domctl_createdomain config = {
        .ssidref = XEN_SSC_SSIDREF_BUILDING,
        .flags = XEN_DOMCTL_CDF_hvm | XEN_DOMCTL_CDF_hap,
        .max_vcpus = vcpus,
        .max_evtchn_port = event_channels - 1,
        .max_grant_frames = grant_frames,
        .max_maptrack_frames = maptrack_frames,
        .grant_opts = XEN_DOMCTL_GRANT_version(1),
        .arch.emulation_flags = XEN_X86_EMU_LAPIC,
    };

    return xc_domain_create(xch, &domid, &config) ? -1 : (int)domid;
}

/* With no @words, it gets Xen's default features. */
int shim_set_cpuid(xc_interface *xch, uint16_t domid, const uint32_t *features,
                   unsigned int words)
{
    int rc = xc_cpuid_apply_policy(xch, domid, false, words ? features : NULL,
                                   words, true, false, false, NULL, NULL);

    if ( rc < -1 )
        errno = -rc;

    return rc ? -1 : 0;
}

/* Returns how many words it wrote. */
int shim_default_features(xc_interface *xch, uint32_t *features, uint32_t words)
{
    return xc_get_cpu_featureset(xch, XEN_SYSCTL_cpu_featureset_hvm, &words,
                                 features) ? -1 : (int)words;
}

/* NULL if Xen has none. */
const char *shim_feature_name(size_t bit)
{
    static const char *const names[] = {
#define XEN_CPUFEATURE(name, value) [value] = #name,
#include <xen/arch-x86/cpufeatureset.h>
    };

    return bit < sizeof(names) / sizeof(*names) ? names[bit] : NULL;
}

int shim_domain_info(xc_interface *xch, uint16_t domid, uint64_t out[4])
{
    xc_domaininfo_t info;

    if ( xc_domain_getinfo_single(xch, domid, &info) )
        return -1;

    out[0] = !!(info.flags & XEN_DOMINF_paused);
    out[1] = !!(info.flags & XEN_DOMINF_shutdown);
    out[2] = dominfo_shutdown_reason(&info);
    out[3] = info.cpu_time;

    return 0;
}

int shim_host_info(xc_interface *xch, uint64_t out[3])
{
    xc_physinfo_t info = { 0 };

    if ( xc_physinfo(xch, &info) )
        return -1;

    out[0] = info.nr_cpus;
    out[1] = info.total_pages;
    out[2] = info.free_pages > info.outstanding_pages
             ? info.free_pages - info.outstanding_pages : 0;

    return 0;
}

/* Copies a record into a context, and returns the place for the next. */
static uint8_t *append(uint8_t *at, uint16_t type, uint16_t vcpu,
                       const void *record, uint32_t length)
{
    struct hvm_save_descriptor descriptor = { type, vcpu, length };

    memcpy(at, &descriptor, sizeof(descriptor));
    memcpy(at + sizeof(descriptor), record, length);

    return at + sizeof(descriptor) + length;
}

/*
 * Sets the state that the PVH boot protocol promises: vCPU 0 in flat 32-bit
 * protected mode. There is no firmware, so also make all memory write-back.
 */
int shim_set_entry(xc_interface *xch, uint16_t domid, uint32_t entry,
                   uint32_t start_info)
{
    const HVM_SAVE_TYPE(CPU) cpu = {
        .rip = entry, .rbx = start_info, .rflags = 0x2, .cr0 = 0x11,
        .dr6 = 0xffff0ff0, .dr7 = 0x400,
        .cs_limit = ~0U, .cs_arbytes = 0xc9b,
        .ds_limit = ~0U, .ds_arbytes = 0xc93,
        .es_limit = ~0U, .es_arbytes = 0xc93,
        .ss_limit = ~0U, .ss_arbytes = 0xc93,
        .tr_limit = 0x67, .tr_arbytes = 0x8b,
    };
    int size = xc_domain_hvm_getcontext(xch, domid, NULL, 0), rc = -1;
    uint8_t *old = size > 0 ? malloc(size) : NULL;
    uint8_t *new = old ? malloc(size + 2 * sizeof(cpu)) : NULL;
    uint8_t *from = old, *to = new;
    struct hvm_save_descriptor record;

    if ( !new || xc_domain_hvm_getcontext(xch, domid, old, size) <= 0 )
        goto out;

    do {
        memcpy(&record, from, sizeof(record));
        from += sizeof(record);

        if ( record.typecode == HVM_SAVE_CODE(MTRR) )
        {
            HVM_SAVE_TYPE(MTRR) mtrr;

            memcpy(&mtrr, from, sizeof(mtrr));
            mtrr.msr_mtrr_def_type = 0x806; /* Enabled, write-back. */
            to = append(to, record.typecode, record.instance, &mtrr,
                        sizeof(mtrr));
        }
        else if ( record.typecode == HVM_SAVE_CODE(HEADER) )
            to = append(to, record.typecode, 0, from, record.length);

        from += record.length;
    } while ( record.typecode != HVM_SAVE_CODE(END) );

    to = append(to, HVM_SAVE_CODE(CPU), 0, &cpu, sizeof(cpu));
    to = append(to, HVM_SAVE_CODE(END), 0, "", 0);
    rc = xc_domain_hvm_setcontext(xch, domid, new, to - new);

 out:
    free(old);
    free(new);

    return rc;
}

/*
 * Offers domain 0's xenstore ring to @server, and returns its event channel.
 * xenstored sets *@connection to zero once it serves the ring.
 */
int shim_offer_store_ring(int xenbus_backend, uint16_t server,
                          uint32_t **connection)
{
    struct xenstore_domain_interface *ring =
        mmap(NULL, XC_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
             xenbus_backend, 0);

    if ( ring == MAP_FAILED )
        return -1;

    ring->connection = XENSTORE_RECONNECT;
    *connection = &ring->connection;

    /* IOCTL_XENBUS_BACKEND_SETUP */
    return ioctl(xenbus_backend, _IO('B', 1), (unsigned long)server);
}

/* libxenvchan leaves this to its callers, and has no accessor. */
void shim_vchan_never_block(struct libxenvchan *vchan)
{
    vchan->blocking = 0;
}

/* libxenvchan's malloc. See build.rs. */
void *shim_zeroed_malloc(size_t size)
{
    return calloc(1, size);
}
