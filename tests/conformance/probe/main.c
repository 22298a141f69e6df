/* SPDX-License-Identifier: Apache-2.0 */
#include "probe.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <xencall.h>
#include <xenforeignmemory.h>
#include <xentoollog.h>

static const char usage[] =
    "usage: conformance-probe rows                      list the rows; needs no Xen\n"
    "       conformance-probe calls=SD TARGET...        make the rows; print each result in order\n"
    "       conformance-probe only,ROW,ROW, TARGET...   make just these\n"
    "       conformance-probe describe TARGET...        print all that the caller can learn\n"
    "       conformance-probe offer TARGET...           leave a port open to each\n"
    "       conformance-probe log-dirty TARGET...       leave log-dirty on\n"
    "       conformance-probe create host               make an empty domain that has an IOMMU\n"
    "       conformance-probe ask DOMID VERB TARGET...  have a test release's Udom0 or MTSD do it\n"
    "A TARGET is a domid, or `host`. Rows that succeed can ruin it: use this only in the lab.\n";

extern const struct row __start_rows[], __stop_rows[];
#define for_each_row(row) for ( const struct row *row = __start_rows; row < __stop_rows; row++ )

domid_t self, target, holder;
void *argument, *data;

static xencall_handle *calls;
static xenforeignmemory_handle *mappings;

uintptr_t place(const void *bytes, size_t size)
{
    return (uintptr_t)memcpy(argument, bytes, size);
}

long hypercall(unsigned int number, uintptr_t a, uintptr_t b, uintptr_t c)
{
    int rc = xencall3(calls, number, a, b, c);

    return rc < 0 ? -errno : rc;
}

/* Linux asks for this with gmfn_foreign in a PVH domain, and with mmu_update in a PV one. */
long map_foreign(xen_pfn_t gfn)
{
    int error = 0;
    void *page = xenforeignmemory_map(mappings, target, PROT_READ, 1, &gfn, &error);

    if ( !page )
        return -errno;
    xenforeignmemory_unmap(mappings, page, 1);

    return error;
}

static void open_xen(void)
{
    xentoollog_logger *quiet = (void *)xtl_createlogger_stdiostream(stderr, XTL_CRITICAL, 0);

    calls = xencall_open(quiet, 0);
    mappings = xenforeignmemory_open(quiet, 0);
    if ( !calls || !mappings || !(argument = xencall_alloc_buffer(calls, PAGE_BYTES)) ||
         !(data = xencall_alloc_buffer(calls, DATA_BYTES)) )
    {
        perror("cannot open Xen's privcmd device");
        exit(2);
    }

    /* Stock Xen has no such call, and there the probe runs only in domain 0. */
    target = DOMID_SELF;
    self = ssc(status) < 0 ? 0 : SSC_REPLY.status.domid;
}

static void print_result(long result, FILE *out)
{
    switch ( result )
    {
    case NONE_DONE: fputs(" NONE_DONE", out); break;
    case UNLISTED:  fputs(" UNLISTED", out);  break;
    case NO_HANDLE: fputs(" NO_HANDLE", out); break;
    case SKIPPED:   fputs(" -", out);         break;

    default:
        if ( result < GRANT_STATUS )
            fprintf(out, " GNTST%ld", result - GRANT_STATUS);
        else
            fprintf(out, " %s", result < 0 ? strerrorname_np(-result) : "ok");
    }
}

static bool is_wanted(const struct row *row, const char *only)
{
    unsigned int scope = target == DOMID_INVALID ? HOST : target == self ? SELF : OTHERS;
    char name[80];

    snprintf(name, sizeof(name), ",%s,", row->name);
    if ( only )
        return strstr(only, name);

    return (row->flags & scope) && !(self == 0 && (row->flags & FATAL));
}

static void make_rows(const char *only, FILE *out)
{
    static const unsigned int phases[] = { 0, LATE, LAST };
    long results[__stop_rows - __start_rows];

    for ( unsigned int i = 0; i < sizeof(phases) / sizeof(*phases); i++ )
        for_each_row ( row )
            if ( (row->flags & (LATE | LAST)) == phases[i] )
            {
                memset(data, 0, DATA_BYTES);
                results[row - __start_rows] = is_wanted(row, only) ? row->make() : SKIPPED;
            }

    for_each_row ( row )
        print_result(results[row - __start_rows], out);
}

void answer(const char *verb, const char *name, FILE *out)
{
    if ( !calls )
        open_xen();
    target = strcmp(name, "host") ? strtoul(name, NULL, 10) : DOMID_INVALID;

    fputs(name, out);
    if ( sscanf(verb, "calls=%hu", &holder) == 1 )
        make_rows(NULL, out);
    else if ( !strncmp(verb, "only,", 5) )
        make_rows(verb, out);
    else if ( !strcmp(verb, "describe") )
        describe(out);
    else if ( !strcmp(verb, "offer") )
        print_result(evtchn(alloc_unbound, .dom = DOMID_SELF, .remote_dom = target), out);
    else if ( !strcmp(verb, "log-dirty") )
        print_result(domctl(shadow_op, .u.shadow_op.op = XEN_DOMCTL_SHADOW_OP_ENABLE_LOGDIRTY), out);
    else if ( !strcmp(verb, "create") )
        fprintf(out, " %ld", create_for_passthrough());
    else
    {
        fputs(usage, stderr);
        exit(2);
    }
    fputc('\n', out);
}

int main(int argc, char **argv)
{
    /* As the test release's /init, it leaves PID 1 to the real one. */
    if ( getpid() == 1 && !strcmp(argv[0], "/init") )
        return fork() ? execv("/real-init", argv) : serve();
    /* The SD agent runs /init again, under other names. */
    if ( !access("/real-init", X_OK) )
        return execv("/real-init", argv);

    if ( argc == 2 && !strcmp(argv[1], "rows") )
    {
        for_each_row ( row )
            printf("%s %u\n", row->name, row->number);
        return 0;
    }
    if ( argc > 4 && !strcmp(argv[1], "ask") )
        return ask(argv[2], argv[3], argv + 4);
    if ( argc < 3 )
    {
        fputs(usage, stderr);
        return 2;
    }

    for ( int i = 2; i < argc; i++ )
        answer(argv[1], argv[i], stdout);

    return 0;
}
