//! The kernel's virtual address space, read through its own page tables.

use std::collections::BTreeMap;
use std::{fmt, ops};

use serde::{Deserialize, Serialize};

use crate::memory::{self, Memory};
use crate::{Error, Result};

pub const PAGE: u64 = 4096;
pub const FRAME_MASK: u64 = 0x000f_ffff_ffff_f000;
pub const PRESENT: u64 = 1;
pub const WRITABLE: u64 = 2;
pub const LARGE: u64 = 0x80;
const NO_EXECUTE: u64 = 1 << 63;

/// Each value read costs 1, and each call on [`Memory`] `CALL_COST` and 1 a KiB.
const BUDGET: u64 = 1 << 24;
const CALL_COST: u64 = 64;
const CACHED_PAGES: usize = 1024;
const ATTEMPTS: u32 = 5;

/// A virtual address. The guest chooses it, so its arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Address(pub u64);

impl Address {
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn since(self, start: Self) -> u64 {
        self.0.wrapping_sub(start.0)
    }
}

impl ops::Add<u64> for Address {
    type Output = Self;

    fn add(self, offset: u64) -> Self {
        Self(self.0.wrapping_add(offset))
    }
}

impl ops::Sub<u64> for Address {
    type Output = Self;

    fn sub(self, offset: u64) -> Self {
        Self(self.0.wrapping_sub(offset))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

// As text, since many readers of JSON round numbers this large.
impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for Address {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        u64::from_str_radix(text.trim_start_matches("0x"), 16).map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Paging {
    /// The physical address of the top table.
    pub root: u64,
    pub levels: u32,
}

pub struct Mapping {
    pub physical: u64,
    pub writable: bool,
    pub executable: bool,
}

/// One bounded piece of work. Small reads come from a cache of pages until [`Space::forget`].
pub struct Space<'a> {
    memory: &'a mut dyn Memory,
    paging: Paging,
    /// By physical address.
    pages: BTreeMap<u64, Box<[u8]>>,
    budget: u64,
}

impl<'a> Space<'a> {
    pub fn new(memory: &'a mut dyn Memory, paging: Paging) -> Self {
        Self { memory, paging, pages: BTreeMap::new(), budget: BUDGET }
    }

    pub fn forget(&mut self) {
        self.pages.clear();
    }

    /// Starts `work` afresh if it fails as it may when the guest changes things under it.
    pub fn steadily<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        for _ in 1..ATTEMPTS {
            match work(self) {
                Err(error) if error.may_pass() => self.forget(),
                outcome => return outcome,
            }
        }
        work(self)
    }

    /// `None` if it is not mapped.
    pub fn translate(&mut self, address: Address) -> Result<Option<Mapping>> {
        // The kernel has the upper half, in which all the unused bits are ones.
        if address.0.leading_ones() <= 64 - (12 + 9 * self.paging.levels) {
            return Ok(None);
        }
        let (mut table, mut writable, mut executable) = (self.paging.root, true, true);
        for level in (0..self.paging.levels).rev() {
            let shift = 12 + 9 * level;
            let mut entry = [0; 8];
            self.cached(table + 8 * ((address.0 >> shift) & 511), &mut entry)?;
            let entry = u64::from_le_bytes(entry);
            if entry & PRESENT == 0 {
                break;
            }
            writable &= entry & WRITABLE != 0;
            executable &= entry & NO_EXECUTE == 0;
            table = entry & FRAME_MASK;
            if level == 0 || (level <= 2 && entry & LARGE != 0) {
                let within = (1 << shift) - 1;
                let physical = (table & !within) | (address.0 & within);
                return Ok(Some(Mapping { physical, writable, executable }));
            }
        }
        Ok(None)
    }

    pub fn array<const N: usize>(&mut self, address: Address) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.spend(1)?;
        let mut done = 0;
        while done < N {
            let (physical, length) = self.within_page(address + done as u64, N - done)?;
            self.cached(physical, &mut bytes[done..done + length])?;
            done += length;
        }
        Ok(bytes)
    }

    pub fn u16(&mut self, address: Address) -> Result<u16> {
        self.array(address).map(u16::from_le_bytes)
    }

    pub fn u32(&mut self, address: Address) -> Result<u32> {
        self.array(address).map(u32::from_le_bytes)
    }

    pub fn pointer(&mut self, address: Address) -> Result<Address> {
        self.array(address).map(u64::from_le_bytes).map(Address)
    }

    /// Up to its NUL, or `most` bytes.
    pub fn string(&mut self, address: Address, most: u64) -> Result<Vec<u8>> {
        (0..most)
            .map(|index| self.array(address + index).map(|[byte]| byte))
            .take_while(|byte| !matches!(byte, Ok(0)))
            .collect()
    }

    /// Bypasses the cache, with one call for each physically contiguous run. The caller bounds
    /// `length`.
    pub fn bulk(&mut self, address: Address, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let mut done = 0;
        while done < length {
            let (start, mut run) = self.within_page(address + done as u64, length - done)?;
            while done + run < length {
                let at = done + run;
                let (next, more) = self.within_page(address + at as u64, length - at)?;
                if next != start + run as u64 {
                    break;
                }
                run += more;
            }
            self.fetch(start, &mut bytes[done..done + run])?;
            done += run;
        }
        Ok(bytes)
    }

    /// The physical address, and how much of `length` is in the same page.
    fn within_page(&mut self, address: Address, length: usize) -> Result<(u64, usize)> {
        let Mapping { physical, .. } = self.translate(address)?.ok_or(Error::Unmapped(address))?;
        Ok((physical, length.min((PAGE - physical % PAGE) as usize)))
    }

    fn cached(&mut self, physical: u64, into: &mut [u8]) -> Result<()> {
        let (frame, offset) = (physical & !(PAGE - 1), (physical % PAGE) as usize);
        if let Some(page) = self.pages.get(&frame) {
            into.copy_from_slice(&page[offset..offset + into.len()]);
            return Ok(());
        }
        let mut page = vec![0; PAGE as usize].into_boxed_slice();
        self.fetch(frame, &mut page)?;
        into.copy_from_slice(&page[offset..offset + into.len()]);
        if self.pages.len() == CACHED_PAGES {
            self.forget();
        }
        self.pages.insert(frame, page);
        Ok(())
    }

    fn fetch(&mut self, physical: u64, into: &mut [u8]) -> Result<()> {
        self.spend(CALL_COST + into.len() as u64 / 1024)?;
        memory::read(self.memory, physical, into)
    }

    fn spend(&mut self, cost: u64) -> Result<()> {
        self.budget = self.budget.checked_sub(cost).ok_or(Error::Exhausted)?;
        Ok(())
    }
}
