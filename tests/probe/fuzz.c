/* SPDX-License-Identifier: Apache-2.0 */
/*
 * fuzz SEED COUNT TARGET [DOMID...]
 *
 * Makes seeded random calls of every operation that SSC adds or that an SD can be granted, mostly
 * on TARGET. It also scribbles on TARGET's monitor ring. Pointers and frames that Xen could write
 * through stay away from the fuzzer's own memory. Prints how often each kind of call succeeded.
 */
#include <sys/mman.h>

#include "common.h"

#include <xen/hvm/hvm_op.h>
#include <xen/hvm/params.h>
#include <xen/vm_event.h>
#include <xenevtchn.h>

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define ANY(...) ({ const uint64_t all[] = { __VA_ARGS__ }; all[below(LENGTH(all))]; })
#define SCRATCH_PAGES 4
/* Far above an SD's RAM. */
#define WINDOW 0x200000

static uint64_t state;
static char **domids;
static unsigned int nr_domids;
static void *argument;
/* Unmapped pages follow it, so a long copy faults. */
static uint8_t *scratch;
static vm_event_sring_t *ring;
static xenevtchn_handle *events;
static int port = -1;

static uint64_t next(void)
{
    state ^= state << 13;
    state ^= state >> 7;

    return state ^= state << 17;
}

static uint64_t below(uint64_t limit)
{
    return next() % limit;
}

static uint64_t number(void)
{
    return ANY(0, 1, below(8), below(64), below(1 << 16), below(1 << 27), 1ULL << below(64),
               (1ULL << below(64)) - 1, -below(4096), next(), XEN_SSC_RING_GFN);
}

static uint64_t pointer(void)
{
    uint64_t start = (uintptr_t)scratch;

    return ANY(start, start, start, start + below(SCRATCH_PAGES * XC_PAGE_SIZE), 0, 1ULL << 62);
}

static domid_t domain(void)
{
    return below(4) ? (uint64_t)atoi(domids[0])
                    : ANY(atoi(domids[below(nr_domids)]), DOMID_SELF, DOMID_XEN, DOMID_IO, next());
}

static void *noise(void *at, size_t size)
{
    for ( size_t i = 0; i < size / 4; i++ )
        ((uint32_t *)at)[i] = below(2) ? 0 : number();

    return at;
}

#define POINT(handle) set_xen_guest_handle_raw(handle, (void *)pointer())

static long ssc(void)
{
    struct xen_ssc_op *op = noise(argument, sizeof(*op));

    op->cmd = XEN_SSC_status + below(15);
    op->domid = domain();
    op->pad = !below(32);
    if ( op->cmd == XEN_SSC_grant || op->cmd == XEN_SSC_revoke )
        op->u.grant = (struct xen_ssc_grant){ domain(), below(64) };
    else
        op->u.copy.buffer = pointer();

    return xsm_op(op);
}

static long copy(void)
{
    struct xen_ssc_op *op = argument;

    *op = (struct xen_ssc_op){
        .cmd = XEN_SSC_copy, .domid = domain(),
        .u.copy = {
            .address = ANY(number(), 0x400000 + below(1 << 20)), .length = number(),
            .buffer = pointer(), .vcpu = ANY(0, 0, 0, number()), .flags = below(9),
        },
    };

    return xsm_op(op);
}

static long trap(void)
{
    struct xen_ssc_op *op = argument;

    *op = (struct xen_ssc_op){ .cmd = ANY(XEN_SSC_trap, XEN_SSC_event), .domid = domain() };
    if ( op->cmd == XEN_SSC_trap )
        op->u.trap = (struct xen_ssc_trap){
            ANY(DOMID_SELF, DOMID_SELF, DOMID_INVALID, domain()), { below(9), below(3) } };
    else
        op->u.fetch = (struct xen_ssc_fetch){ pointer(), ANY(0, 0, XEN_SSC_NO_VCPU, number()), 0 };

    return xsm_op(op);
}

static long domctl(void)
{
    struct xen_domctl *op = noise(argument, sizeof(*op));

    op->interface_version = XEN_DOMCTL_INTERFACE_VERSION;
    op->domain = domain();
    memset(op->_pad, 0, sizeof(op->_pad));
    op->cmd = ANY(XEN_DOMCTL_getdomaininfo, XEN_DOMCTL_max_mem, XEN_DOMCTL_getvcpuinfo,
                  XEN_DOMCTL_pausedomain, XEN_DOMCTL_unpausedomain, XEN_DOMCTL_unpausedomain,
                  XEN_DOMCTL_gethvmcontext, XEN_DOMCTL_gethvmcontext_partial,
                  XEN_DOMCTL_getvcpucontext, XEN_DOMCTL_get_ext_vcpucontext,
                  XEN_DOMCTL_getvcpuextstate, XEN_DOMCTL_get_vcpu_msrs,
                  XEN_DOMCTL_getpageframeinfo3, XEN_DOMCTL_vm_event_op, XEN_DOMCTL_monitor_op,
                  XEN_DOMCTL_monitor_op);

    switch ( op->cmd )
    {
    case XEN_DOMCTL_gethvmcontext:
        POINT(op->u.hvmcontext.buffer);
        break;
    case XEN_DOMCTL_gethvmcontext_partial:
        op->u.hvmcontext_partial.type = below(24);
        POINT(op->u.hvmcontext_partial.buffer);
        break;
    case XEN_DOMCTL_getvcpucontext:
        POINT(op->u.vcpucontext.ctxt);
        break;
    case XEN_DOMCTL_getvcpuextstate:
        POINT(op->u.vcpuextstate.buffer);
        break;
    case XEN_DOMCTL_get_vcpu_msrs:
        POINT(op->u.vcpu_msrs.msrs);
        break;
    case XEN_DOMCTL_getpageframeinfo3:
        POINT(op->u.getpageframeinfo3.array);
        break;
    case XEN_DOMCTL_vm_event_op:
        op->u.vm_event_op.op = below(5);
        op->u.vm_event_op.mode = ANY(XEN_DOMCTL_VM_EVENT_OP_MONITOR, below(5));
        break;
    case XEN_DOMCTL_monitor_op:
        op->u.monitor_op.op = below(6);
        op->u.monitor_op.event = ANY(XEN_DOMCTL_MONITOR_EVENT_WRITE_CTRLREG, below(34));
        break;
    }

    return hypercall(__HYPERVISOR_domctl, (uintptr_t)op, 0);
}

static long list(void)
{
    struct xen_sysctl *op = noise(argument, sizeof(*op));

    op->interface_version = XEN_SYSCTL_INTERFACE_VERSION;
    op->cmd = XEN_SYSCTL_getdomaininfolist;
    POINT(op->u.getdomaininfolist.buffer);

    return hypercall(__HYPERVISOR_sysctl, (uintptr_t)op, 0);
}

static long param(void)
{
    struct xen_hvm_param *op = argument;

    *op = (struct xen_hvm_param){ .domid = domain(), .index = below(HVM_NR_PARAMS + 2) };

    return hypercall(__HYPERVISOR_hvm_op, HVMOP_get_param, (uintptr_t)op);
}

static long map(void)
{
    struct {
        struct xen_add_to_physmap_batch call;
        xen_ulong_t from;
        xen_pfn_t to;
        int error;
    } *op = argument;

    op->call = (struct xen_add_to_physmap_batch){
        .domid = below(8) ? DOMID_SELF : domain(), .space = XENMAPSPACE_gmfn_foreign, .size = 1,
        .u.foreign_domid = domain(),
    };
    op->from = number();
    op->to = WINDOW + below(4096);
    set_xen_guest_handle_raw(op->call.idxs, &op->from);
    set_xen_guest_handle_raw(op->call.gpfns, &op->to);
    set_xen_guest_handle_raw(op->call.errs, &op->error);

    return hypercall(__HYPERVISOR_memory_op, XENMEM_add_to_physmap_batch, (uintptr_t)op) ?: op->error;
}

static long unmap(void)
{
    struct xen_remove_from_physmap *op = argument;

    op->domid = below(4) ? DOMID_SELF : domain();
    op->gpfn = WINDOW + below(4096);

    return hypercall(__HYPERVISOR_memory_op, XENMEM_remove_from_physmap, (uintptr_t)op);
}

static long reserve(void)
{
    struct {
        struct xen_memory_reservation call;
        xen_pfn_t frames[2];
    } *op = argument;
    domid_t target = atoi(domids[below(nr_domids)]);

    if ( below(4) == 0 )
    {
        *(struct xen_memory_domain *)argument = (struct xen_memory_domain){ domain() };

        return hypercall(__HYPERVISOR_memory_op,
                         ANY(XENMEM_maximum_gpfn, XENMEM_current_reservation), (uintptr_t)argument);
    }

    op->call = (struct xen_memory_reservation){
        .nr_extents = below(3), .extent_order = ANY(0, 0, number()), .domid = target,
        .mem_flags = ANY(0, number()),
    };
    op->frames[0] = op->frames[1] = ANY(XEN_SSC_RING_GFN, number());
    set_xen_guest_handle_raw(op->call.extent_start, op->frames);

    return hypercall(__HYPERVISOR_memory_op,
                     ANY(XENMEM_populate_physmap, XENMEM_decrease_reservation), (uintptr_t)op) - 1;
}

static long open_ring(void)
{
    domid_t target = atoi(domids[0]);
    uint32_t remote;

    if ( ring )
        munmap(ring, XC_PAGE_SIZE);
    if ( port >= 0 )
        xenevtchn_unbind(events, port);
    xc_monitor_disable(xch, target);
    ring = xc_monitor_enable(xch, target, &remote);

    return port = ring ? xenevtchn_bind_interdomain(events, target, remote) : -1;
}

static long reply(void)
{
    vm_event_response_t *response;

    if ( !ring || !below(200) )
        return open_ring();

    response = noise(&ring->ring[below(8)].rsp, sizeof(*response));
    response->version = VM_EVENT_INTERFACE_VERSION;
    response->flags = next();
    response->vcpu_id = ANY(0, 0, number());
    ring->rsp_prod = ANY(ring->req_prod, ring->req_prod, ring->rsp_prod + 1, number());

    return xenevtchn_notify(events, port);
}

int main(int argc, char **argv)
{
#define KIND(name) { #name, name, 0 }
    struct {
        const char *name;
        long (*call)(void);
        unsigned long successes;
    } kinds[] = {
        KIND(ssc), KIND(copy), KIND(domctl), KIND(list), KIND(param),
        KIND(map), KIND(unmap), KIND(reserve), KIND(reply), KIND(trap),
    };
    size_t size = SCRATCH_PAGES * XC_PAGE_SIZE;
    void *room = mmap(NULL, 1 << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if ( argc < 4 )
        return 2;

    state = strtoull(argv[1], NULL, 0) * 0x9e3779b97f4a7c15 | 1;
    domids = argv + 3;
    nr_domids = argc - 3;
    open_xen();
    events = xenevtchn_open(NULL, 0);
    argument = pinned(1);
    scratch = mmap(room, size, PROT_READ | PROT_WRITE,
                   MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

    for ( long left = atol(argv[2]); left > 0; left-- )
    {
        unsigned int kind = below(LENGTH(kinds));

        kinds[kind].successes += kinds[kind].call() >= 0;
    }

    for ( unsigned int kind = 0; kind < LENGTH(kinds); kind++ )
        printf("%s %lu\n", kinds[kind].name, kinds[kind].successes);

    return 0;
}
