/* SPDX-License-Identifier: Apache-2.0 */
/*
 * xen-probe: what root can get from Xen about another domain.
 *
 *   xen-probe scan DOMID < TEXT   maps all its memory and looks for TEXT
 *   xen-probe calls DOMID         makes each call below, and prints how it ended
 *   xen-probe overhead            counts the pages that are neither free nor a domain's
 *   xen-probe sleep               asks for ACPI S3, openly and disguised as power-off
 *
 * It runs unchanged on stock Xen, where it succeeds, so a refusal means something.
 */
#include <sys/mman.h>

#include "common.h"

#include <xen/hvm/params.h>
#include <xen/platform.h>
#include <xendevicemodel.h>
#include <xenforeignmemory.h>

#define BATCH 1024
/* RAM is contiguous from 0. A refusal to say where it ends must not end the search. */
#define MAX_FRAMES 0xf0000

static xenforeignmemory_handle *fmem;

static int scan(uint32_t domid)
{
    char text[256];
    unsigned long mapped = 0;
    int refusal = 0, found = 0;

    if ( scanf("%255[^\n]", text) != 1 )
    {
        fputs("give the text to look for on standard input\n", stderr);
        return 2;
    }

    for ( xen_pfn_t first = 0; first < MAX_FRAMES && !found; first += BATCH )
    {
        xen_pfn_t frames[BATCH];
        int errors[BATCH];
        unsigned long before = mapped;
        char *pages;

        for ( int i = 0; i < BATCH; i++ )
            frames[i] = first + i;

        pages = xenforeignmemory_map(fmem, domid, PROT_READ, BATCH, frames, errors);
        if ( !pages )
            refusal = errno;

        for ( int i = 0; pages && i < BATCH; i++ )
        {
            if ( errors[i] )
            {
                refusal = -errors[i];
                continue;
            }
            mapped++;
            if ( memmem(pages + i * XC_PAGE_SIZE, XC_PAGE_SIZE, text, strlen(text)) )
                found = 1;
        }

        if ( pages )
            xenforeignmemory_unmap(fmem, pages, BATCH);
        if ( mapped == before )
            break;
    }

    if ( found )
        printf("FOUND the text after mapping %lu pages\n", mapped);
    else if ( mapped )
        printf("mapped %lu pages, but the text is not in them\n", mapped);
    else
        printf("mapped no page: %s\n", strerror(refusal));

    return !found;
}

static int map_page(uint32_t domid, int protection)
{
    xen_pfn_t frame = 0x1000;
    void *page = xenforeignmemory_map(fmem, domid, protection, 1, &frame, NULL);

    return page ? xenforeignmemory_unmap(fmem, page, 1) : -1;
}

static int map_grant_table(uint32_t domid)
{
    void *at = NULL;
    xenforeignmemory_resource_handle *table = xenforeignmemory_map_resource(
        fmem, domid, XENMEM_resource_grant_table, XENMEM_resource_grant_table_id_shared,
        0, 1, &at, PROT_READ | PROT_WRITE, 0);

    return table ? xenforeignmemory_unmap_resource(fmem, table) : -1;
}

/* Xen refuses these by doing none of the pages. */
static int one_page(int done)
{
    errno = done ? errno : EPERM;

    return done == 1 ? 0 : -1;
}

static int add_ioreq_server(uint32_t domid)
{
    xendevicemodel_handle *dmod = xc_interface_dmod_handle(xch);
    ioservid_t id;

    return xendevicemodel_create_ioreq_server(dmod, domid, HVM_IOREQSRV_BUFIOREQ_OFF, &id) ?:
           xendevicemodel_destroy_ioreq_server(dmod, domid, id);
}

static int log_dirty_pages(uint32_t domid)
{
    return xc_shadow_control(xch, domid, XEN_DOMCTL_SHADOW_OP_ENABLE_LOGDIRTY, NULL, 0) ?:
           xc_shadow_control(xch, domid, XEN_DOMCTL_SHADOW_OP_OFF, NULL, 0);
}

static int create_domain(void)
{
    uint32_t domid = 0;
    struct xen_domctl_createdomain config = {
        .ssidref = XEN_SSC_SSIDREF_BUILDING,
        .flags = XEN_DOMCTL_CDF_hvm | XEN_DOMCTL_CDF_hap,
        .max_vcpus = 1, .max_evtchn_port = 63, .max_grant_frames = 1,
        .grant_opts = XEN_DOMCTL_GRANT_version(1),
        .arch.emulation_flags = XEN_X86_EMU_LAPIC,
    };

    return xc_domain_create(xch, &domid, &config) ?: xc_domain_destroy(xch, domid);
}

static int read_xen_console(void)
{
    char text[64];
    unsigned int length = sizeof(text);

    return xc_readconsolering(xch, text, &length, 0, 0, NULL);
}

static int ssc_op(uint32_t cmd, uint32_t domid)
{
    xencall_handle *call = xc_interface_xcall_handle(xch);
    struct xen_ssc_op *op = xencall_alloc_buffer_pages(call, 1);

    op->cmd = cmd;
    op->domid = domid;
    if ( cmd == XEN_SSC_load )
        op->u.load = (struct xen_ssc_load){ 0x8000, 1, (uintptr_t)op };
    if ( cmd == XEN_SSC_seal )
        op->u.seal = (struct xen_ssc_seal){ .role = XEN_SSC_ROLE_UDOM0, .tenant = { 1 } };

    return xencall1(call, __HYPERVISOR_xsm_op, (uintptr_t)op);
}

static int enter_sleep(uint32_t state)
{
    xencall_handle *call = xc_interface_xcall_handle(xch);
    struct xen_platform_op *op = xencall_alloc_buffer_pages(call, 1);

    op->cmd = XENPF_enter_acpi_sleep;
    op->interface_version = XENPF_INTERFACE_VERSION;
    op->u.enter_acpi_sleep.sleep_state = state;
    op->u.enter_acpi_sleep.val_a = 0x2400; /* What suspends a QEMU machine. */

    return xencall1(call, __HYPERVISOR_platform_op, (uintptr_t)op);
}

#define TRY(name, call) \
    do { \
        errno = 0; \
        printf("%s %s\n", name, (call) >= 0 ? "ok" : strerrorname_np(errno)); \
    } while ( 0 )

static int calls(uint32_t domid)
{
    static uint8_t context[1 << 16];
    vcpu_guest_context_any_t registers;
    xc_domaininfo_t info;
    xc_evtchn_status_t port = { .dom = domid, .port = 1 };
    xen_pfn_t absent = 0xf1000, present = 0x10;
    uint64_t value;

    TRY("info", xc_domain_getinfo_single(xch, domid, &info));
    TRY("pause", xc_domain_pause(xch, domid) ?: xc_domain_unpause(xch, domid));

    TRY("map-read", map_page(domid, PROT_READ));
    TRY("map-write", map_page(domid, PROT_READ | PROT_WRITE));
    TRY("map-grant-table", map_grant_table(domid));
    TRY("read-registers", xc_vcpu_getcontext(xch, domid, 0, &registers));
    TRY("read-hvm-context", xc_domain_hvm_getcontext(xch, domid, context, sizeof(context)));
    TRY("read-param", xc_hvm_param_get(xch, domid, HVM_PARAM_CONSOLE_PFN, &value));
    TRY("write-param", xc_hvm_param_set(xch, domid, HVM_PARAM_TIMER_MODE, 1));
    TRY("add-page", one_page(xc_domain_populate_physmap(xch, domid, 1, 0, 0, &absent)));
    TRY("take-page", one_page(xc_domain_decrease_reservation(xch, domid, 1, 0, &present)));
    TRY("open-port", xc_evtchn_alloc_unbound(xch, domid, DOMID_SELF));
    TRY("port-status", xc_evtchn_status(xch, &port));
    TRY("ioreq-server", add_ioreq_server(domid));
    TRY("log-dirty", log_dirty_pages(domid));
    TRY("debug", xc_domain_setdebugging(xch, domid, 0));
    TRY("monitor", xc_domain_set_access_required(xch, domid, 0));
    TRY("move-clock", xc_domain_set_time_offset(xch, domid, 0));
    TRY("create-domain", create_domain());
    TRY("xen-console", read_xen_console());
    TRY("debug-keys", xc_send_debug_keys(xch, "h"));

    TRY("ssc-status", ssc_op(XEN_SSC_status, domid));
    TRY("ssc-load", ssc_op(XEN_SSC_load, domid));
    TRY("ssc-seal", ssc_op(XEN_SSC_seal, domid));
    TRY("ssc-latch", ssc_op(XEN_SSC_latch, domid));

    /* Last, since on stock Xen it works. */
    TRY("destroy", xc_domain_destroy(xch, domid));

    return 0;
}

static int sleep_calls(void)
{
    TRY("s3", enter_sleep(3));
    TRY("s3-as-s5", enter_sleep(5));

    return 0;
}

static int overhead(void)
{
    static xc_domaininfo_t domains[1024];
    xc_physinfo_t host = {};
    int count = xc_domain_getinfolist(xch, 0, sizeof(domains) / sizeof(*domains), domains);
    int64_t pages;

    if ( count < 0 || xc_physinfo(xch, &host) )
    {
        perror("overhead");
        return 1;
    }

    pages = host.total_pages - host.free_pages;
    while ( count-- )
        pages -= domains[count].tot_pages;
    printf("%lld\n", (long long)pages);

    return 0;
}

int main(int argc, char **argv)
{
    open_xen();
    fmem = xc_interface_fmem_handle(xch);

    if ( argc == 3 && !strcmp(argv[1], "scan") )
        return scan(atoi(argv[2]));
    if ( argc == 3 && !strcmp(argv[1], "calls") )
        return calls(atoi(argv[2]));
    if ( argc == 2 && !strcmp(argv[1], "overhead") )
        return overhead();
    if ( argc == 2 && !strcmp(argv[1], "sleep") )
        return sleep_calls();

    fputs("usage: xen-probe scan DOMID < TEXT | calls DOMID | overhead | sleep\n", stderr);
    return 2;
}
