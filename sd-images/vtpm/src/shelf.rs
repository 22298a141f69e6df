//! The TPM's state on its volume, inside a vault. docs/vtpm.md has the format.

use anyhow::{Result, bail, ensure};
use ssc_proto::vtpm::Endorsement;
use ssc_proto::wire::{read_frame, write_frame};
use ssc_volume::{BLOCK, Device, is_zero};

const MAGIC: &[u8; 8] = b"SSCVTPM1";
const SLOT: usize = 256 << 10;

pub struct Shelf<D> {
    pub device: D,
    pub endorsement: Endorsement,
    pub state: Vec<u8>,
    /// Whether that is still as it was manufactured.
    pub is_new: bool,
    slot: u8,
}

fn offset(slot: u8) -> u64 {
    (BLOCK + usize::from(slot) * SLOT) as u64
}

impl<D: Device> Shelf<D> {
    /// `manufacture` is called only for a volume that has never held a TPM.
    pub fn open(
        mut device: D,
        manufacture: impl FnOnce() -> Result<(Endorsement, Vec<u8>)>,
    ) -> Result<Self> {
        ensure!(device.size() >= offset(2), "the volume is too small for a vTPM");
        let mut header = [0; BLOCK];
        device.read(0, &mut header)?;
        if is_zero(&header) {
            let (endorsement, state) = manufacture()?;
            let mut shelf = Self { device, endorsement, state: Vec::new(), is_new: true, slot: 1 };
            return shelf.store(state).map(|_| shelf);
        }
        let Some(&[slot @ (0 | 1), is_new, ..]) = header.strip_prefix(MAGIC) else {
            bail!("the volume holds no vTPM of this release's format");
        };
        let mut bytes = vec![0; SLOT];
        device.read(offset(slot), &mut bytes)?;
        let bytes = &mut bytes.as_slice();
        let mut next = || read_frame(bytes, SLOT);
        let (endorsement, state) = (Endorsement { rsa: next()?, ecc: next()? }, next()?);
        Ok(Self { device, endorsement, state, is_new: is_new == 1, slot })
    }

    /// Returns whether it differed. A crash leaves either state whole.
    pub fn store(&mut self, state: Vec<u8>) -> Result<bool> {
        if state == self.state {
            return Ok(false);
        }
        let (mut bytes, Endorsement { rsa, ecc }) = (Vec::new(), &self.endorsement);
        [rsa, ecc, &state].iter().try_for_each(|part| write_frame(&mut bytes, part))?;
        ensure!(bytes.len() <= SLOT, "the TPM's state has outgrown its volume");
        let (slot, is_new) = (1 - self.slot, self.state.is_empty());
        for (at, mut bytes) in
            [(offset(slot), bytes), (0, [&MAGIC[..], &[slot, is_new.into()]].concat())]
        {
            bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
            self.device.write(at, &bytes)?;
            self.device.flush()?;
        }
        (self.slot, self.state, self.is_new) = (slot, state, is_new);
        Ok(true)
    }
}
