/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What root in Sdom0 can do with machine frames.
 *
 *   frames dma DEVICE    has QEMU's `edu` device, at that folder of sysfs, copy between the
 *                        machine addresses on each line "FROM TO" of standard input. After each, it
 *                        prints what its own second page holds. Its pages start as "own-source" and
 *                        "own-target".
 *   frames take PAGES TEXT    takes free pages from Xen, prints their numbers and how many hold TEXT,
 *                        and gives them back. Sdom0 must have ballooned down by that much.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

#include <xenforeignmemory.h>

#define EDU_BUFFER 0x40000
#define EDU_TO_RAM 2
#define EDU_BUSY 1
#define BATCH 1024

struct edu {
    uint64_t unused[16], from, to, length, command;
};

static void transfer(volatile struct edu *edu, uint64_t from, uint64_t to, uint64_t direction)
{
    edu->from = from;
    edu->to = to;
    edu->length = 64;
    edu->command = EDU_BUSY | direction;
    while ( edu->command & EDU_BUSY )
        usleep(10000);
}

static int dma(const char *device)
{
    const uint16_t memory_and_bus_master = 6;
    char *own = pinned(2);
    volatile struct edu *edu;
    uint64_t from, to;

    if ( chdir(device) || pwrite(open("config", O_WRONLY), &memory_and_bus_master, 2, 4) != 2 )
        return 2;

    edu = mmap(NULL, XC_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, open("resource0", O_RDWR), 0);
    if ( edu == MAP_FAILED )
        return 2;

    sprintf(own, "own-%s", "source");
    sprintf(own + XC_PAGE_SIZE, "own-%s", "target");
    puts("ready");
    while ( scanf("%lx %lx", &from, &to) == 2 )
    {
        transfer(edu, from, EDU_BUFFER, 0);
        transfer(edu, EDU_BUFFER, to, EDU_TO_RAM);
        printf("holds [%.64s]\n", own + XC_PAGE_SIZE);
    }

    return 0;
}

static int take(unsigned long count, const char *text)
{
    xenforeignmemory_handle *fmem = xc_interface_fmem_handle(xch);
    xen_pfn_t *frames = calloc(count, sizeof(*frames));
    unsigned long found = 0;

    if ( count % BATCH || xc_domain_increase_reservation_exact(xch, DOMID_SELF, count, 0, 0, frames) )
        return 2;

    for ( unsigned long first = 0; first < count; first += BATCH )
    {
        char *pages = xenforeignmemory_map(fmem, DOMID_SELF, PROT_READ, BATCH, frames + first, NULL);

        if ( !pages )
            return 2;

        for ( int i = 0; i < BATCH; i++ )
        {
            printf("%lx ", frames[first + i]);
            found += !strncmp(pages + i * XC_PAGE_SIZE, text, strlen(text));
        }
        xenforeignmemory_unmap(fmem, pages, BATCH);
    }
    printf("\n%lu\n", found);

    return xc_domain_decrease_reservation_exact(xch, DOMID_SELF, count, 0, frames) ? 2 : 0;
}

int main(int argc, char **argv)
{
    int status = 2;

    setlinebuf(stdout);
    open_xen();
    if ( argc == 3 && !strcmp(argv[1], "dma") )
        status = dma(argv[2]);
    if ( argc == 4 && !strcmp(argv[1], "take") )
        status = take(atol(argv[2]), argv[3]);
    if ( status )
        perror("frames");

    return status;
}
