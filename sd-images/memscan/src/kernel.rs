//! What is learnt once about a guest's kernel.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::btf::Btf;
use crate::kallsyms::Symbols;
use crate::layout::{Constants, Globals, ModuleParts, Offsets, Sizes};
use crate::space::{Address, Paging, Space};
use crate::{Error, Memory, Result, locate};

/// Small, and good until the guest reboots.
#[derive(Serialize, Deserialize)]
pub struct Kernel {
    pub(crate) paging: Paging,
    rodata: Range<Address>,
    pub(crate) globals: Globals,
    pub(crate) offsets: Offsets,
    pub(crate) sizes: Sizes,
    pub(crate) constants: Constants,
    pub(crate) module_parts: ModuleParts,
    pub(crate) system_calls: u64,
}

impl Kernel {
    pub fn find(memory: &mut dyn Memory) -> Result<Self> {
        Self::find_with(memory, |_, _| Ok(())).map(|(kernel, ())| kernel)
    }

    /// `more` looks up what else is wanted, while the tables are at hand.
    pub(crate) fn find_with<T>(
        memory: &mut dyn Memory,
        more: impl FnOnce(&Symbols, &Btf) -> Result<T>,
    ) -> Result<(Self, T)> {
        let image = locate::image(memory)?;
        let mut space = Space::new(memory, image.paging);
        let rodata = image.rodata(&mut space)?;
        let bytes = space.bulk(rodata.start, rodata.end.since(rodata.start) as usize)?;
        let symbols = Symbols::parse(&bytes)?;

        let root = space.translate(symbols.address("init_top_pgt")?)?;
        if root.is_none_or(|root| root.physical != image.paging.root) {
            return Err(Error::Malformed("top page table"));
        }
        let Range { start, end } = symbols.between("__start_BTF", "__stop_BTF")?;
        let btf = bytes.get(start.since(rodata.start) as usize..end.since(rodata.start) as usize);
        let btf = Btf::parse(btf.ok_or(Error::Malformed("BTF"))?)?;
        let kernel = Self {
            paging: image.paging,
            rodata,
            globals: Globals::find(&symbols)?,
            offsets: Offsets::find(&btf)?,
            sizes: Sizes::find(&btf)?,
            constants: Constants::find(&btf)?,
            module_parts: ModuleParts::find(&btf)?,
            // The table itself has no type in BTF, but this array has its length.
            system_calls: btf.length("trace_array.enter_syscall_files")?,
        };
        // Until then, it is still rewriting its text and tables.
        if space.u32(kernel.globals.system_state)? < kernel.constants.system_running {
            return Err(Error::Booting);
        }
        Ok((kernel, more(&symbols, &btf)?))
    }

    pub(crate) fn space<'a>(&self, memory: &'a mut dyn Memory) -> Space<'a> {
        Space::new(memory, self.paging)
    }

    /// Read anew, since they take megabytes and are seldom needed.
    pub(crate) fn symbols(&self, space: &mut Space) -> Result<Symbols> {
        let Range { start, end } = self.rodata;
        Symbols::parse(&space.bulk(start, end.since(start) as usize)?)
    }
}
