"""The rows that end neither in success nor in a denial with a control, and why.

These are facts about Xen and the lab, not about the design. The tests check them against the
build's configuration, and against stock Xen wherever its domain 0 can show them.
"""

import re

from conformance.table import ALLOWED, rows
from rig.lab import BUILD

# Each option is off in the build.
COMPILED_OUT = {
    "GDBSX": rows(domctl="gdbsx_guestmemio gdbsx_pausevcpu gdbsx_unpausevcpu gdbsx_domstatus"),
    "MEM_PAGING": rows(domctl="vm_event_op/paging", memory="paging_op"),
    "MEM_SHARING": rows(domctl="vm_event_op/sharing mem_sharing_op", memory="sharing_op"),
    "ALTP2M": rows(hvm="altp2m"),
    "SHADOW_PAGING": rows(hvm="pagetable_dying"),
    "PV32": rows(memory="machphys_compat_mfn_list"),
    "DEBUG": rows(domctl="audit_p2m"),
    "LIVEPATCH": rows(sysctl="livepatch_op"),
    "TRACEBUFFER": rows(sysctl="tbuf_op"),
    "PERF_COUNTERS": rows(sysctl="perfc_op"),
    "DEBUG_LOCK_PROFILE": rows(sysctl="lockprof_op"),
    "COVERAGE": rows(sysctl="coverage_op"),
    "XSM_FLASK_AVC_STATS": rows(flask="AVC_CACHESTATS"),
}
# Withdrawn, or for Arm. Stock Xen does not have them either.
UNIMPLEMENTED = rows(
    domctl="real_mode_area set_opt_feature cacheflush vuart_op dt_overlay set_llc_colors",
    sysctl="dt_overlay",
    hvm="set_pci_intx_level set_isa_irq_level set_pci_link_route set_mem_access get_mem_access",
    dm="set_irq_level",
    grant="dump_table",
    flask="USER DISABLE",
)

# The lab has no cache allocation, processor trace, single-stepping, microcode, frequency scaling
# or empty socket.
NO_HARDWARE = rows(
    domctl="psr_cmt_op psr_alloc vmtrace_op debug_op",
    sysctl="psr_cmt_op psr_alloc",
    platform="microcode_update change_freq getidletime cpu_hotadd mem_hotadd",
)

# Debian's Xen has no FLASK, so test_lenient_xen shows these working.
NEED_FLASK = {row for row in ALLOWED if row.startswith("FLASK_")} - UNIMPLEMENTED
NEED_FLASK -= COMPILED_OUT["XSM_FLASK_AVC_STATS"]

# Refused, but nothing in the lab can show that the call would otherwise work.
NO_CONTROL = {
    "only for domB or the boot stage": rows(ssc="load seal latch trap/mutual gather resume"),
    "only for Xen, to resume a call": rows(domctl="soft_reset_cont", evtchn="reset_cont"),
    "it would suspend the host": rows(platform="enter_acpi_sleep/suspend"),
    # FLASK refuses it with EPERM, as an operation that it does not know.
    "no such hardware, and no FLASK permission": rows(platform="microcode_update2"),
}

# Their controls need a PV guest.
NEED_PV = rows(
    domctl="get_address_size set_address_size get_vcpu_msrs set_vcpu_msrs", memory="exchange"
)


def _each(error, **families):
    return dict.fromkeys(rows(**families), error)


# What Xen says, before it asks XSM, when a call does not suit its target...
NEED_HVM = {
    **{row: "EINVAL" for row in ALLOWED if row.startswith("XEN_DMOP_")},
    **_each("EINVAL", domctl="bind_pt_irq unbind_pt_irq", memory="get_pod_target set_pod_target"),
    **_each("EINVAL", hvm="get_param get_param/ring set_param set_param/ring"),
    **_each("EOPNOTSUPP", domctl="ioport_mapping set_target"),
    **_each("EACCES", memory="add_to_physmap add_to_physmap_batch remove_from_physmap"),
}
NEED_IOMMU = _each("EOPNOTSUPP", domctl="get_device_group")
NEED_INTEL = _each("EINVAL", memory="access_op")
# ...or its caller.
NEED_PV_CALLER = _each(
    "ENOSYS",
    memory="machphys_mapping",
    grant="transfer get_status_frames cache_flush unmap_and_replace",
)
# Until 4.20.5, Xen let a guest with no physical interrupts bind one.
if not re.search(r"4\.20\.[0-4]\b", (BUILD / "xen/source").read_text()):
    NEED_PV_CALLER |= _each("EOPNOTSUPP", evtchn="bind_pirq")
NEED_HVM_CALLER = {
    **_each("EINVAL", hvm="flush_tlbs set_evtchn_upcall_vector"),
    **_each("ENOSYS", memory="memory_map"),
}

# What a role that may make the call gets, as domain 0 does on stock Xen.
ALLOWED_BUT = _each("EINVAL", domctl="get_vcpu_msrs", evtchn="init_control expand_array")
# FLASK has one permission for these and firmware_info, so Xen's command line has `efi=no-rs`.
SWITCHED_OFF = _each("EOPNOTSUPP", platform="efi_runtime_call")

# These act on a port or a mapping, so a caller that can get none cannot make them.
NEED_HANDLE = rows(
    grant="unmap_grant_ref unmap_and_replace",
    evtchn="bind_interdomain bind_interdomain/ring send",
)
