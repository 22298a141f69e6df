//! A disk image on the tenant's machine.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ssc_crypto::{Digest, Hasher, SecretKey};
use ssc_proto::Name;
use ssc_proto::extents::MAX_EXTENT;
use ssc_volume::{Device, is_zero};
use ssc_xlcfg::Format;

use super::qcow2;
use crate::output;

pub const SECTOR: u64 = 512;

/// Uploaded as they are, these would make disks that no guest can read.
const FOREIGN: [(&[u8], &str, &str); 8] = [
    (b"KDMV", "a VMDK image", CONVERT),
    (b"vhdxfile", "a VHDX image", CONVERT),
    (b"conectix", "a VHD image", CONVERT),
    (b"QED\0", "a QED image", CONVERT),
    (b"<<< Oracle VM VirtualBox", "a VDI image", CONVERT),
    (b"\x1f\x8b\x08", "compressed with gzip", UNPACK),
    (b"\xfd7zXZ\0", "compressed with xz", UNPACK),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", UNPACK),
];
const CONVERT: &str = "change it with `qemu-img convert -O qcow2`";
const UNPACK: &str = "unpack it";

pub struct DiskImage {
    pub format: Format,
    /// As the guest will see it.
    pub size: u64,
    stored: Sparse,
}

impl DiskImage {
    pub fn open(path: &Path, format: Option<Format>) -> Result<Self> {
        let name = path.display();
        let stored = Sparse::open(path)?;
        ensure!(stored.length > 0, "{name} is empty: give it a size, as `truncate -s 1G` does");
        let mut header = Vec::new();
        ((&stored.file).take(SECTOR).read_to_end(&mut header))
            .with_context(|| format!("cannot read {name}"))?;
        let foreign = FOREIGN.iter().find(|(magic, ..)| header.starts_with(magic));
        let looks_like_qcow2 = header.starts_with(qcow2::MAGIC);
        let format = match (format, foreign) {
            (Some(format), _) => format,
            (None, Some((_, what, fix))) => {
                bail!("{name} is {what}: {fix}, or give its format as raw to upload it unchanged");
            }
            (None, None) if looks_like_qcow2 => Format::Qcow2,
            (None, None) => Format::Raw,
        };
        if format == Format::Raw && looks_like_qcow2 {
            output::warning(format_args!("{name} looks like qcow2, but is taken as raw, as asked"));
        }
        let size = match format {
            Format::Raw => stored.length,
            Format::Qcow2 => qcow2::inspect(path, &header)?,
        };
        Ok(Self { format, size: size.next_multiple_of(SECTOR), stored })
    }

    pub fn path(&self) -> &Path {
        &self.stored.path
    }

    /// The same for this file on every run. The mark tells the operator nothing of its folder.
    pub fn volume_name(&self, key: &SecretKey, suffix: &str) -> Name {
        let mark = Digest(key.derive("volume name", self.path().as_os_str().as_bytes()));
        let file = self.path().file_name().unwrap_or_default().to_string_lossy();
        let allowed = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
        let stem = file.chars().skip_while(|c| !c.is_ascii_alphanumeric()).map(allowed).take(40);
        let stem = Some(stem.collect::<String>()).filter(|stem| !stem.is_empty());
        let name = format!("{}-{mark:.8}{suffix}", stem.as_deref().unwrap_or("disk"));
        name.parse().expect("only allowed characters are kept")
    }

    /// Changes with the file's contents, and not with its date or its holes.
    pub fn origin(&self, key: &SecretKey) -> Result<Digest> {
        let mut hasher = Hasher::default();
        hasher.update(&[self.format as u8]);
        hasher.update(&self.stored.length.to_be_bytes());
        self.stored.walk(format!("Reading {}", self.path().display()), |offset, bytes| {
            if !is_zero(bytes) {
                hasher.update(&offset.to_be_bytes());
                hasher.update(bytes);
            }
            Ok(())
        })??;
        Ok(Digest(key.derive("volume origin", &hasher.finish().0)))
    }

    /// The bytes that the guest is to see.
    pub fn contents(&self) -> Result<Sparse> {
        match self.format {
            Format::Raw => Sparse::open(self.path()),
            // The open file outlives its name, so nothing is left behind.
            Format::Qcow2 => Sparse::open(qcow2::convert(self.path())?.path()),
        }
    }
}

pub type Visit<'v> = &'v mut dyn FnMut(u64, &[u8]) -> io::Result<()>;

/// What a volume can be made of.
pub trait Contents {
    fn length(&self) -> u64;
    /// As [`Sparse::walk`].
    fn visit(&self, title: String, visit: Visit) -> Result<io::Result<()>>;
}

/// A file or a block device, read without its holes.
pub struct Sparse {
    /// Canonical.
    path: PathBuf,
    pub(super) file: File,
    pub length: u64,
}

impl Sparse {
    fn open(given: &Path) -> Result<Self> {
        let open = || {
            let path = given.canonicalize()?;
            let kind = path.metadata()?.file_type();
            if !(kind.is_file() || kind.is_block_device()) {
                return Err(io::Error::other("it is neither a file nor a block device"));
            }
            let mut file = File::open(&path)?;
            let length = file.seek(SeekFrom::End(0))?;
            file.rewind()?;
            Ok(Self { path, file, length })
        };
        open().with_context(|| format!("cannot read the disk image {}", given.display()))
    }

    /// Visits, in order, each aligned block that may hold data. The inner error is the visitor's.
    pub fn walk(
        &self,
        title: String,
        mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> Result<io::Result<()>> {
        let progress = output::progress(title, self.length);
        let mut block = vec![0; MAX_EXTENT];
        let mut offset = 0;
        while offset < self.length {
            let Some(data) = next_data(&self.file, offset).filter(|data| *data < self.length)
            else {
                break;
            };
            offset = data - data % MAX_EXTENT as u64;
            let block = &mut block[..(self.length - offset).min(MAX_EXTENT as u64) as usize];
            (self.file.read_exact_at(block, offset))
                .with_context(|| format!("cannot read {}", self.path.display()))?;
            if let Err(error) = visit(offset, block) {
                return Ok(Err(error));
            }
            offset += block.len() as u64;
            progress.set_position(offset);
        }
        Ok(Ok(()))
    }
}

impl Contents for Sparse {
    fn length(&self) -> u64 {
        self.length
    }

    fn visit(&self, title: String, visit: Visit) -> Result<io::Result<()>> {
        self.walk(title, visit)
    }
}

pub fn next_data(file: &File, offset: u64) -> Option<u64> {
    match rustix::fs::seek(file, rustix::fs::SeekFrom::Data(offset)) {
        Err(rustix::io::Errno::NXIO) => None,
        // Block devices, and some file systems, cannot say where their holes are.
        found => Some(found.unwrap_or(offset)),
    }
}

/// Visits, in order, each aligned extent from `offset` on that may hold data.
pub fn walk(
    device: &mut dyn Device,
    title: String,
    mut offset: u64,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let (size, mut extent) = (device.size(), vec![0; MAX_EXTENT]);
    let progress = output::progress(title, size);
    while offset < size {
        let Some(data) = device.next_data(offset)?.filter(|data| *data < size) else { break };
        offset = offset.max(data - data % MAX_EXTENT as u64);
        let extent = &mut extent[..(size - offset).min(MAX_EXTENT as u64) as usize];
        device.read(offset, extent)?;
        visit(offset, extent)?;
        offset += extent.len() as u64;
        progress.set_position(offset);
    }
    Ok(())
}
