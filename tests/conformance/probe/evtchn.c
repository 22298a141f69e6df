/* SPDX-License-Identifier: Apache-2.0 */
#include "probe.h"

/* The headers show this one only to Xen. */
#define EVTCHNOP_reset_cont 14
#define evtchn_reset_cont evtchn_reset

/* More than any domain of the suite has open. */
#define PORTS 128

#define EVTCHN(op, flags, ...) ROW(EVTCHNOP_##op, "", flags) { return evtchn(op, __VA_ARGS__); }
/* The port that a call opened, or its error. */
#define opened(field, op, ...) (evtchn(op, __VA_ARGS__) ?: (long)REPLY(struct evtchn_##op)->field)

static long closing(long port)
{
    return UNDOING(port, evtchn(close, port));
}

static long bind(evtchn_port_t port)
{
    return opened(local_port, bind_interdomain, target, port);
}

/* Xen looks for the offer before it asks XSM. */
static long bind_offered(void)
{
    for ( evtchn_port_t port = 1; port < PORTS; port++ )
    {
        long rc = bind(port);

        if ( rc != -EINVAL )
            return rc;
    }

    return NO_HANDLE;
}

/* A port of the caller's own, on which nothing arrives. */
static long idle_port(void)
{
    return opened(port, bind_virq, VIRQ_TBUF);
}

#define ON_PORT(get, call) \
    ({ long port = (get), rc = port < 0 ? NO_HANDLE : (call); closing(port); rc; })

EVTCHN(alloc_unbound, OTHERS, .dom = target, .remote_dom = DOMID_SELF)
EVTCHN(status, OTHERS, target, 1)

ROW(EVTCHNOP_alloc_unbound, "/offer", OTHERS)
{
    return closing(opened(port, alloc_unbound, .dom = DOMID_SELF, .remote_dom = target));
}

ROW(EVTCHNOP_bind_interdomain, "", OTHERS) { return closing(bind_offered()); }
ROW(EVTCHNOP_send, "", OTHERS) { return ON_PORT(bind_offered(), evtchn(send, port)); }

ROW(EVTCHNOP_bind_interdomain, "/ring", OTHERS)
{
    long rc;

    if ( open_monitor() < 0 )
        return NO_HANDLE;
    rc = closing(bind(DOMCTL_REPLY.vm_event_op.u.enable.port));
    close_monitor();

    return rc;
}

#define WHILE_PAUSED(call) \
    ({ long paused = domctl(pausedomain), rc = (call); UNDOING(paused, domctl(unpausedomain)); rc; })

ROW(EVTCHNOP_reset, "", OTHERS | LATE) { return WHILE_PAUSED(evtchn(reset, target)); }
ROW(EVTCHNOP_reset_cont, "", OTHERS | LATE) { return WHILE_PAUSED(evtchn(reset_cont, target)); }

ROW(EVTCHNOP_bind_virq, "", HOST) { return closing(idle_port()); }
ROW(EVTCHNOP_bind_ipi, "", HOST) { return closing(opened(port, bind_ipi, 0)); }
ROW(EVTCHNOP_bind_pirq, "", HOST) { return closing(opened(port, bind_pirq, SPARE_IRQ)); }
ROW(EVTCHNOP_bind_vcpu, "", HOST) { return ON_PORT(idle_port(), evtchn(bind_vcpu, port, 0)); }
EVTCHN(close, HOST, idle_port())

ROW(EVTCHNOP_set_priority, "", HOST)
{
    return ON_PORT(idle_port(), evtchn(set_priority, port, EVTCHN_FIFO_PRIORITY_DEFAULT));
}

/* Linux expects a free port to be masked, and never uses this one. */
EVTCHN(unmask, HOST, 0)

/* The caller's kernel has made these calls, and would break if one worked again. */
EVTCHN(init_control, HOST, ~0UL)
EVTCHN(expand_array, HOST, ~0UL)
