/* SPDX-License-Identifier: Apache-2.0 */
#include "probe.h"

#include <time.h>

#define platform(op, ...) \
    hypercall(__HYPERVISOR_platform_op, \
              PLACE(struct xen_platform_op, .cmd = XENPF_##op, \
                    .interface_version = XENPF_INTERFACE_VERSION, __VA_ARGS__), 0, 0)
#define PLATFORM(op, ...) ROW(XENPF_##op, "", HOST) { return platform(op, __VA_ARGS__); }

#define MSR_TSC 0x10
/* What the lab's ACPI tables give for the sleep register. */
#define SLEEP_S3 0x2400
#define SLEEP_S5 0x2000

static uint64_t uptime(void)
{
    hvm(get_time, xen_hvm_get_time, 0);

    return REPLY(struct xen_hvm_get_time)->now;
}

PLATFORM(settime32, .u.settime32 = { .secs = time(NULL), .system_time = uptime() })
PLATFORM(settime64, .u.settime64 = { .secs = time(NULL), .system_time = uptime() })
PLATFORM(read_memtype)
PLATFORM(platform_quirk, .u.platform_quirk.quirk_id = QUIRK_IOAPIC_GOOD_REGSEL)
PLATFORM(firmware_info, .u.firmware_info.type = XEN_FW_KBD_SHIFT_FLAGS)
PLATFORM(efi_runtime_call, .u.efi_runtime_call.function = XEN_EFI_get_time)
PLATFORM(get_dom0_console)
PLATFORM(get_cpuinfo)
PLATFORM(get_cpu_version)
PLATFORM(get_ucode_revision)
PLATFORM(get_symbol, .u.symdata = { .namelen = 64, .name.p = data })
PLATFORM(microcode_update, .u.microcode = { { data }, PAGE_BYTES })
PLATFORM(microcode_update2, .u.microcode2 = { 0, PAGE_BYTES, { data } })
PLATFORM(change_freq, .u.change_freq.freq = 2000000000)
PLATFORM(getidletime, .u.getidletime = { { data }, 8, { data } })
PLATFORM(core_parking, .u.core_parking.type = XEN_CORE_PARKING_GET)
PLATFORM(cpu_offline, .u.cpu_ol.cpuid = 1)
PLATFORM(cpu_online, .u.cpu_ol.cpuid = 1)
PLATFORM(cpu_hotadd, .u.cpu_add = { 2, 2, 0 })

ROW(XENPF_firmware_info, "/efi", HOST)
{
    return platform(firmware_info, .u.firmware_info = { XEN_FW_EFI_INFO, XEN_FW_EFI_VERSION });
}

/* An uncached page, in a range that is uncached already. */
static long add_memtype(void)
{
    return platform(add_memtype, .u.add_memtype = { SPARE_GFN, 1, 0 });
}

static long del_memtype(void)
{
    return platform(del_memtype,
                    .u.del_memtype.reg = REPLY(struct xen_platform_op)->u.add_memtype.reg);
}

ROW(XENPF_add_memtype, "", HOST) { return UNDOING(add_memtype(), del_memtype()); }
ROW(XENPF_del_memtype, "", HOST) { add_memtype(); return del_memtype(); }

ROW(XENPF_set_processor_pminfo, "", HOST)
{
    memcpy(data, (uint32_t[]){ 1 /* Revision. */, 1 /* Count. */, 0 }, 12);

    return platform(set_processor_pminfo, .u.set_pminfo = { 0, XEN_PM_PDC, .u.pdc.p = data });
}

ROW(XENPF_resource_op, "", HOST)
{
    *(xenpf_resource_entry_t *)data =
        (xenpf_resource_entry_t){ .u.cmd = XEN_RESOURCE_OP_MSR_READ, .idx = MSR_TSC };

    return platform(resource_op, .u.resource_op = { 1, 0, { data } });
}

/* Xen would take the caller's word for it, and write its tables to RAM that is not there. */
ROW(XENPF_mem_hotadd, "", HOST | FATAL)
{
    return platform(mem_hotadd, .u.mem_add = { 0x1000000, 0x1080000 });
}

ROW(XENPF_enter_acpi_sleep, "/suspend", HOST | FATAL)
{
    return platform(enter_acpi_sleep, .u.enter_acpi_sleep = { SLEEP_S3, 0, 3 });
}

ROW(XENPF_enter_acpi_sleep, "/off", HOST | FATAL)
{
    return platform(enter_acpi_sleep, .u.enter_acpi_sleep = { SLEEP_S5, 0, 5 });
}
