//! Declarations of the C functions that we call.

use std::ffi::{CString, c_char, c_int, c_uint, c_ulong, c_void};
use std::io;

use crate::{Holding, Post, Registers, Share};

/// Any of the libraries' opaque handles.
pub type Handle = *mut c_void;

#[repr(C)]
pub struct Permission {
    pub domid: c_uint,
    pub rights: c_uint,
}

#[repr(C, packed)]
pub struct E820Entry {
    pub address: u64,
    pub size: u64,
    pub kind: u32,
}

unsafe extern "C" {
    pub fn shim_status(xc: Handle, domid: u16, out: &mut [u16; 5]) -> c_int;
    pub fn shim_latch(xc: Handle, domb: u16) -> c_int;
    pub fn shim_seal(xc: Handle, domid: u16, role: u16, traps: u16, tenant: &[u8; 32]) -> c_int;
    pub fn shim_load(xc: Handle, domid: u16, at: u64, pinned: *const u8, len: usize) -> c_int;
    pub fn shim_delegate(xc: Handle, vm: u16, holder: u16, rights: u16, add: bool) -> c_int;
    pub fn shim_holders(xc: Handle, vm: u16, out: *mut Holding, size: usize) -> c_int;
    pub fn shim_read(xc: Handle, vm: u16, at: u64, pinned: *mut u8, len: usize) -> c_int;
    pub fn shim_read_user(xc: Handle, vm: u16, cpu: u32, at: u64, to: *mut u8, n: usize) -> c_int;
    pub fn shim_trap(xc: Handle, vm: u16, monitor: u16, traps: u16, flags: u16) -> c_int;
    pub fn shim_posts(xc: Handle, vm: u16, out: *mut Post, size: usize) -> c_int;
    pub fn shim_event(xc: Handle, vm: u16, release: u32, pinned: *mut u8, size: usize) -> c_int;
    pub fn shim_device(xc: Handle, vm: u16, flags: u32, at: u32, pinned: *mut u8, n: u32) -> c_int;
    pub fn shim_find_hole(xc: Handle, vm: u16, from: u64, out: &mut [u64; 2]) -> c_int;
    pub fn shim_registers(xc: Handle, vm: u16, cpu: u16, out: &mut Registers, n: usize) -> c_int;
    pub fn shim_console_write(xc: Handle, text: *const u8, len: usize) -> c_int;
    pub fn shim_create(
        xc: Handle,
        domid: u32,
        vcpus: u32,
        grants: u32,
        maps: u32,
        events: u32,
    ) -> c_int;
    pub fn shim_set_cpuid(xc: Handle, domid: u16, features: *const u32, words: c_uint) -> c_int;
    pub fn shim_default_features(xc: Handle, features: *mut u32, words: u32) -> c_int;
    pub safe fn shim_feature_name(bit: usize) -> *const c_char;
    pub fn shim_gather(
        xc: Handle,
        vm: u16,
        first: u64,
        skip: u64,
        pinned: *mut u8,
        size: usize,
        out: &mut [u64; 3],
    ) -> c_int;
    pub fn shim_check_record(kind: u16, record: *mut u8, length: usize) -> c_int;
    pub fn shim_log_dirty(xc: Handle, vm: u16, op: c_uint, dirty: *mut u64, words: usize) -> c_int;
    pub fn shim_resume(xc: Handle, vm: u16) -> c_int;
    pub fn shim_domain_info(xc: Handle, domid: u16, out: &mut [u64; 4]) -> c_int;
    pub fn shim_host_info(xc: Handle, out: &mut [u64; 3]) -> c_int;
    pub fn shim_set_entry(xc: Handle, domid: u16, entry: u32, start_info: u32) -> c_int;
    pub fn shim_offer_store_ring(fd: c_int, server: u16, connection: &mut *mut u32) -> c_int;

    pub fn xc_interface_open(logger: Handle, build_logger: Handle, flags: c_uint) -> Handle;
    pub fn xc_interface_close(xc: Handle) -> c_int;
    pub fn xc_interface_xcall_handle(xc: Handle) -> Handle;
    pub fn xc_domain_pause(xc: Handle, domid: u32) -> c_int;
    pub fn xc_domain_unpause(xc: Handle, domid: u32) -> c_int;
    pub fn xc_domain_destroy(xc: Handle, domid: u32) -> c_int;
    pub fn xc_sched_credit2_domain_get(xc: Handle, domid: u32, share: &mut Share) -> c_int;
    pub fn xc_sched_credit2_domain_set(xc: Handle, domid: u32, share: &mut Share) -> c_int;
    pub fn xc_domain_max_vcpus(xc: Handle, domid: u32, vcpus: c_uint) -> c_int;
    pub fn xc_domain_setmaxmem(xc: Handle, domid: u32, kib: u64) -> c_int;
    pub fn xc_domain_claim_pages(xc: Handle, domid: u32, pages: c_ulong) -> c_int;
    pub fn xc_set_paging_mempool_size(xc: Handle, domid: u32, bytes: u64) -> c_int;
    pub fn xc_domain_set_tsc_info(
        xc: Handle,
        d: u32,
        mode: u32,
        ns: u64,
        khz: u32,
        n: u32,
    ) -> c_int;
    pub fn xc_domain_populate_physmap(
        xc: Handle,
        domid: u32,
        extents: c_ulong,
        order: c_uint,
        flags: c_uint,
        frames: *mut u64,
    ) -> c_int;
    pub fn xc_domain_decrease_reservation(
        xc: Handle,
        domid: u32,
        extents: c_ulong,
        order: c_uint,
        frames: *mut u64,
    ) -> c_int;
    pub fn xc_domain_hvm_getcontext(xc: Handle, domid: u32, context: *mut u8, size: u32) -> c_int;
    pub fn xc_domain_hvm_setcontext(xc: Handle, domid: u32, context: *mut u8, size: u32) -> c_int;
    pub fn xc_domain_add_to_physmap(
        xc: Handle,
        d: u32,
        space: c_uint,
        i: c_ulong,
        at: u64,
    ) -> c_int;
    pub fn xc_domain_remove_from_physmap(xc: Handle, domid: u32, frame: u64) -> c_int;
    pub fn xc_domain_set_memory_map(xc: Handle, d: u32, map: *mut E820Entry, len: u32) -> c_int;
    pub fn xc_domain_set_virq_handler(xc: Handle, domid: u32, virq: c_int) -> c_int;
    pub fn xc_hvm_param_set(xc: Handle, domid: u32, param: u32, value: u64) -> c_int;
    pub fn xc_evtchn_alloc_unbound(xc: Handle, domid: u32, remote: u32) -> c_int;

    pub fn xencall_alloc_buffer_pages(call: Handle, pages: usize) -> *mut u8;
    pub fn xencall_free_buffer_pages(call: Handle, buffer: *mut u8, pages: usize);

    pub fn xenevtchn_open(logger: Handle, flags: c_uint) -> Handle;
    pub fn xenevtchn_close(events: Handle) -> c_int;
    pub fn xenevtchn_fd(events: Handle) -> c_int;
    pub fn xenevtchn_bind_interdomain(events: Handle, domid: u32, port: u32) -> c_int;
    pub fn xenevtchn_bind_virq(events: Handle, virq: c_uint) -> c_int;
    pub fn xenevtchn_notify(events: Handle, port: u32) -> c_int;
    pub fn xenevtchn_pending(events: Handle) -> c_int;
    pub fn xenevtchn_unmask(events: Handle, port: u32) -> c_int;

    pub fn xengnttab_open(logger: Handle, flags: c_uint) -> Handle;
    pub fn xengnttab_close(grants: Handle) -> c_int;
    pub fn xengnttab_map_grant_ref(grants: Handle, domid: u32, grant: u32, prot: c_int) -> *mut u8;
    pub fn xengnttab_unmap(grants: Handle, page: *mut u8, count: u32) -> c_int;

    pub fn xs_open(flags: c_ulong) -> Handle;
    pub fn xs_close(xs: Handle);
    pub fn xs_read(xs: Handle, tx: u32, path: *const c_char, len: &mut c_uint) -> *mut u8;
    pub fn xs_write(xs: Handle, tx: u32, path: *const c_char, data: *const u8, len: c_uint)
    -> bool;
    pub fn xs_transaction_start(xs: Handle) -> u32;
    pub fn xs_transaction_end(xs: Handle, tx: u32, abort: bool) -> bool;
    pub fn xs_rm(xs: Handle, tx: u32, path: *const c_char) -> bool;
    pub fn xs_set_permissions(
        xs: Handle,
        tx: u32,
        path: *const c_char,
        permissions: *mut Permission,
        len: c_uint,
    ) -> bool;
    pub fn xs_directory(
        xs: Handle,
        tx: u32,
        path: *const c_char,
        n: &mut c_uint,
    ) -> *mut *const c_char;
    pub fn xs_introduce_domain(xs: Handle, domid: c_uint, frame: c_ulong, port: c_uint) -> bool;
    pub fn xs_resume_domain(xs: Handle, domid: c_uint) -> bool;
    pub fn xs_release_domain(xs: Handle, domid: c_uint) -> bool;

    pub fn libxenvchan_server_init(
        logger: Handle,
        peer: c_int,
        path: *const c_char,
        read_size: usize,
        write_size: usize,
    ) -> Handle;
    pub fn libxenvchan_client_init(logger: Handle, peer: c_int, path: *const c_char) -> Handle;
    pub fn libxenvchan_close(vchan: Handle);
    pub fn libxenvchan_read(vchan: Handle, buffer: *mut u8, len: usize) -> c_int;
    pub fn libxenvchan_write(vchan: Handle, bytes: *const u8, len: usize) -> c_int;
    pub fn libxenvchan_wait(vchan: Handle) -> c_int;
    pub fn libxenvchan_fd_for_select(vchan: Handle) -> c_int;
    pub fn shim_vchan_never_block(vchan: Handle);

    pub fn free(memory: *mut u8);
}

/// Takes `errno` as the error of a call that returned a negative number.
pub fn check(result: c_int) -> io::Result<u32> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

pub fn check_true(succeeded: bool) -> io::Result<()> {
    if succeeded { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn check_pointer<T>(pointer: *mut T) -> io::Result<*mut T> {
    check_true(!pointer.is_null()).map(|()| pointer)
}

pub fn c_string(text: &str) -> io::Result<CString> {
    Ok(CString::new(text)?)
}
