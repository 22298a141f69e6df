/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Domain 0 may power the host off, but not put it to sleep.  Firmware resumes
 * at an address that domain 0 can set, with all of memory intact and no Xen.
 *
 * Both are one write to the same register, of a value that only the ACPI
 * tables explain.  So domain 0 cannot write the register itself, and Xen
 * writes only the value that means "off".
 */
#include <xen/acpi.h>
#include <xen/iocap.h>

#include <public/platform.h>

#include "private.h"

#define AML_ONE         0x01
#define AML_NAME        0x08
#define AML_BYTE_PREFIX 0x0a
#define AML_PACKAGE     0x12

static const struct acpi_generic_address *const registers[] = {
    &acpi_sinfo.pm1a_cnt_blk,
    &acpi_sinfo.pm1b_cnt_blk,
    &acpi_sinfo.sleep_control,
};

/* The sleep types of S5 for the A and B registers, or -1. */
static int __ro_after_init off_type[2] = { -1, -1 };

/* The byte that holds the sleep bits.  Domain 0 needs the rest of PM1. */
static uint64_t sleep_byte(const struct acpi_generic_address *reg)
{
    return reg->address + (reg == &acpi_sinfo.sleep_control ? 0 : 1);
}

static bool is_port(const struct acpi_generic_address *reg)
{
    return reg->address && reg->space_id == ACPI_ADR_SPACE_SYSTEM_IO;
}

/* Domain 0 reads it, to fill in its request for power-off. */
bool ssc_is_sleep_port(unsigned int port)
{
    unsigned int i;

    for ( i = 0; i < ARRAY_SIZE(registers); i++ )
        if ( is_port(registers[i]) && port == sleep_byte(registers[i]) )
            return true;

    return false;
}

static int __init parse_constant(const uint8_t **aml)
{
    uint8_t op = *(*aml)++;

    if ( op == AML_BYTE_PREFIX )
        return *(*aml)++;

    return op <= AML_ONE ? op : -1;
}

/* Xen has no AML interpreter, but firmware writes Name(_S5, Package(){...}). */
static void __init find_off_type(void)
{
    struct acpi_table_header *dsdt;
    const uint8_t *aml, *end;

    if ( ACPI_FAILURE(acpi_get_table(ACPI_SIG_DSDT, 0, &dsdt)) )
        return;

    end = (const uint8_t *)dsdt + dsdt->length;
    for ( aml = (const uint8_t *)(dsdt + 1); end - aml >= 11; aml++ )
    {
        bool named = aml[-1] == AML_NAME ||
                     (aml[-1] == '\\' && aml[-2] == AML_NAME);

        /* Then a one-byte length, and the number of elements. */
        if ( named && !memcmp(aml, "_S5_", 4) && aml[4] == AML_PACKAGE &&
             aml[5] < 0x40 )
        {
            aml += 7;
            off_type[0] = parse_constant(&aml);
            off_type[1] = parse_constant(&aml);
            return;
        }
    }
}

int __init ssc_withhold_sleep(struct domain *d)
{
    unsigned int i;
    int rc = 0;

    find_off_type();
    if ( off_type[0] < 0 )
        printk("SSC: no ACPI S5 value found: power-off will only halt\n");

    for ( i = 0; i < ARRAY_SIZE(registers); i++ )
    {
        const struct acpi_generic_address *reg = registers[i];

        if ( is_port(reg) )
            rc |= ioports_deny_access(d, sleep_byte(reg), sleep_byte(reg));
        else if ( reg->address )
            rc |= iomem_deny_access(d, PFN_DOWN(reg->address),
                                    PFN_DOWN(reg->address));
    }

    return rc;
}

bool ssc_is_power_off(const struct xenpf_enter_acpi_sleep *request)
{
    bool extended = request->flags & XENPF_ACPI_SLEEP_EXTENDED;
    int a = extended ? request->val_a
                     : MASK_EXTR(request->val_a, ACPI_BITMASK_SLEEP_TYPE_X);
    int b = MASK_EXTR(request->val_b, ACPI_BITMASK_SLEEP_TYPE_X);

    return request->sleep_state == ACPI_STATE_S5 && a == off_type[0] &&
           (extended || !acpi_sinfo.pm1b_cnt_blk.address || b == off_type[1]);
}
