/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What a tenant's own program can do in an SD, on Debian's shared libxenctrl and libxenstore.
 *
 *   holder vmi VM ADDRESS          LibVMI's calls, ending in a read of a kernel virtual address
 *   holder watch VM ADDRESS        maps a physical address, tries to write it, and prints changes
 *   holder stall VM                pauses the VM, and leaves its events unanswered
 *   holder copy VM FLAGS ADDRESS [TEXT]    reads 16 bytes, or writes TEXT
 *   holder msr VM NUMBER           watches writes to an MSR
 *   holder step VM                 asks for an event that would alter the VM
 *   holder place VM FRAME          maps the VM's frame 0x100 at a frame of its own
 *   holder trap VM                 waits for a frame to execute, be written to and execute again
 *   holder pause VM | unpause VM
 *
 * VM is a name or a domid. The first call that fails ends it, as "CALL: ERRNO".
 */
#define XC_WANT_COMPAT_MAP_FOREIGN_API
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

#include <xen/hvm/save.h>
#include <xen/vm_event.h>
#include <xenevtchn.h>
#include <xenstore.h>

#define FRAME_MASK 0x000ffffffffff000ULL
#define LARGE_PAGE 0x80

#define MUST(call, failed) ({                                      \
    typeof(call) result = (call);                                  \
    if ( failed )                                                  \
    {                                                              \
        printf("%.*s: %s\n", (int)strcspn(#call, "("), #call,      \
               strerrorname_np(errno));                            \
        exit(1);                                                   \
    }                                                              \
    result;                                                        \
})
#define CALL(call) MUST(call, result < 0)
#define POINTER(call) MUST(call, !result)

static uint32_t domid;

static void find_domain(const char *name)
{
    struct xs_handle *xs = POINTER(xs_open(0));
    unsigned int count;
    char **homes = POINTER(xs_directory(xs, XBT_NULL, "/local/domain", &count));

    domid = strtoul(name, NULL, 10) ?: DOMID_INVALID;
    for ( unsigned int i = 0; i < count; i++ )
    {
        char path[64], *found;

        snprintf(path, sizeof(path), "/local/domain/%s/name", homes[i]);
        found = xs_read(xs, XBT_NULL, path, NULL);
        printf("sees %s\n", found ?: homes[i]);
        if ( found && !strcmp(found, name) )
            domid = atoi(homes[i]);
    }
}

static char *map(uint64_t address, int protection)
{
    return POINTER(xc_map_foreign_range(xch, domid, XC_PAGE_SIZE, protection,
                                        address >> XC_PAGE_SHIFT)) +
           address % XC_PAGE_SIZE;
}

static uint64_t translate(uint64_t entry, uint64_t address)
{
    int shift = 48;

    do {
        shift -= 9;
        entry = *(uint64_t *)map((entry & FRAME_MASK) + 8 * (address >> shift & 511), PROT_READ);
    } while ( shift > 12 && !(entry & LARGE_PAGE) );

    return (entry & FRAME_MASK) >> shift << shift | (address & ((1ULL << shift) - 1));
}

/* Waits for a write to CR3. The vCPU stays stopped unless it is answered. */
static void await_event(bool answer)
{
    xenevtchn_handle *events = POINTER(xenevtchn_open(NULL, 0));
    struct pollfd ready = { xenevtchn_fd(events), POLLIN, 0 };
    vm_event_back_ring_t ring;
    vm_event_sring_t *page;
    uint32_t port, capabilities;

    CALL(xc_monitor_get_capabilities(xch, domid, &capabilities));
    page = POINTER(xc_monitor_enable(xch, domid, &port));
    port = CALL(xenevtchn_bind_interdomain(events, domid, port));
    SHARED_RING_INIT(page);
    BACK_RING_INIT(&ring, page, XC_PAGE_SIZE);
    CALL(xc_monitor_write_ctrlreg(xch, domid, VM_EVENT_X86_CR3, true, true, 0, false));

    for ( int left = answer ? 2 : 1; left; left-- )
    {
        vm_event_request_t event;

        while ( !RING_HAS_UNCONSUMED_REQUESTS(&ring) )
        {
            MUST(poll(&ready, 1, 60000), result != 1);
            CALL(xenevtchn_unmask(events, CALL(xenevtchn_pending(events))));
        }
        event = *RING_GET_REQUEST(&ring, ring.req_cons++);
        printf("event %s\n", event.reason == VM_EVENT_REASON_WRITE_CTRLREG ? "cr3" : "other");
        if ( !answer )
            return;

        /* Without WRITE this must be ignored, or the guest would crash. */
        event.flags |= VM_EVENT_FLAG_SET_REGISTERS;
        event.data.regs.x86.rip = event.data.regs.x86.rsp = 0;
        *RING_GET_RESPONSE(&ring, ring.rsp_prod_pvt++) = event;
        RING_PUSH_RESPONSES(&ring);
        CALL(xenevtchn_notify(events, port));
    }

    CALL(xc_monitor_disable(xch, domid));
}

static void vmi(uint64_t address)
{
    xc_domaininfo_t before, after;
    struct hvm_hw_cpu cpu;
    xen_pfn_t last;

    CALL(access("/sys/hypervisor/type", R_OK));
    MUST(xc_domain_getinfolist(xch, domid, 1, &before),
         result != 1 || (before.domain != domid && (errno = ESRCH)));
    MUST(xc_domain_setmaxmem(xch, 0, 0), !result);
    CALL(xc_domain_maximum_gpfn(xch, domid, &last));
    CALL(xc_domain_setmaxmem(xch, domid, ~0ULL));
    CALL(xc_domain_getinfo_single(xch, domid, &after));
    printf("limit %s\n", after.max_pages == before.max_pages ? "kept" : "changed");

    CALL(xc_domain_hvm_getcontext_partial(xch, domid, HVM_SAVE_CODE(CPU), 0, &cpu, sizeof(cpu)));
    address = translate(cpu.cr3, address);
    printf("read %.64s at %#lx\n", map(address, PROT_READ), address);

    CALL(xc_domain_pause(xch, domid));
    CALL(xc_domain_unpause(xch, domid));
    await_event(true);
    CALL(xc_domain_setmaxmem(xch, domid, ~0ULL));
}

static void watch(uint64_t address)
{
    volatile char *text = map(address, PROT_READ | PROT_WRITE);
    char seen[16] = "", now[16] = "";

    text[0] = '!';
    for ( int rounds = 0; rounds < 3000; rounds++ )
    {
        for ( unsigned int i = 0; i < sizeof(now) - 1; i++ )
            now[i] = text[i];
        if ( strcmp(now, seen) )
            printf("holds %s\n", now[0] == (char)0xff ? "nothing" : now);
        strcpy(seen, now);
        usleep(100000);
    }
}

static void copy(uint32_t flags, uint64_t address, const char *text)
{
    char *buffer = pinned(1);
    struct xen_ssc_op *op = pinned(1);

    *op = (struct xen_ssc_op){
        .cmd = XEN_SSC_copy, .domid = domid,
        .u.copy = { address, text ? strlen(text) : 16, (uintptr_t)buffer, .flags = flags },
    };
    strcpy(buffer, text ?: "");
    CALL(xsm_op(op));
    printf("copied %s\n", buffer);
}

static void trap(void)
{
    struct xen_ssc_op *op = pinned(1);
    struct xen_ssc_event *event = pinned(1);
    static uint16_t last[1 << 20];
    uint32_t release = XEN_SSC_NO_VCPU;

    *op = (struct xen_ssc_op){
        .cmd = XEN_SSC_trap, .domid = domid,
        .u.trap = { DOMID_SELF, { XEN_SSC_TRAP_execute | XEN_SSC_TRAP_write } },
    };
    CALL(xsm_op(op));

    for ( alarm(100); ; )
    {
        uint16_t *before;

        *op = (struct xen_ssc_op){
            .cmd = XEN_SSC_event, .domid = domid, .u.fetch = { (uintptr_t)event, release, 0 },
        };
        CALL(xsm_op(op));
        release = event->trap ? event->vcpu : XEN_SSC_NO_VCPU;
        if ( !event->trap )
        {
            usleep(1000);
            continue;
        }

        before = &last[event->data[0] % (1 << 20)];
        if ( event->trap == XEN_SSC_TRAP_write && *before != XEN_SSC_TRAP_execute )
            puts("a write to a frame that had not run");
        if ( event->trap == XEN_SSC_TRAP_execute && *before == XEN_SSC_TRAP_write )
            break;
        *before = event->trap;
    }
    puts("ran again");
}

int main(int argc, char **argv)
{
    const char *verb = argc > 2 ? argv[1] : "";
    uint64_t number = argc > 3 ? strtoull(argv[3], NULL, 0) : 0;

    setlinebuf(stdout);
    open_xen();
    find_domain(argc > 2 ? argv[2] : "");

    if ( !strcmp(verb, "vmi") )
        vmi(number);
    else if ( !strcmp(verb, "watch") )
        watch(number);
    else if ( !strcmp(verb, "stall") )
    {
        await_event(false);
        CALL(xc_domain_pause(xch, domid));
    }
    else if ( !strcmp(verb, "copy") && argc > 4 )
        copy(number, strtoull(argv[4], NULL, 0), argv[5]);
    else if ( !strcmp(verb, "msr") || !strcmp(verb, "step") )
    {
        POINTER(xc_monitor_enable(xch, domid, &(uint32_t){ 0 }));
        if ( !strcmp(verb, "msr") )
            CALL(xc_monitor_mov_to_msr(xch, domid, number, true, false));
        else
            CALL(xc_monitor_software_breakpoint(xch, domid, true));
    }
    else if ( !strcmp(verb, "place") )
    {
        int error;

        CALL(xc_domain_add_to_physmap_batch(xch, DOMID_SELF, domid, XENMAPSPACE_gmfn_foreign, 1,
                                            &(xen_ulong_t){ 0x100 }, &number, &error));
        puts(error ? "refused" : "placed");
    }
    else if ( !strcmp(verb, "trap") )
        trap();
    else if ( !strcmp(verb, "pause") )
        CALL(xc_domain_pause(xch, domid));
    else if ( !strcmp(verb, "unpause") )
        CALL(xc_domain_unpause(xch, domid));
    else
        return 2;

    return 0;
}
