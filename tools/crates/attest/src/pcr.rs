//! The four SHA-256 PCRs that a quote covers, and what each must hold.

use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, PublicKey};

/// Cannot be reset, and is left alone by firmware, Xen and Linux.
pub const DOMB_KEY: u8 = 12;
/// In the order of the fields of [`Pcrs`].
pub const QUOTED: [u8; 4] = [0, 2, 4, DOMB_KEY];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pcrs {
    /// PCR 0.
    pub firmware: Digest,
    /// PCR 2: EFI drivers and option ROMs.
    pub drivers: Digest,
    /// PCR 4.
    pub image: Digest,
    /// PCR 12.
    pub domb_key: Digest,
}

impl Pcrs {
    /// What a quote signs in place of the values.
    pub(crate) fn digest(&self) -> Digest {
        Digest::of(&[self.firmware.0, self.drivers.0, self.image.0, self.domb_key.0].concat())
    }

    pub(crate) fn from_values(values: &[u8]) -> Option<Self> {
        let digests = values.chunks(32).map(|value| value.try_into().ok().map(Digest));
        match digests.collect::<Option<Vec<_>>>()?[..] {
            [firmware, drivers, image, domb_key] => {
                Some(Self { firmware, drivers, image, domb_key })
            }
            _ => None,
        }
    }
}

/// PCR 4 once firmware has started the image with this Authenticode hash, and no other program.
pub fn after_booting(image: &Digest) -> Digest {
    let action = Digest::of(b"Calling EFI Application from Boot Option");
    let separator = Digest::of(&[0; 4]);
    replay(&[action, separator, *image])
}

/// PCR 12 once the boot stage has recorded this key, and until anything else extends it.
pub fn after_recording(key: &PublicKey) -> Digest {
    replay(&key_events(key))
}

/// The marker closes the record: a key that Sdom0 adds later can only come after it.
pub(crate) fn key_events(key: &PublicKey) -> [Digest; 2] {
    [key.fingerprint(), Digest::of(b"ssc end of boot v1")]
}

fn replay(events: &[Digest]) -> Digest {
    events.iter().fold(Digest([0; 32]), |pcr, event| Digest::of(&[pcr.0, event.0].concat()))
}

/// A `TPML_PCR_SELECTION` of these PCRs in the SHA-256 bank.
pub(crate) fn selection(pcrs: &[u8]) -> Vec<u8> {
    let bitmap = pcrs.iter().fold(0u32, |bitmap, pcr| bitmap | (1 << pcr)).to_le_bytes();
    [&1u32.to_be_bytes()[..], &crate::tpm::SHA256.to_be_bytes(), &[3], &bitmap[..3]].concat()
}
