/* SPDX-License-Identifier: Apache-2.0 */
/*
 * watcher SECONDS: has each write to xenstore cause many watch events, and counts them.
 * It speaks the protocol itself: the static libxenstore fails on an event that precedes a reply.
 */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <xen/io/xs_wire.h>

#define WATCHES 100

static int bus;
static unsigned int events;
static struct {
    struct xsd_sockmsg head;
    char body[XENSTORE_PAYLOAD_MAX];
} message;

/* Returns once the reply has come, and `expected` events in all. */
static void request(uint32_t type, int number, unsigned int expected)
{
    int length = sprintf(message.body, "data/watched%c%d", 0, number) + 1;

    message.head = (struct xsd_sockmsg){ .type = type, .len = length };
    if ( write(bus, &message, sizeof(message.head) + length) < 0 )
        err(1, "write");

    for ( int replies = 0; !replies || events < expected; )
    {
        if ( read(bus, &message.head, sizeof(message.head)) < 0 ||
             read(bus, message.body, message.head.len) < 0 )
            err(1, "read");

        if ( message.head.type == XS_ERROR )
            errx(1, "%s", message.body);

        events += message.head.type == XS_WATCH_EVENT;
        replies += message.head.type == type;
    }
}

int main(int argc, char **argv)
{
    if ( argc != 2 )
        errx(1, "usage: watcher SECONDS");

    if ( (bus = open("/dev/xen/xenbus", O_RDWR)) < 0 )
        err(1, "xenbus");

    for ( int i = 0; i < WATCHES; i++ )
        request(XS_WATCH, i, events + 1);

    for ( time_t end = time(NULL) + atoi(argv[1]); time(NULL) < end; )
        request(XS_WRITE, 0, events + WATCHES);

    printf("%u\n", events);

    return 0;
}
