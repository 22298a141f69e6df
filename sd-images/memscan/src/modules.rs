//! Modules: their list, checked against the tree of their addresses and against sysfs.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::memory::escaped;
use crate::space::{Address, Space};
use crate::walk::{self, Census};
use crate::{Finding, Kernel, Kind, Memory, Result};

const NAME_LENGTH: usize = 56;

#[derive(Debug, PartialEq, Serialize)]
pub struct Module {
    pub name: String,
    /// Of its text.
    pub address: Address,
    /// In bytes.
    pub size: u64,
    /// From the module list.
    pub hidden: bool,
}

/// The newest first, as in `/proc/modules`, and then any that are hidden.
pub fn modules(memory: &mut dyn Memory, kernel: &Kernel) -> Result<Vec<Module>> {
    let parts = &kernel.module_parts;
    let describe = |space: &mut Space, (module, hidden): (Address, bool)| {
        let sizes = parts.sizes.iter().map(|&size| space.u32(module + size).map(u64::from));
        Ok(Module {
            size: sizes.sum::<Result<_>>()?,
            name: name(space, kernel, module)?,
            address: space.pointer(module + parts.base)?,
            hidden,
        })
    };
    kernel.space(memory).steadily(|space| {
        census(space, kernel)?.all().map(|module| describe(space, module)).collect()
    })
}

pub(crate) fn check(space: &mut Space, kernel: &Kernel) -> Result<Vec<Finding>> {
    let finding = |space: &mut Space, module| {
        let name = name(space, kernel, module)?;
        let text = format!("module {name} is loaded but not on the module list");
        Ok(Finding::new(Kind::HiddenModule, module.0, text))
    };
    census(space, kernel)?.hidden.into_iter().map(|module| finding(space, module)).collect()
}

fn name(space: &mut Space, kernel: &Kernel, module: Address) -> Result<String> {
    Ok(escaped(&space.array::<NAME_LENGTH>(module + kernel.offsets.module_name)?))
}

fn census(space: &mut Space, kernel: &Kernel) -> Result<Census> {
    let (at, globals) = (&kernel.offsets, &kernel.globals);
    // The kernel's own listing skips a module at the very start and end of its life. Such a module
    // is never in sysfs, so one that only pretends to be unformed is still found there.
    let formed = |space: &mut Space, module: Address| {
        Ok(space.u32(module + at.module_state)? != kernel.constants.module_unformed)
    };
    let list = |space: &mut Space| {
        let mut modules = Vec::new();
        for node in walk::list(space, globals.modules)? {
            if formed(space, node - at.module_list)? {
                modules.push(node - at.module_list);
            }
        }
        Ok(modules)
    };
    let index = |space: &mut Space| {
        let mut modules = BTreeMap::new();
        for node in walk::tree(space, globals.mod_tree + at.mod_tree_root)? {
            let module = space.pointer(node - at.mod_tree_link + at.mod_tree_module)?;
            if formed(space, module)? {
                modules.insert(module, ());
            }
        }
        let kset = space.pointer(globals.module_kset)?;
        for node in walk::list(space, kset + at.kset_list)? {
            // Built-in code has entries too, with no module.
            let module = space.pointer(node - at.kobject_link + at.kobject_module)?;
            if !module.is_null() {
                modules.insert(module, ());
            }
        }
        Ok(modules)
    };
    Census::take(space, list, index)
}
