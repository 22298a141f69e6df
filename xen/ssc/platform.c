/* SPDX-License-Identifier: GPL-2.0-only */
/* The ways to a tenant's memory that pass through no hypercall. */
#include <xen/efi.h>
#include <xen/iocap.h>
#include <xen/iommu.h>

#include <asm/hvm/hvm.h>
#include <asm/trampoline.h>

#include "private.h"
#include "../../../drivers/passthrough/ats.h"

#define FW_CFG_FIRST_PORT 0x510
#define FW_CFG_LAST_PORT  0x51b

/* Why this host could not keep Sdom0 out of a tenant, or NULL. */
const char *__ro_after_init ssc_platform_defect;

/* Asked at boot, since some of these settings are discarded after it. */
static const char *__init find_defect(const struct domain *d)
{
    if ( !hvm_enabled || !hvm_hap_supported() )
        return "there is no hardware paging (EPT or NPT)";

    if ( !iommu_enabled || !is_iommu_enabled(d) )
        return "there is no IOMMU";

    if ( !iommu_intremap )
        return "there is no interrupt remapping";

    if ( !iommu_hwdom_strict || iommu_hwdom_passthrough )
        return "the IOMMU is not strict for domain 0";

    if ( ats_enabled )
        return "ATS lets devices bypass the IOMMU";

    if ( !heap_is_scrubbed() )
        return "memory is not scrubbed at boot and when freed";

    /* Domain 0 can map the firmware's code, and Xen would run it. */
    if ( efi_enabled(EFI_RS) )
        return "EFI runtime services are enabled";

    return NULL;
}

/* Could domain 0 write there itself?  If not, Xen must not do it for it. */
bool ssc_is_hwdom_mmio(paddr_t start, unsigned int size)
{
    unsigned long mfn, first = PFN_DOWN(start), last = PFN_DOWN(start + size - 1);

    if ( last < first || !iomem_access_permitted(hardware_domain, first, last) ||
         rangeset_overlaps_range(mmio_ro_ranges, first, last) )
        return false;

    for ( mfn = first; mfn <= last; mfn++ )
        if ( !is_iomem_page(_mfn(mfn)) )
            return false;

    return true;
}

/* Done before domain 0 runs: taking a right away later leaves its mappings. */
int __init ssc_restrict_hwdom(struct domain *d)
{
    /*
     * Xen runs the code there whenever it starts a CPU.  Linux insists on
     * mapping the whole first megabyte, so it gets this part read-only.
     */
    int rc = rangeset_add_range(mmio_ro_ranges, PFN_DOWN(trampoline_phys),
                                PFN_DOWN(trampoline_phys + TRAMPOLINE_SIZE - 1));

    /* QEMU's configuration device does DMA behind the IOMMU's back. */
    if ( cpu_has_hypervisor )
        rc |= ioports_deny_access(d, FW_CFG_FIRST_PORT, FW_CFG_LAST_PORT);

    ssc_platform_defect = find_defect(d);

    return rc | ssc_withhold_sleep(d);
}
