//! The TCG's Command Response Buffer interface, at locality 0.

use ssc_xen::device::{BASE, REGISTERS};

use crate::swtpm::MAX_MESSAGE;

pub const BUFFER: u32 = REGISTERS;
/// All the registers that there are.
pub type Registers = [u8; 0x70];

const LOCALITY_STATE: usize = 0;
const LOCALITY_CONTROL: usize = 8;
const LOCALITY_STATUS: usize = 0xc;
const INTERFACE: usize = 0x30;
const REQUEST: usize = 0x40;
const STATUS: usize = 0x44;
const START: usize = 0x4c;
const COMMAND_SIZE: usize = 0x58;
const COMMAND_ADDRESS: usize = 0x5c;
const RESPONSE_SIZE: usize = 0x64;
const RESPONSE_ADDRESS: usize = 0x68;

const VALID_AND_NOT_ESTABLISHED: u32 = 0x81;
/// CRB version 1, which alone is supported and is selected, with transfers of 64 bytes.
const CRB: u32 = 0x11 | (3 << 11) | (1 << 14) | (1 << 17);

#[derive(Default)]
pub struct Crb {
    has_locality: bool,
    is_ready: bool,
}

impl Crb {
    /// Takes what the guest has written. Returns whether it starts a command, and what it reads next.
    pub fn step(&mut self, written: &Registers) -> (bool, Registers) {
        // In both, bit 0 asks and bit 1 gives up.
        let switch = |register: usize, was| {
            (was || written[register] & 1 != 0) && written[register] & 2 == 0
        };
        self.has_locality = switch(LOCALITY_CONTROL, self.has_locality);
        self.is_ready = switch(REQUEST, self.is_ready);
        let mut next = [0; size_of::<Registers>()];
        for (register, value) in [
            (LOCALITY_STATE, VALID_AND_NOT_ESTABLISHED | (u32::from(self.has_locality) << 1)),
            (LOCALITY_STATUS, self.has_locality.into()),
            (INTERFACE, CRB),
            (STATUS, u32::from(!self.is_ready) << 1),
            (COMMAND_SIZE, MAX_MESSAGE as u32),
            (COMMAND_ADDRESS, BASE + BUFFER),
            (RESPONSE_SIZE, MAX_MESSAGE as u32),
            (RESPONSE_ADDRESS, BASE + BUFFER),
        ] {
            next[register..][..4].copy_from_slice(&value.to_le_bytes());
        }
        (written[START] & 1 != 0, next)
    }
}
