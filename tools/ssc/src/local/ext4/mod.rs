//! Finds the inodes and blocks of files in an ext2, ext3 or ext4 image, by `debugfs`.

mod contents;
pub mod partitions;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::FileType;
use ssc_volume::BLOCK;
use ssc_volume::guard::{INODE, Manifest};

use crate::local::tool;

const ROOT: u64 = 2;
const NEEDS_RECOVERY: u64 = 0x4;
const INLINE_DATA: u64 = 0x8000;
const MAX_LINKS: usize = 40;
/// A shorter link is stored where the inode's map of blocks would be.
const MAP: std::ops::Range<usize> = 40..100;

pub struct FileSystem<'f> {
    image: &'f File,
    start: u64,
    block: u64,
    /// By inode, the first path that led to it.
    included: BTreeMap<u64, String>,
}

#[derive(Clone)]
struct Child {
    inode: u64,
    kind: FileType,
    name: String,
}

impl Child {
    fn root() -> Self {
        Self { inode: ROOT, kind: FileType::Directory, name: String::new() }
    }
}

struct Stored {
    inode: (u64, Vec<u8>),
    blocks: Vec<u64>,
}

impl<'f> FileSystem<'f> {
    pub fn open(image: &'f File, start: u64) -> Result<Option<Self>> {
        let mut head = [0; 1024];
        if image.read_exact_at(&mut head, start + 1024).is_err() || number(&head[56..58]) != 0xef53
        {
            return Ok(None);
        }
        let (block, features) = (1024 << number(&head[24..28]).min(8), number(&head[96..100]));
        ensure!(
            features & NEEDS_RECOVERY == 0,
            "it is mounted, or was not shut down: run e2fsck on it"
        );
        ensure!(features & INLINE_DATA == 0, "the inline_data feature is not supported");
        ensure!(block <= BLOCK as u64, "blocks over {BLOCK} bytes are not supported");
        Ok(Some(Self { image, start, block, included: BTreeMap::new() }))
    }

    /// Takes in a file, or a folder with all that it holds, and each link on the way to it.
    pub fn include(&mut self, path: &str) -> Result<bool> {
        let root = Child::root();
        let mut ahead: Vec<String> = path.rsplit('/').map(Into::into).collect();
        let (mut here, mut links) = (root.clone(), Vec::new());
        while let Some(name) = ahead.pop() {
            if name.is_empty() {
                continue;
            } else if here.kind != FileType::Directory || links.len() > MAX_LINKS {
                return Ok(false);
            }
            let children = self.list(&[here.inode])?.remove(0);
            let Some(child) = children.into_iter().find(|child| child.name == name) else {
                return Ok(false);
            };
            if child.kind != FileType::Symlink {
                here = child;
                continue;
            }
            let target = self.target(child.inode)?;
            here = if target.starts_with('/') { root.clone() } else { here };
            ahead.extend(target.rsplit('/').map(Into::into));
            links.push((child.inode, format!("the link {name} to {target}")));
        }
        self.included.extend(links);
        let top = Child { name: path.trim_end_matches('/').into(), ..here };
        for Child { inode, name, .. } in self.tree(top)? {
            self.included.entry(inode).or_insert(if name.is_empty() { "/".into() } else { name });
        }
        Ok(true)
    }

    /// `top` and all below it, each named by its path.
    fn tree(&self, top: Child) -> Result<Vec<Child>> {
        let (mut level, mut seen, mut all) = (vec![top], BTreeSet::new(), Vec::new());
        while !level.is_empty() {
            all.extend_from_slice(&level);
            level.retain(|child| child.kind == FileType::Directory && seen.insert(child.inode));
            let listings =
                self.list(&level.iter().map(|folder| folder.inode).collect::<Vec<_>>())?;
            let within = |(folder, children): (Child, Vec<Child>)| {
                let own = children
                    .into_iter()
                    .filter(|child| ![".", ".."].contains(&child.name.as_str()));
                own.map(move |child| Child {
                    name: format!("{}/{}", folder.name, child.name),
                    ..child
                })
            };
            level = level.into_iter().zip(listings).flat_map(within).collect();
        }
        Ok(all)
    }

    pub fn hash(&self, manifest: &mut Manifest) -> Result<()> {
        let stored = self.locate(&self.included.keys().copied().collect::<Vec<_>>())?;
        for (path, Stored { inode, blocks }) in self.included.values().zip(stored) {
            manifest.add(path, inode.0, &inode.1);
            for offset in blocks {
                manifest.add(path, offset, &self.read(offset, self.block as usize)?);
            }
        }
        Ok(())
    }

    fn target(&self, link: u64) -> Result<String> {
        let Stored { inode: (_, inode), blocks } = self.locate(&[link])?.remove(0);
        let length = (number(&inode[4..8]) as usize).min(BLOCK);
        let bytes = match blocks.first() {
            Some(block) => self.read(*block, length)?,
            None => inode[MAP].iter().copied().take(length).collect(),
        };
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    fn list(&self, folders: &[u64]) -> Result<Vec<Vec<Child>>> {
        // /INODE/MODE/UID/GID/NAME/SIZE/
        let child = |line: &str| match line.split('/').collect::<Vec<_>>()[..] {
            ["", inode, mode, _, _, name, _, ""] => {
                let kind = FileType::from_raw_mode(u32::from_str_radix(mode, 8)?);
                Ok(Child { inode: inode.parse()?, kind, name: name.into() })
            }
            _ => bail!("a name in a folder has a line break, near {line:?}"),
        };
        let is_used = |line: &&str| !line.is_empty() && !line.starts_with("/0/");
        let listings = self.ask("ls -p <{}>", folders)?;
        listings
            .iter()
            .map(|listing| listing.lines().filter(is_used).map(child).collect())
            .collect()
    }

    /// The blocks include those of a large file's own map.
    fn locate(&self, inodes: &[u64]) -> Result<Vec<Stored>> {
        let at = |block: &str| Ok(self.start + block.parse::<u64>()? * self.block);
        let stored = |(place, blocks): (String, String)| {
            let place = place
                .split_once("located at block ")
                .and_then(|(_, rest)| rest.split_once(", offset 0x"));
            let (block, offset) = place.context("debugfs did not place an inode")?;
            let offset = at(block)? + u64::from_str_radix(offset.trim(), 16)?;
            let inode = self.read(offset, INODE)?;
            let blocks = blocks.split_whitespace().filter(|_| has_map(&inode)).map(at);
            Ok(Stored { blocks: blocks.collect::<Result<_>>()?, inode: (offset, inode) })
        };
        self.ask("imap <{}>", inodes)?
            .into_iter()
            .zip(self.ask("blocks <{}>", inodes)?)
            .map(stored)
            .collect()
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.image.read_exact_at(&mut bytes, offset).context("the image is cut short")?;
        Ok(bytes)
    }

    /// One answer for each inode, whose number takes the place of `{}`.
    fn ask(&self, command: &str, inodes: &[u64]) -> Result<Vec<String>> {
        let program = tool::find("debugfs")
            .context("reading a disk image needs debugfs: install e2fsprogs")?;
        let mut script = tempfile::NamedTempFile::with_prefix("ssc-")?;
        inodes.iter().try_for_each(|inode| {
            writeln!(script, "{}", command.replace("{}", &inode.to_string()))
        })?;
        let mut debugfs = Command::new(program);
        debugfs.arg("-f").arg(script.path()).arg(format!("/proc/self/fd/0?offset={}", self.start));
        let ran = debugfs
            .env("LC_ALL", "C")
            .stdin(self.image.try_clone()?)
            .output()
            .context("cannot run debugfs")?;
        // It ends well whatever happens, and its first line is its version.
        if let Some(complaint) = String::from_utf8_lossy(&ran.stderr).lines().nth(1) {
            bail!("debugfs says {complaint:?}: run e2fsck on the image");
        }
        let text = format!("\n{}", String::from_utf8_lossy(&ran.stdout));
        let after_echo = |part: &str| part.split_once('\n').unwrap_or_default().1.into();
        let answers: Vec<_> = text.split("\ndebugfs: ").skip(1).map(after_echo).collect();
        ensure!(
            ran.status.success() && answers.len() == inodes.len(),
            "debugfs did not answer ({})",
            ran.status
        );
        Ok(answers)
    }
}

/// debugfs would take a short link's text, or a device's number, for blocks.
fn has_map(inode: &[u8]) -> bool {
    match FileType::from_raw_mode(number(&inode[..2]) as u32) {
        FileType::Symlink => number(&inode[4..8]) >= MAP.len() as u64,
        kind => matches!(kind, FileType::RegularFile | FileType::Directory),
    }
}

/// Little-endian.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| (number << 8) | u64::from(*byte))
}
