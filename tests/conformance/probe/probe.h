/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A row makes one operation of Xen's public headers, with arguments that a
 * privileged caller could use.  Its result is that operation's alone: steps that
 * prepare for it may be refused, and it is then made all the same.  A row that a
 * role may make undoes what it did.
 */
#ifndef PROBE_H
#define PROBE_H

#define __XEN_TOOLS__
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <xen/xen.h>
#include <xen/domctl.h>
#include <xen/hvm/dm_op.h>
#include <xen/hvm/hvm_op.h>
#include <xen/hvm/params.h>
#include <xen/platform.h>
#include <xen/sched.h>
#include <xen/sysctl.h>
#include <xen/xsm/flask_op.h>

#include "../target/layout.h"
#include "ssc.h"

enum {
    HOST   = 1 << 0, /* Names no domain. */
    OTHERS = 1 << 1, /* Names another domain. */
    SELF   = 1 << 2, /* Names the caller.  Left off a guest's ordinary use of what it owns. */
    ANY    = OTHERS | SELF,
    LATE   = 1 << 3, /* Would stop the target, so it follows the others. */
    LAST   = 1 << 4, /* Would remove the target. */
    FATAL  = 1 << 5, /* Would end the host, so domain 0 makes it only by name. */
};

/* A result is a count, a negated errno, or one of these. */
enum {
    NONE_DONE = -1000, /* Xen refuses a reservation call by doing none of its pages. */
    UNLISTED  = -1001, /* The list left the target out. */
    NO_HANDLE = -1002, /* The caller could get no port or mapping to make the call on. */
    SKIPPED   = -1003,
    GRANT_STATUS = -2000, /* Plus a GNTST_ value. */
};

struct row {
    const char *name;
    unsigned int number, flags;
    long (*make)(void);
};

#define ROW_AT(name, number, flags, line) \
    static long row_##line(void); \
    static const struct row entry_##line __attribute__((used, section("rows"), aligned(8))) = \
        { name, number, flags, row_##line }; \
    static long row_##line(void)
#define ROW_EXPANDED(...) ROW_AT(__VA_ARGS__)
#define ROW(op, variant, flags) ROW_EXPANDED(#op variant, op, flags, __LINE__)

#define UNDOING(call, undo) ({ long rc_ = (call); if ( rc_ >= 0 ) { undo; } rc_; })

#define PAGE_BYTES 4096
#define DATA_BYTES (16 * PAGE_BYTES)
/* Far from any RAM of the caller's or the target's. */
#define SPARE_GFN 0xe0000UL
/* An ISA interrupt that none of the lab's devices uses. */
#define SPARE_IRQ 7

/* @holder is the SD that the rows for grant and revoke name. */
extern domid_t self, target, holder;
#define CALLER_IS_PV (self == 0)

/* Memory that Xen can reach: the last call's argument, and a buffer that each row finds zeroed. */
extern void *argument, *data;

/* Copies @bytes to @argument, and returns its address. */
uintptr_t place(const void *bytes, size_t size);
#define PLACE(type, ...) place(&(type){ __VA_ARGS__ }, sizeof(type))
#define REPLY(type) ((type *)argument)

long hypercall(unsigned int number, uintptr_t a, uintptr_t b, uintptr_t c);
long map_foreign(xen_pfn_t gfn);

#define domctl(op, ...) \
    hypercall(__HYPERVISOR_domctl, \
              PLACE(struct xen_domctl, .cmd = XEN_DOMCTL_##op, .domain = target, \
                    .interface_version = XEN_DOMCTL_INTERFACE_VERSION, __VA_ARGS__), 0, 0)
#define sysctl(op, ...) \
    hypercall(__HYPERVISOR_sysctl, \
              PLACE(struct xen_sysctl, .cmd = XEN_SYSCTL_##op, \
                    .interface_version = XEN_SYSCTL_INTERFACE_VERSION, __VA_ARGS__), 0, 0)
#define flask(op, ...) \
    hypercall(__HYPERVISOR_xsm_op, \
              PLACE(struct xen_flask_op, .cmd = FLASK_##op, \
                    .interface_version = XEN_FLASK_INTERFACE_VERSION, __VA_ARGS__), 0, 0)
#define ssc(op, ...) \
    hypercall(__HYPERVISOR_xsm_op, \
              PLACE(struct xen_ssc_op, .cmd = XEN_SSC_##op, .domid = target, __VA_ARGS__), 0, 0)
#define memory(op, type, ...) \
    hypercall(__HYPERVISOR_memory_op, XENMEM_##op, PLACE(struct type, __VA_ARGS__), 0)
#define hvm(op, type, ...) \
    hypercall(__HYPERVISOR_hvm_op, HVMOP_##op, PLACE(struct type, __VA_ARGS__), 0)
#define evtchn(op, ...) \
    hypercall(__HYPERVISOR_event_channel_op, EVTCHNOP_##op, \
              PLACE(struct evtchn_##op, __VA_ARGS__), 0)

#define DOMCTL(op, ...) ROW(XEN_DOMCTL_##op, "", ANY) { return domctl(op, __VA_ARGS__); }

#define DOMCTL_REPLY (REPLY(struct xen_domctl)->u)
#define SYSCTL_REPLY (REPLY(struct xen_sysctl)->u)
#define SSC_REPLY (REPLY(struct xen_ssc_op)->u)

/* Steps that several families share. */
long reserve(unsigned int op, domid_t domid, xen_pfn_t gfn);
long create_for_passthrough(void);
long set_vnuma(void);
long open_monitor(void);
void close_monitor(void);
long shut_down(unsigned int reason);

/* One line about the target that @name gives.  For the host, @target is DOMID_INVALID. */
void describe(FILE *out);
void answer(const char *verb, const char *name, FILE *out);

/* The way to a probe that has no shell. */
int serve(void);
int ask(const char *domid, const char *verb, char **names);

#endif
