/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Traps on execution.  While there is one, no frame is both writable and
 * executable:
 *
 *          fetch, with an event         every monitor's release
 *     rw ------------------------> r -----------------------------> rx
 *      ^                           |                                |
 *      +---------- write ----------+------------- write ------------+
 */
#include <xen/event.h>

#include <asm/hvm/emulate.h>
#include <asm/p2m.h>

#include "../../../arch/x86/mm/mm-locks.h"
#include "private.h"

#define ACCESS(a) (1U << p2m_access_ ## a)

/* Returns whether the frame had one of the accesses in @from. */
static bool move(struct domain *d, unsigned long gfn, unsigned int from,
                 p2m_access_t to)
{
    struct p2m_domain *p2m = p2m_get_hostp2m(d);
    p2m_type_t type;
    p2m_access_t access;
    mfn_t mfn = get_gfn_type_access(p2m, gfn, &type, &access, 0, NULL);
    bool moved = !d->is_dying && p2m_is_ram(type) && (from & (1U << access));

    /* Splitting a superpage takes a table from the domain's own pool. */
    if ( moved && p2m_set_entry(p2m, _gfn(gfn), mfn, PAGE_ORDER_4K, type, to) )
        domain_crash(d);

    d->ssc.code_writes += moved && to == p2m_access_rw;

    /* No vCPU may still be writing when a monitor comes to read. */
    p2m_tlb_flush_sync(p2m);
    put_gfn(d, gfn);

    return moved;
}

void ssc_will_write(struct domain *d, unsigned long gfn)
{
    if ( unlikely(ssc_traps_code(d)) )
        move(d, gfn, ACCESS(r) | ACCESS(rx), p2m_access_rw);
}

void ssc_let_execute(struct domain *d, unsigned long gfn)
{
    move(d, gfn, ACCESS(r), p2m_access_rx);
}

/*
 * An instruction that writes to its own frame would fault for ever.  It is
 * emulated only if no code has been written since the monitors were asked, and
 * the p2m lock keeps that true until the emulator has fetched it.
 */
static bool writes_to_itself(const struct xen_ssc_event *write)
{
    const struct xen_ssc_event *last = ssc_last_event(current);

    return last && last->trap == XEN_SSC_TRAP_execute &&
           last->rip == write->rip && last->cr3 == write->cr3 &&
           last->data[0] == write->data[0] && !hvm_event_pending(current);
}

/* The caller holds the p2m lock.  False if the guest cannot go on. */
bool ssc_code_fault(unsigned long gfn, struct npfec fault)
{
    struct domain *d = current->domain;
    struct xen_ssc_event event = {
        .trap = fault.insn_fetch ? XEN_SSC_TRAP_execute : XEN_SSC_TRAP_write,
    };
    struct segment_register gs;
    p2m_type_t type;
    mfn_t mfn = get_gfn_query_unlocked(d, gfn, &type);

    /* Xen writes to its own pages at any time. */
    if ( !p2m_is_ram(type) || is_special_page(mfn_to_page(mfn)) )
        return false;

    ssc_note_state(&event);
    hvm_get_segment_register(current, x86_seg_gs, &gs);
    event.data[0] = gfn;
    event.data[1] = gs.base;

    if ( fault.insn_fetch )
    {
        if ( move(d, gfn, ACCESS(rw), p2m_access_r) )
            ssc_void_verdicts(d, gfn);
    }
    else if ( fault.kind == npfec_kind_in_gpt || !writes_to_itself(&event) )
        ssc_will_write(d, gfn);
    else if ( !hvm_emulate_one_insn(x86_insn_is_mem_write, "write to code") )
        hvm_inject_hw_exception(X86_EXC_UD, X86_EVENT_NO_EC);

    ssc_raise(&event);

    return true;
}

/* For a monitor that has seen no frame yet, or when the last has gone. */
void ssc_start_reset(struct domain *d)
{
    struct p2m_domain *p2m = p2m_get_hostp2m(d);

    if ( !d->ssc.resetting )
        domain_pause(d);
    d->ssc.resetting = true;
    d->ssc.next_to_reset = 0;

    p2m_lock(p2m);
    p2m->default_access = ssc_traps_code(d) ? p2m_access_rw : p2m_access_rwx;
    p2m_unlock(p2m);
}

/* After -ERESTART any caller can take it further. */
int ssc_finish_reset(struct domain *d)
{
    struct p2m_domain *p2m = p2m_get_hostp2m(d);
    unsigned long *next = &d->ssc.next_to_reset;
    unsigned int steps = 0;

    if ( !d->ssc.resetting )
        return 0;

    while ( !d->is_dying && *next <= p2m->max_mapped_pfn )
    {
        unsigned int order = 0;
        p2m_type_t type;
        p2m_access_t access;
        mfn_t mfn = get_gfn_type_access(p2m, *next, &type, &access, 0, &order);
        unsigned long within = *next & ((1UL << order) - 1);

        if ( p2m_is_ram(type) && access != p2m->default_access &&
             p2m_set_entry(p2m, _gfn(*next - within), mfn_add(mfn, -within),
                           order, type, p2m->default_access) )
            domain_crash(d);

        put_gfn(d, *next);
        *next += (1UL << order) - within;

        if ( !(++steps & 0xff) && hypercall_preempt_check() )
            return -ERESTART;
    }

    d->ssc.resetting = false;
    domain_unpause(d);

    return 0;
}
