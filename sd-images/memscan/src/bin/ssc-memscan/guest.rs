//! A VM's memory, and what has been learnt of it. The daemon and the verbs share that through files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ssc_memscan::{Baseline, Kernel, Memory};
use ssc_proto::{Name, Right};
use ssc_sd::Target;
use ssc_xen::Xen;

const STATE: &str = "/run/memscan";

pub fn xen() -> Result<Xen> {
    Xen::open().context("cannot reach Xen: outside an SD, name a memory image with --file")
}

/// The VMs that this SD may read.
pub fn targets() -> Result<Vec<Target>> {
    let mut targets = ssc_sd::targets().context("cannot learn which VMs this SD may read")?;
    targets.retain(|target| target.rights.contains(Right::KernMem));
    Ok(targets)
}

pub fn choose(mut targets: Vec<Target>, vm: Option<&Name>) -> Result<Target> {
    targets.retain(|target| vm.is_none_or(|vm| *vm == target.name));
    match (targets.len(), vm) {
        (1, _) => Ok(targets.remove(0)),
        (0, None) => bail!("this SD may read no VM: run `ssc grant SD VM KERN_MEM`"),
        (0, Some(vm)) => bail!("this SD may not read {vm}: run `ssc grant SD {vm} KERN_MEM`"),
        _ => {
            let names: Vec<_> = targets.iter().map(|target| target.name.as_str()).collect();
            bail!("name one of this SD's VMs: {}", names.join(", "))
        }
    }
}

/// A reboot changes the domid, so what is here describes one boot.
pub fn folder(target: &Target) -> PathBuf {
    Path::new(STATE).join(format!("{}-{}", target.domid, target.name))
}

pub fn forget_all_but(targets: &[Target]) -> io::Result<()> {
    fs::create_dir_all(STATE)?;
    for entry in fs::read_dir(STATE)? {
        let path = entry?.path();
        if !targets.iter().any(|target| folder(target) == path) {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

pub struct Guest<'x> {
    pub name: String,
    pub memory: Box<dyn Memory + 'x>,
    folder: Option<PathBuf>,
}

impl<'x> Guest<'x> {
    pub fn open(xen: &'x Xen, target: &Target) -> Result<Self> {
        let memory = xen.memory_of(target.domid);
        let memory = memory.with_context(|| format!("cannot reach {}'s memory", target.name))?;
        let (name, folder) = (target.name.to_string(), Some(folder(target)));
        Ok(Self { name, memory: Box::new(memory), folder })
    }

    pub fn in_file(path: &Path, folder: Option<PathBuf>) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        if file.metadata()?.is_dir() {
            bail!("{name} is a folder: name a raw image of physical memory");
        }
        Ok(Self { name, memory: Box::new(file), folder })
    }

    pub fn kernel(&mut self) -> Result<Kernel> {
        self.remembered("kernel.json", Kernel::find)
    }

    pub fn baseline(&mut self, kernel: &Kernel) -> Result<Baseline> {
        self.remembered("baseline.json", |memory| Baseline::learn(memory, kernel))
    }

    /// Runs `work`, and names the guest in its error.
    pub fn read<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Memory) -> ssc_memscan::Result<T>,
    ) -> Result<T> {
        work(&mut *self.memory).with_context(|| self.name.clone())
    }

    /// Nothing is learnt twice, so a guest cannot get its changes taken for the new normal.
    fn remembered<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        learn: impl FnOnce(&mut dyn Memory) -> ssc_memscan::Result<T>,
    ) -> Result<T> {
        let Some(folder) = self.folder.clone() else { return self.read(learn) };
        let path = folder.join(name);
        if !path.exists() {
            let learnt = serde_json::to_vec(&self.read(learn)?)?;
            write_once(&folder, &path, &learnt)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let load = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        load().with_context(|| format!("cannot load {}", path.display()))
    }
}

/// Of two processes that race, the first wins, and neither sees half a file.
fn write_once(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use ssc_proto::Rights;

    use super::*;

    fn chosen(names: &[&str], vm: Option<&str>) -> String {
        let target =
            |name: &&str| Target { name: name.parse().unwrap(), domid: 1, rights: Rights::ALL };
        let vm = vm.map(|vm| vm.parse().unwrap());
        choose(names.iter().map(target).collect(), vm.as_ref())
            .map_or_else(|error| error.to_string(), |target| target.name.to_string())
    }

    #[test]
    fn a_vm_needs_naming_only_among_several() {
        assert_eq!(chosen(&["web"], None), "web");
        assert_eq!(chosen(&["web", "db"], Some("db")), "db");
        assert!(chosen(&["web", "db"], None).ends_with("web, db"));
        assert!(chosen(&["web"], Some("db")).contains("ssc grant SD db KERN_MEM"));
        assert!(chosen(&[], None).contains("may read no VM"));
    }
}
