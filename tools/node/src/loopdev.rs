//! Loop devices, by which blkback reaches a volume.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::program::run;
use crate::stored::about;

const DEVICES: &str = "/sys/block";

/// One use of a loop device. The kernel reuses the name, and never the sequence number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loop {
    name: String,
    sequence: String,
}

fn attribute(name: &str, attribute: &str) -> io::Result<String> {
    let path = Path::new(DEVICES).join(name).join(attribute);
    Ok(fs::read_to_string(&path).map_err(about(&path))?.trim_end().into())
}

impl Loop {
    pub fn attach(file: &Path, writable: bool) -> io::Result<Self> {
        let mut losetup = Command::new("losetup");
        losetup.args(["--find", "--show"]).args((!writable).then_some("--read-only")).arg(file);
        // The error is logged, and a volume's name is a tenant's text.
        let unnamed = |error: io::Error| {
            io::Error::other(error.to_string().replace(&*file.to_string_lossy(), "a volume"))
        };
        Self::named(run(&mut losetup, "").map_err(unnamed)?.trim().trim_start_matches("/dev/"))
    }

    fn named(name: &str) -> io::Result<Self> {
        Ok(Self { name: name.into(), sequence: attribute(name, "diskseq")? })
    }

    /// Every device whose file lies in `folder`.
    pub fn within(folder: &Path) -> io::Result<Vec<Self>> {
        let inside = |name: &String| {
            attribute(name, "loop/backing_file")
                .is_ok_and(|file| PathBuf::from(file).starts_with(folder))
        };
        (fs::read_dir(DEVICES)?.flatten())
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(inside)
            .map(|name| Self::named(&name))
            .collect()
    }

    /// Major and minor in hexadecimal, as blkback reads them.
    pub fn physical_device(&self) -> io::Result<String> {
        let number = attribute(&self.name, "dev")?;
        (number.split_once(':'))
            .and_then(|(major, minor)| major.parse::<u32>().ok().zip(minor.parse::<u32>().ok()))
            .map(|(major, minor)| format!("{major:x}:{minor:x}"))
            .ok_or_else(|| io::Error::other(format!("{number:?} is not a device number")))
    }

    pub fn is_attached(&self) -> bool {
        attribute(&self.name, "diskseq").is_ok_and(|sequence| sequence == self.sequence)
    }

    /// A device that is still open lets go of its file when it is closed.
    pub fn detach(devices: &[Self]) -> io::Result<()> {
        let paths: Vec<_> = (devices.iter().filter(|device| device.is_attached()))
            .map(|device| format!("/dev/{}", device.name))
            .collect();
        if !paths.is_empty() {
            run(Command::new("losetup").arg("--detach").args(paths), "")?;
        }
        Ok(())
    }
}
