//! Reading a VM in order to save or move it, as only domB may.

use std::ffi::CStr;
use std::io;

use crate::ffi::{self, check};
use crate::{GuestMemory, PAGE_SIZE, Xen};

const END: u16 = 0;

#[derive(Clone, Copy)]
pub enum DirtyLog {
    Off = 0,
    On = 1,
    /// Gives the frames that have been written to, a bit for each, and starts afresh.
    Take = 2,
    /// Also those that Xen keeps mapped.
    TakeLast = 3,
}

/// Of 64 frames, with a bit for each.
pub struct Gathered<'m> {
    pub ram: u64,
    /// The RAM that is not all zero, which is in `pages`.
    pub copied: u64,
    pub pages: &'m [u8],
    /// No later frame below this one is RAM.
    pub next: u64,
}

impl GuestMemory<'_> {
    /// The frames in `skip` are not copied.
    pub fn gather(&mut self, first: u64, skip: u64) -> io::Result<Gathered<'_>> {
        let (buffer, mut out) = (self.buffer.bytes(), [0; 3]);
        let (to, size) = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the handle is open, and the shim checks that the pinned buffer has room.
        check(unsafe { ffi::shim_gather(self.xen.0, self.vm, first, skip, to, size, &mut out) })?;
        let [ram, copied, next] = out;
        let pages = &buffer[..copied.count_ones() as usize * PAGE_SIZE as usize];
        Ok(Gathered { ram, copied, pages, next })
    }
}

impl Xen {
    /// Their state, as records of Xen's `hvm/save.h`. It fails if no host would load that.
    pub fn vcpus(&self, vm: u16) -> io::Result<Vec<u8>> {
        let get = |to, size| {
            // SAFETY: the handle is open, and the pointer and length are null or one vector's.
            check(unsafe { ffi::xc_domain_hvm_getcontext(self.0, vm.into(), to, size) })
        };
        let mut context = vec![0; get(std::ptr::null_mut(), 0)? as usize];
        let size = get(context.as_mut_ptr(), context.len() as u32)?;
        loadable_vcpus(&context[..size as usize])
    }

    pub fn log_dirty(&self, vm: u16, op: DirtyLog, dirty: &mut [u64]) -> io::Result<()> {
        // SAFETY: the handle is open, and the pointer and length are those of one slice.
        check(unsafe {
            ffi::shim_log_dirty(self.0, vm, op as u32, dirty.as_mut_ptr(), dirty.len())
        })
        .map(drop)
    }

    /// The VM is told that its suspension was cancelled.
    pub fn resume(&self, vm: u16) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { ffi::shim_resume(self.0, vm) }).map(drop)
    }

    /// What a new domain's CPUs offer, as bits of Xen's `cpufeatureset.h`.
    pub fn features(&self) -> io::Result<Vec<u32>> {
        let mut words = [0; 64];
        // SAFETY: the handle is open, and the pointer and length are those of one array.
        let count = check(unsafe {
            ffi::shim_default_features(self.0, words.as_mut_ptr(), words.len() as u32)
        })?;
        Ok(words[..count as usize].into())
    }
}

pub fn feature_name(bit: usize) -> String {
    let name = ffi::shim_feature_name(bit);
    // SAFETY: any name is a constant string.
    let known = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    known.map_or(format!("feature {bit}"), |name| name.to_string_lossy().into())
}

/// The records that a save may hold, each once, if all are safe to give to Xen.
pub fn loadable_vcpus(mut context: &[u8]) -> io::Result<Vec<u8>> {
    let (mut kept, mut latest) = (Vec::new(), (END, 0));
    while let Some((&descriptor, rest)) = context.split_first_chunk::<8>() {
        let word = u64::from_le_bytes(descriptor);
        let place @ (kind, _vcpu) = (word as u16, (word >> 16) as u16);
        let Some((record, rest)) = rest.split_at_checked((word >> 32) as usize) else { break };
        let mut record = record.to_vec();
        // SAFETY: the pointer and length are those of one vector.
        match unsafe { ffi::shim_check_record(kind, record.as_mut_ptr(), record.len()) } {
            0 => {}
            1 if kind == END => return Ok([&kept[..], &[0; 8]].concat()),
            1 if place > latest => kept.extend([&descriptor[..], &record].concat()),
            _ => break,
        }
        (context, latest) = (rest, place.max(latest));
    }
    Err(io::Error::new(io::ErrorKind::InvalidData, "a vCPU's state is not one that can be loaded"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: u8, length: usize, fields: &[(usize, u64)]) -> Vec<u8> {
        let mut body = vec![0; length];
        for (at, value) in fields {
            body[*at..][..8].copy_from_slice(&value.to_le_bytes());
        }
        [&[kind, 0, 0, 0][..], &(length as u32).to_le_bytes(), &body].concat()
    }

    /// With the attributes of CS and TR.
    fn cpu(field: (usize, u64)) -> Vec<u8> {
        record(2, 1032, &[(888, 0xa9b), (912, 0x8b), field])
    }

    fn lapic(divisor: u64) -> Vec<u8> {
        record(5, 24, &[(0, 0xfee0_0900), (8, divisor << 32)])
    }

    fn load(records: &[&[u8]]) -> io::Result<Vec<u8>> {
        loadable_vcpus(&[&records.concat()[..], &[0; 8]].concat())
    }

    #[test]
    fn only_whole_records_of_vcpus_pass_and_each_once() {
        let (cpu, timer) = (cpu((0, 0)), record(10, 8, &[]));
        let kept = load(&[&cpu, &lapic(16), &timer]).unwrap();
        assert_eq!(kept, [&cpu[..], &lapic(16), &[0; 8]].concat());
        assert!((0..kept.len()).all(|length| loadable_vcpus(&kept[..length]).is_err()));
        assert!(load(&[&cpu, &cpu]).is_err());
    }

    #[test]
    fn no_value_passes_on_which_xen_would_fault() {
        for divisor in [0, 3, 256, 1 << 31] {
            assert!(load(&[&lapic(divisor)]).is_err(), "{divisor}");
        }
        assert!(load(&[&record(5, 0, &[])]).is_err());
        // SYSENTER's two addresses, the shadow GS, LSTAR and CSTAR.
        for at in [928, 936, 944, 960, 976] {
            assert!(load(&[&cpu((at, !0 << 47))]).is_ok(), "{at}");
            assert!(load(&[&cpu((at, 1 << 47))]).is_err(), "{at}");
        }
        assert!(load(&[&cpu((984, 1 << 32))]).is_err(), "SFMASK");
    }

    #[test]
    fn features_have_xens_names() {
        assert_eq!([0, 9999].map(feature_name), ["FPU", "feature 9999"]);
    }
}
