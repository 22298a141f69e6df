/* SPDX-License-Identifier: Apache-2.0 */
/* What the probes share. They are compiled with _GNU_SOURCE. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <xenctrl.h>

#include <xencall.h>

#include "ssc.h"

static xc_interface *xch;

static inline void open_xen(void)
{
    xentoollog_logger *quiet =
        (xentoollog_logger *)xtl_createlogger_stdiostream(stderr, XTL_CRITICAL, 0);

    xch = xc_interface_open(quiet, quiet, 0);
    if ( !xch )
    {
        perror("cannot open Xen's privcmd device");
        exit(2);
    }
}

/* Zeroed memory that a hypercall can use. */
static inline void *pinned(size_t pages)
{
    return xencall_alloc_buffer_pages(xc_interface_xcall_handle(xch), pages);
}

static inline long hypercall(unsigned int number, uint64_t first, uint64_t second)
{
    return xencall2L(xc_interface_xcall_handle(xch), number, first, second);
}

static inline long xsm_op(struct xen_ssc_op *op)
{
    return hypercall(__HYPERVISOR_xsm_op, (uintptr_t)op, 0);
}
