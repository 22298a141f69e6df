//! Sends a VM's memory and registers to its tenant.

use std::io::Write;

use ssc_proto::domb::Role;
use ssc_proto::dump::{Dump, MAX_RANGES, Registers};
use ssc_proto::{Cause, Fault, Name, RequestId, extents, wire};

use crate::Udom0;

const CHUNK: u64 = 256 << 10;

/// A failure after the reply cannot be told, and shows as a stream with no end marker.
pub fn send(udom0: &Udom0, id: RequestId, name: &Name, to: &mut impl Write) -> Result<(), Fault> {
    let (vm, domid) = udom0.find_live(id, name)?;
    if vm.role != Role::UdomU {
        let detail = format!("{name} is a service domain, whose memory nobody can read");
        return Err(Fault::new(Cause::WrongState, detail));
    }
    let frozen = udom0.pauses.freeze(&udom0.xen, domid)?;
    let mut memory = udom0.xen.memory_of(domid.0)?;
    let mut dump = Dump { ram: memory.ram(MAX_RANGES)?, vcpus: Vec::new() };
    for vcpu in 0..vm.vcpus as u16 {
        dump.vcpus.extend(udom0.xen.registers(domid.0, vcpu)?.map(|registers| {
            let ssc_xen::Registers { general, rip, rflags, segments, fs_base, gs_base, cr3 } =
                registers;
            Registers { general, rip, rflags, segments, fs_base, gs_base, cr3 }
        }));
    }
    wire::reply(to, &dump)?;

    let (mut sender, mut buffer) = (extents::Sender::new(to, 1)?, vec![0; CHUNK as usize]);
    for range in dump.ram {
        for at in range.clone().step_by(CHUNK as usize) {
            let chunk = &mut buffer[..(range.end - at).min(CHUNK) as usize];
            memory.read(at, chunk)?;
            sender.send(at, chunk)?;
        }
    }
    drop(frozen);
    Ok(sender.finish()?)
}
