/* SPDX-License-Identifier: GPL-2.0-only */
/* The ways to a tenant's memory that pass through no hypercall. */
#include <xen/iocap.h>
#include <xen/iommu.h>

#include <asm/hvm/hvm.h>
#include <asm/trampoline.h>

#include "private.h"
#include "../../../drivers/passthrough/ats.h"

#define FW_CFG_FIRST_PORT 0x510
#define FW_CFG_LAST_PORT  0x51b

/* Why this host could not keep Sdom0 out of a tenant, or NULL. */
const char *ssc_platform_defect(void)
{
    if ( !hvm_enabled || !hvm_hap_supported() )
        return "there is no hardware paging (EPT or NPT)";

    if ( !iommu_enabled || !is_iommu_enabled(hardware_domain) )
        return "there is no IOMMU";

    if ( !iommu_intremap )
        return "there is no interrupt remapping";

    if ( !iommu_hwdom_strict || iommu_hwdom_passthrough )
        return "the IOMMU is not strict for domain 0";

    if ( ats_enabled )
        return "ATS lets devices bypass the IOMMU";

    if ( !heap_is_scrubbed() )
        return "memory is not scrubbed at boot and when freed";

    return NULL;
}

/* Done before domain 0 runs: taking a right away later leaves its mappings. */
int __init ssc_restrict_hwdom(struct domain *d)
{
    /* Xen runs the code there whenever it starts a CPU. */
    int rc = iomem_deny_access(d, PFN_DOWN(trampoline_phys),
                               PFN_DOWN(trampoline_phys + TRAMPOLINE_SIZE - 1));

    /* QEMU's configuration device does DMA behind the IOMMU's back. */
    if ( cpu_has_hypervisor )
        rc |= ioports_deny_access(d, FW_CFG_FIRST_PORT, FW_CFG_LAST_PORT);

    return rc | ssc_withhold_sleep(d);
}
