/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Counts what a host holds, one "NAME NUMBER" a line.  Run in Sdom0, it asks a
 * Xen with census.patch, and its own copy in domB, which alone can read all of
 * xenstore.  That copy is domB's /init, and goes on to run the real one.
 */
#include <dirent.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <xenctrl.h>
#include <xenstore.h>

#define MAILBOX "/local/domain/0/census"

static struct xs_handle *store;

static unsigned int nodes_below(const char *path)
{
    unsigned int count = 0, all = 0;
    char **names = xs_directory(store, XBT_NULL, *path ? path : "/", &count);

    for ( unsigned int i = 0; names && i < count; i++ )
    {
        char child[4096];

        snprintf(child, sizeof(child), "%s/%s", path, names[i]);
        all += 1 + nodes_below(child);
    }
    free(names);

    return all;
}

static int entries(const char *folder)
{
    DIR *stream = opendir(folder);
    int count = -2;

    while ( readdir(stream) )
        count++;
    closedir(stream);

    return count;
}

/* It polls until the mailbox holds a question, or an answer. */
static char *await(bool a_question)
{
    for ( ; ; usleep(500000) )
    {
        char *text = xs_read(store, XBT_NULL, MAILBOX, NULL);

        if ( text && (*text == '?') == a_question )
            return text;
        free(text);
    }
}

static int serve(void)
{
    while ( access("/run/xenstored/socket", F_OK) || !(store = xs_open(0)) )
        usleep(500000);

    for ( ; ; )
    {
        struct sysinfo memory;
        char answer[256];

        free(await(true));
        sysinfo(&memory);
        snprintf(answer, sizeof(answer),
                 "xenstore-nodes %u\ndomb-descriptors %d\ndomb-threads %d\ndomb-used-pages %lu\n",
                 nodes_below(""), entries("/proc/1/fd"), entries("/proc/1/task"),
                 (memory.totalram - memory.freeram) * memory.mem_unit / XC_PAGE_SIZE);
        xs_write(store, XBT_NULL, MAILBOX, answer, strlen(answer));
    }

    return 0;
}

static int report(void)
{
    static xc_domaininfo_t domains[1024];
    xc_interface *xen = xc_interface_open(NULL, NULL, 0);
    xc_physinfo_t host = {};
    int count = xen ? xc_domain_getinfolist(xen, 0, 1024, domains) : -1;
    long xen_pages;

    if ( count < 0 || xc_physinfo(xen, &host) || !(store = xs_open(0)) ||
         !xs_write(store, XBT_NULL, MAILBOX, "?", 1) )
        err(1, "cannot take the census");

    xen_pages = host.total_pages - host.free_pages;
    for ( xc_domaininfo_t *d = domains; d < domains + count; d++ )
    {
        printf("d%u-grants-offered %lu\nd%u-grants-mapped %lu\nd%u-event-channels %u\n",
               d->domain, d->shr_pages, d->domain, d->paged_pages, d->domain, d->cpupool);
        xen_pages -= d->tot_pages;
    }
    printf("domains %d\nfree-pages %lu\nxen-pages %ld\n%s", count, host.free_pages, xen_pages,
           await(false));

    return 0;
}

int main(int argc, char **argv)
{
    if ( access("/real-init", X_OK) )
        return report();

    /* domB runs /init again, to unpack a kernel. */
    return getpid() != 1 || fork() ? execv("/real-init", argv) : serve();
}
