"""What the design lets each role do. It is written from the design, never from the policy.

Every row is listed once, under the cells in which it must work. It must fail in all the others.
"""

from conformance.roles import (
    COMPLIANCE,
    HOST,
    METER,
    OTHER_UDOM0,
    OWN_VMS,
    ROLES,
    SDOM0,
    SDS,
    SELF,
    TENANT_DOMAINS,
    UDOM0,
    UDOMU,
    VMS,
    cells,
    holding,
)

PREFIXES = {
    **{"domctl": "XEN_DOMCTL_", "sysctl": "XEN_SYSCTL_", "platform": "XENPF_", "memory": "XENMEM_"},
    **{"hvm": "HVMOP_", "dm": "XEN_DMOP_", "grant": "GNTTABOP_", "evtchn": "EVTCHNOP_"},
    **{"flask": "FLASK_", "ssc": "XEN_SSC_"},
}
ALLOWED = {}


def rows(**families):
    return {PREFIXES[family] + name for family, text in families.items() for name in text.split()}


def allow(where, **families):
    for row in rows(**families):
        assert row not in ALLOWED, f"{row} is in the table twice"
        ALLOWED[row] = where


NOWHERE = frozenset()
OPERATOR_SEES = cells(SDOM0, *TENANT_DOMAINS, "domb", SELF)
OPERATOR_SCHEDULES = cells(SDOM0, *TENANT_DOMAINS, SELF)
TENANT_OWNS = cells(UDOM0, *OWN_VMS) | cells(OTHER_UDOM0, "other-vm")
TENANT_ADMINISTERS = TENANT_OWNS | cells(UDOM0, "sd")
MTSD_WATCHES = cells(COMPLIANCE, "other-vm")

# Seeing and pausing.
allow(
    OPERATOR_SEES | TENANT_ADMINISTERS | holding() | MTSD_WATCHES | cells(ROLES, SELF), ssc="status"
)
allow(OPERATOR_SEES | TENANT_ADMINISTERS | holding() | cells(SDS, SELF), domctl="getdomaininfo")
allow(OPERATOR_SEES | holding() | cells(SDS, SELF), sysctl="getdomaininfolist")
allow(
    cells(SDOM0, *TENANT_DOMAINS) | TENANT_ADMINISTERS | holding("MONITOR"),
    domctl="pausedomain unpausedomain",
)

# The operator's own work.
allow(
    OPERATOR_SCHEDULES,
    domctl="""getvcpuaffinity setvcpuaffinity getnodeaffinity setnodeaffinity
        scheduler_op/get scheduler_op/set""",
)
allow(OPERATOR_SCHEDULES | holding("VCPU"), domctl="getvcpuinfo")
allow(
    cells(SDOM0, HOST),
    sysctl="""physinfo sched_id getcpuinfo cputopoinfo numainfo pcitopoinfo get_cpu_policy
        scheduler_op/get scheduler_op/set""",
    platform="""firmware_info read_memtype get_cpuinfo get_cpu_version get_dom0_console
        enter_acpi_sleep/off""",
    memory="machine_memory_map",
    flask="GETENFORCE SID_TO_CONTEXT",
)

# Delegation, and what each right gives.
# These name the SD or, for bob's Udom0, the MTSD.
allow(cells(UDOM0, *OWN_VMS), ssc="grant revoke trap/named")
allow(TENANT_OWNS, ssc="posts trap/vacant")
allow(TENANT_OWNS | holding() | MTSD_WATCHES, ssc="holders")
allow(
    TENANT_OWNS | holding(),
    memory="maximum_gpfn current_reservation maximum_reservation",
)
allow(holding(), domctl="max_mem")
allow(TENANT_OWNS | holding("KERN_MEM") | MTSD_WATCHES, ssc="copy/read copy/probe")
allow(holding("KERN_MEM"), memory="add_to_physmap_batch/foreign")
allow(TENANT_OWNS | holding("USER_MEM"), ssc="copy/user-read")
allow(holding("KERN_MEM", "WRITE"), ssc="copy/write")
allow(holding("USER_MEM", "WRITE"), ssc="copy/user-write")
allow(TENANT_OWNS | holding("VCPU"), domctl="gethvmcontext gethvmcontext_partial")
allow(holding("VCPU"), domctl="getvcpucontext get_ext_vcpucontext getvcpuextstate get_vcpu_msrs")
allow(
    holding("MONITOR"),
    domctl="vm_event_op/monitor monitor_op getpageframeinfo3",
    hvm="get_param/ring",
    memory="populate_physmap/ring add_to_physmap_batch/ring decrease_reservation/ring",
    evtchn="bind_interdomain/ring",
)
allow(holding("MONITOR") | MTSD_WATCHES, ssc="trap event")
allow(holding("DEVICE"), ssc="device/read device/write")

# Devices and links. Either end of a channel may offer the port.
CHANNELS = (
    cells(SDOM0, *TENANT_DOMAINS, "domb") - cells(SDOM0, COMPLIANCE)
    | cells([UDOM0, OTHER_UDOM0, UDOMU, *SDS, METER], "sdom0")
    | cells([UDOM0, OTHER_UDOM0, *SDS, METER, COMPLIANCE], "domb")
    | cells([UDOMU, *SDS], METER)
    | cells(METER, *OWN_VMS, "sd")
    | cells(UDOM0, "sd")
    | cells(SDS, "udom0", *OWN_VMS)
    | cells(UDOMU, "sd")
)
allow(CHANNELS, evtchn="alloc_unbound/offer bind_interdomain send")
# No page of domB's or of a Udom0's is ever Sdom0's to map.
BACKENDS = cells(SDOM0, *VMS, "sd", METER) | cells([*SDS, METER], *OWN_VMS) | cells(METER, "sd")
allow(BACKENDS, grant="copy")
allow(
    BACKENDS | cells(UDOM0, "sd") | cells([UDOM0, OTHER_UDOM0], "sdom0", "domb"),
    grant="map_grant_ref/read map_grant_ref/write unmap_grant_ref unmap_and_replace",
)

# Any domain's own business.
allow(
    cells(ROLES, HOST),
    memory="memory_map",
    hvm="flush_tlbs set_evtchn_upcall_vector guest_request_vm_event",
    grant="set_version swap_grant_ref cache_flush",
    evtchn="""bind_virq bind_ipi bind_pirq bind_vcpu close unmask set_priority init_control
        expand_array""",
)
# Facts of the host, and of no tenant, that Xen has no hook to withhold.
allow(
    cells(ROLES, HOST),
    domctl="vm_event_op/version",
    memory="""maximum_ram_page machphys_mapping machphys_mfn_list reserved_device_memory_map
        get_sharing_freed_pages get_sharing_shared_pages""",
    hvm="get_time xentrace",
)

# Building a domain, or altering one.
allow(
    NOWHERE,
    domctl="""createdomain destroydomain resumedomain soft_reset soft_reset_cont sendtrigger
        max_vcpus setdomainhandle subscribe set_virq_handler set_target settimeoffset gettscinfo
        settscinfo get_address_size set_address_size get_cpu_policy set_cpu_policy setvnumainfo
        setvcpucontext sethvmcontext setvcpuextstate set_ext_vcpucontext set_vcpu_msrs
        shadow_op/size shadow_op/log shadow_op/off hypercall_init set_broken_page_p2m
        get_paging_mempool_size set_paging_mempool_size mem_sharing_op audit_p2m cacheflush
        set_llc_colors real_mode_area set_opt_feature setdebugging debug_op vmtrace_op
        gdbsx_guestmemio gdbsx_pausevcpu gdbsx_unpausevcpu gdbsx_domstatus set_access_required
        vm_event_op/paging vm_event_op/sharing""",
    memory="""increase_reservation populate_physmap decrease_reservation exchange claim_pages
        get_pod_target set_pod_target set_memory_map add_to_physmap add_to_physmap_batch
        remove_from_physmap acquire_resource get_vnumainfo access_op paging_op sharing_op""",
    hvm="""set_param set_param/ring get_param get_mem_type pagetable_dying altp2m set_mem_access
        get_mem_access set_pci_intx_level set_isa_irq_level set_pci_link_route""",
    dm="""create_ioreq_server get_ioreq_server_info map_io_range_to_ioreq_server
        unmap_io_range_from_ioreq_server map_mem_type_to_ioreq_server set_ioreq_server_state
        destroy_ioreq_server nr_vcpus set_pci_intx_level set_isa_irq_level set_irq_level
        set_pci_link_route track_dirty_vram modified_memory set_mem_type relocate_memory
        pin_memory_cacheattr inject_msi inject_event remote_shutdown""",
    grant="setup_table query_size get_version get_status_frames dump_table transfer",
    evtchn="alloc_unbound status reset reset_cont",
    ssc="load seal latch trap/mutual gather resume",
)
# Giving it hardware.
allow(
    NOWHERE,
    domctl="""irq_permission gsi_permission ioport_permission ioport_mapping iomem_permission
        memory_mapping get_device_group test_assign_device assign_device deassign_device
        bind_pt_irq unbind_pt_irq psr_cmt_op psr_alloc vuart_op dt_overlay""",
)
# Observing or altering Xen, the machine or the policy.
allow(
    NOWHERE,
    sysctl="""readconsole debug_keys tbuf_op perfc_op lockprof_op coverage_op livepatch_op
        cpupool_op get_pmstat pm_op psr_cmt_op psr_alloc cpu_hotplug/offline cpu_hotplug/online
        page_offline_op/query page_offline_op/offline page_offline_op/online dt_overlay
        availheap get_cpu_levelling_caps get_cpu_featureset""",
    platform="""settime32 settime64 add_memtype del_memtype microcode_update microcode_update2
        get_ucode_revision platform_quirk efi_runtime_call firmware_info/efi get_symbol
        enter_acpi_sleep/suspend change_freq getidletime set_processor_pminfo core_parking
        cpu_online cpu_offline cpu_hotadd mem_hotadd resource_op""",
    memory="machphys_compat_mfn_list",
    flask="""LOAD SETENFORCE DISABLE POLICYVERS MLS CONTEXT_TO_SID ACCESS CREATE RELABEL MEMBER USER
        GETBOOL SETBOOL COMMITBOOLS GETAVC_THRESHOLD SETAVC_THRESHOLD AVC_HASHSTATS AVC_CACHESTATS
        ADD_OCONTEXT DEL_OCONTEXT DEVICETREE_LABEL GET_PEER_SID RELABEL_DOMAIN""",
)
