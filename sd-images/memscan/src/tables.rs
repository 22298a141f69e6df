//! The system-call table and the IDT.
//!
//! An entry must be one that the kernel could have set, so a hook shows even at first sight. It
//! must also be what it was at first sight, unless it was a hook then.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::kallsyms::Symbols;
use crate::space::{Address, Space};
use crate::{Error, Finding, Kernel, Kind, Result};

/// The read-only alias through which every CPU reads the IDT. It is never randomised.
pub const IDT: Address = Address(0xffff_fe00_0000_0000);
const VECTORS: u64 = 256;
const EXCEPTIONS: u64 = 32;
/// An early handler's size, at its largest.
const EARLY_HANDLER: u64 = 13;
const MAX_SYSTEM_CALLS: u64 = 2048;

#[derive(Serialize, Deserialize)]
pub struct SystemCalls {
    handlers: BTreeSet<Address>,
    first_seen: Vec<Address>,
}

impl SystemCalls {
    pub fn learn(space: &mut Space, kernel: &Kernel, symbols: &Symbols) -> Result<Self> {
        let handlers = symbols.starting("__x64_sys_").chain(symbols.starting("sys_ni_syscall"));
        let handlers = handlers.take(MAX_SYSTEM_CALLS as usize).collect();
        Ok(Self { handlers, first_seen: Self::read(space, kernel)? })
    }

    pub fn check(&self, space: &mut Space, kernel: &Kernel) -> Result<Vec<Finding>> {
        let entries = (0..).zip(Self::read(space, kernel)?.into_iter().zip(&self.first_seen));
        let hooked = entries.filter(|(_, (now, first))| {
            is_hooked(now, first, |handler| self.handlers.contains(handler))
        });
        let finding = |(number, (now, _))| {
            let text = format!("system call {number} points to");
            Finding::new(Kind::SyscallHook, number, text).at(now)
        };
        Ok(hooked.map(finding).collect())
    }

    fn read(space: &mut Space, kernel: &Kernel) -> Result<Vec<Address>> {
        if kernel.system_calls > MAX_SYSTEM_CALLS {
            return Err(Error::TooMany("system calls"));
        }
        let table = kernel.globals.sys_call_table;
        (0..kernel.system_calls).map(|number| space.pointer(table + 8 * number)).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Interrupts {
    text: Range<Address>,
    /// Linux leaves the reserved exceptions pointing at these, though it has freed them.
    early_handlers: Address,
    first_seen: Vec<Gate>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Gate {
    handler: Address,
    /// The selector, stack, type and privilege.
    attributes: u32,
}

impl Interrupts {
    pub fn learn(space: &mut Space, symbols: &Symbols) -> Result<Self> {
        Ok(Self {
            text: symbols.between("_stext", "_etext")?,
            early_handlers: symbols.address("early_idt_handler_array")?,
            first_seen: Self::read(space)?,
        })
    }

    pub fn check(&self, space: &mut Space) -> Result<Vec<Finding>> {
        let gates = (0..).zip(Self::read(space)?.into_iter().zip(&self.first_seen));
        let hooked = gates.filter(|(vector, (now, first))| {
            is_hooked(now, first, |gate| self.is_plausible(*vector, gate))
        });
        let finding = |(vector, (now, _)): (u64, (Gate, _))| {
            let text = format!("the gate of interrupt {vector} is altered, and points to");
            Finding::new(Kind::IdtHook, vector, text).at(now.handler)
        };
        Ok(hooked.map(finding).collect())
    }

    fn is_plausible(&self, vector: u64, gate: &Gate) -> bool {
        let present = gate.attributes >> 31 != 0;
        let early = gate.handler.since(self.early_handlers) < EXCEPTIONS * EARLY_HANDLER;
        !present || self.text.contains(&gate.handler) || (vector < EXCEPTIONS && early)
    }

    fn read(space: &mut Space) -> Result<Vec<Gate>> {
        let gate = |vector| {
            let bits = u128::from_le_bytes(space.array(IDT + 16 * vector)?);
            let handler = (bits as u64 & 0xffff) | (((bits >> 48) as u64) << 16);
            Ok(Gate { handler: Address(handler), attributes: (bits >> 16) as u32 })
        };
        (0..VECTORS).map(gate).collect()
    }
}

fn is_hooked<T: PartialEq>(now: &T, first: &T, is_plausible: impl Fn(&T) -> bool) -> bool {
    !is_plausible(now) || (now != first && is_plausible(first))
}
