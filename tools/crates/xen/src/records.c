/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Xen trusts whoever loads a vCPU's state, and a tenant can write anything in a
 * save.  These are the checks that Xen leaves out.  They admit only values that
 * a guest could have set by itself.
 */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <xenctrl.h>
#include <xen/hvm/save.h>

#define PRESENT      0x80
#define CODE_OR_DATA 0x10
#define FLAGS_KNOWN  0x3f7fd7ULL
#define APIC_BASE    0xfee00000ULL
#define APIC_MODES   0xd00ULL
#define MTRR_CAP     0x508

static bool is_canonical(uint64_t address)
{
    return (int64_t)address >> 47 == (int64_t)address >> 63;
}

static bool is_segment(uint32_t attributes, uint64_t base, bool wide)
{
    return attributes <= 0xfff && is_canonical(base) &&
           (!(attributes & PRESENT) ||
            ((attributes & CODE_OR_DATA) && (wide || !(base >> 32))));
}

static bool is_cpu(const HVM_SAVE_TYPE(CPU) *c)
{
    const uint64_t addresses[] = {
        c->rip, c->shadow_gs, c->msr_lstar, c->msr_cstar, c->sysenter_esp,
        c->sysenter_eip, c->tr_base, c->ldtr_base, c->idtr_base, c->gdtr_base,
    };

    for ( size_t i = 0; i < sizeof(addresses) / sizeof(*addresses); i++ )
        if ( !is_canonical(addresses[i]) )
            return false;

    return !(c->rflags & ~FLAGS_KNOWN) &&
           !((c->msr_syscall_mask | c->sysenter_cs) >> 32) &&
           !((c->idtr_limit | c->gdtr_limit) >> 16) &&
           (c->cs_arbytes & PRESENT) &&
           is_segment(c->cs_arbytes, c->cs_base, false) &&
           is_segment(c->ss_arbytes, c->ss_base, false) &&
           is_segment(c->ds_arbytes, c->ds_base, false) &&
           is_segment(c->es_arbytes, c->es_base, false) &&
           is_segment(c->fs_arbytes, c->fs_base, true) &&
           is_segment(c->gs_arbytes, c->gs_base, true) &&
           /* A busy TSS, and an LDT or none. */
           c->tr_arbytes <= 0xfff && (c->tr_arbytes & 0x97) == 0x83 &&
           c->ldtr_arbytes <= 0xfff &&
           (!(c->ldtr_arbytes & PRESENT) || (c->ldtr_arbytes & 0x1f) == 2);
}

/* Xen divides by the timer's divisor. */
static bool is_lapic(const HVM_SAVE_TYPE(LAPIC) *l)
{
    return (l->apic_base_msr & ~APIC_MODES) == APIC_BASE && l->disabled <= 3 &&
           l->timer_divisor <= 128 && __builtin_popcount(l->timer_divisor) == 1;
}

/* No interrupt has a vector below 16, in the ISR, the TMR or the IRR. */
static bool is_lapic_registers(const HVM_SAVE_TYPE(LAPIC_REGS) *r)
{
    for ( size_t at = 0x100; at <= 0x200; at += 0x80 )
        if ( r->data[at] | r->data[at + 1] )
            return false;

    return true;
}

/*
 * Returns 1 to keep a record, 0 to drop it and -1 to refuse the save.  It may
 * change the record.
 */
int shim_check_record(uint16_t type, void *record, size_t length)
{
    union {
        HVM_SAVE_TYPE(HEADER) header;
        HVM_SAVE_TYPE(CPU) cpu;
        HVM_SAVE_TYPE(LAPIC) lapic;
        HVM_SAVE_TYPE(LAPIC_REGS) registers;
        HVM_SAVE_TYPE(MTRR) mtrr;
    } u;
    bool sound;

    /* As in Xen, what a shorter record lacks is zero. */
    memset(&u, 0, sizeof(u));
    memcpy(&u, record, length < sizeof(u) ? length : sizeof(u));

    switch ( type )
    {
    case HVM_SAVE_CODE(HEADER):
        sound = length == sizeof(u.header);
        /* Its TSC runs at this host's rate. */
        u.header.gtsc_khz = 0;
        memcpy(record, &u, sound ? length : 0);
        break;

    case HVM_SAVE_CODE(CPU):
        /* Xen takes one shorter length to mean another layout. */
        sound = length == sizeof(u.cpu) && is_cpu(&u.cpu);
        break;

    case HVM_SAVE_CODE(LAPIC):
        sound = is_lapic(&u.lapic);
        break;

    case HVM_SAVE_CODE(LAPIC_REGS):
        sound = is_lapic_registers(&u.registers);
        break;

    case HVM_SAVE_CODE(MTRR):
        sound = u.mtrr.msr_mtrr_cap == MTRR_CAP;
        break;

    /* Xen checks these as it would the guest's own instructions. */
    case CPU_XSAVE_CODE:
    case CPU_MSR_CODE:
    case HVM_SAVE_CODE(TSC_ADJUST):
    case HVM_SAVE_CODE(END):
        return 1;

    /* Machine checks, and devices that a PVH guest lacks. */
    default:
        return 0;
    }

    return sound ? 1 : -1;
}
