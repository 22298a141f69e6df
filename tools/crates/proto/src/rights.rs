//! What a tenant can let one of its service domains do to one of its VMs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The values are those of `XEN_SSC_RIGHT_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Right {
    KernMem = 1,
    UserMem = 2,
    Vcpu = 4,
    Monitor = 8,
    Write = 16,
    Device = 32,
    Checkpoint = 64,
}

impl Right {
    pub const ALL: [Self; 7] = [
        Self::KernMem,
        Self::UserMem,
        Self::Vcpu,
        Self::Monitor,
        Self::Write,
        Self::Device,
        Self::Checkpoint,
    ];
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Right {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().replace('-', "_");
        (Self::ALL.into_iter().find(|right| right.to_string().eq_ignore_ascii_case(&text)))
            .ok_or("the rights are KERN_MEM, USER_MEM, VCPU, MONITOR, WRITE, DEVICE and CHECKPOINT")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Right>", into = "Vec<Right>")]
pub struct Rights(u16);

impl Rights {
    pub const ALL: Self = Self(127);

    pub fn from_bits(bits: u16) -> Self {
        Self(bits & Self::ALL.0)
    }

    pub fn bits(self) -> u16 {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn contains(self, right: Right) -> bool {
        self.0 & right as u16 != 0
    }
}

impl From<Vec<Right>> for Rights {
    fn from(rights: Vec<Right>) -> Self {
        Self(rights.into_iter().fold(0, |bits, right| bits | right as u16))
    }
}

impl From<Rights> for Vec<Right> {
    fn from(rights: Rights) -> Self {
        Right::ALL.into_iter().filter(|right| rights.contains(*right)).collect()
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from(*self).iter().map(Right::to_string).collect::<Vec<_>>().join(","))
    }
}
