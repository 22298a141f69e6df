//! The guest's symbols, by name and by address.

use std::ops::Range;

use crate::memory::escaped;
use crate::space::Address;
use crate::{Error, Result};

pub struct Symbols(ssc_kallsyms::Symbols);

impl Symbols {
    /// `rodata` starts on a page boundary.
    pub fn parse(rodata: &[u8]) -> Result<Self> {
        let symbols = ssc_kallsyms::Symbols::parse(rodata);
        symbols.map(Self).ok_or_else(|| Error::Lacks("a symbol table".into()))
    }

    pub fn address(&self, name: &str) -> Result<Address> {
        self.0.address(name).map(Address).ok_or_else(|| Error::Lacks(format!("the symbol {name}")))
    }

    pub fn between(&self, start: &str, end: &str) -> Result<Range<Address>> {
        Ok(self.address(start)?..self.address(end)?)
    }

    pub fn starting(&self, prefix: &str) -> impl Iterator<Item = Address> {
        let symbols = self.0.iter().filter(|(_, name)| name.starts_with(prefix.as_bytes()));
        symbols.map(|(address, _)| Address(address))
    }

    /// As `name+0x10`, if it is within the image.
    pub fn describe(&self, address: Address) -> Option<String> {
        let (start, name) = self.0.around(address.0)?;
        Some(format!("{}+{:#x}", escaped(&name[..name.len().min(128)]), address.0 - start))
    }
}
