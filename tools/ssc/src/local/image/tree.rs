//! An image's files, in memory. Its links are followed within it, and never onto this machine.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

pub const NEWC_MAGIC: &str = "070701";
const MAX_LINKS: u32 = 40;
const PATH: [&str; 4] = ["usr/local/sbin", "usr/local/bin", "usr/sbin", "usr/bin"];

#[derive(Clone)]
pub enum Node {
    Folder { mode: u32 },
    File { mode: u32, bytes: Vec<u8> },
    Link(PathBuf),
}

/// Each path is relative and passes through no link. A folder sorts before what it holds.
#[derive(Default)]
pub struct Tree(BTreeMap<PathBuf, Node>);

impl Tree {
    /// Replaces a file or a link. A folder merges with a folder, or with a link to one.
    pub fn insert(&mut self, path: &Path, node: Node) -> Result<()> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let path = match node {
            Node::Folder { .. } => self.resolve(path)?,
            _ => self.resolve(parent)?.join(name),
        };
        let is_folder = |node: &Node| matches!(node, Node::Folder { .. });
        for folder in path.ancestors().skip(1).filter(|folder| folder.file_name().is_some()) {
            if !is_folder(self.0.entry(folder.into()).or_insert(Node::Folder { mode: 0o755 })) {
                bail!("/{} is a file in the image", folder.display());
            }
        }
        match (self.0.get(&path).map(is_folder), is_folder(&node)) {
            (Some(true), true) => {}
            (Some(true), false) => bail!("/{} is a folder in the image", path.display()),
            _ if path.file_name().is_none() => {}
            _ => drop(self.0.insert(path, node)),
        }
        Ok(())
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.0.get(&self.resolve(path).ok()?)
    }

    pub fn file(&self, path: &Path) -> Option<&[u8]> {
        match self.get(path)? {
            Node::File { bytes, .. } => Some(bytes),
            _ => None,
        }
    }

    pub fn has_command(&self, name: &str) -> bool {
        PATH.iter().any(|folder| self.file(&Path::new(folder).join(name)).is_some())
    }

    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let mut links_left = MAX_LINKS;
        (self.walk(PathBuf::new(), path, &mut links_left))
            .with_context(|| format!("the links in {} form a loop", path.display()))
    }

    fn walk(&self, mut at: PathBuf, path: &Path, links_left: &mut u32) -> Option<PathBuf> {
        for component in path.components() {
            match component {
                Component::RootDir => at.clear(),
                Component::ParentDir => drop(at.pop()),
                Component::Normal(name) => match self.0.get(&at.join(name)) {
                    Some(Node::Link(target)) => {
                        *links_left = links_left.checked_sub(1)?;
                        at = self.walk(at, target, links_left)?;
                    }
                    _ => at.push(name),
                },
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Some(at)
    }

    /// All belongs to root and dates from 1970, so the same files always make the same archive.
    pub fn write_cpio(&self, out: &mut impl Write) -> Result<()> {
        for ((path, node), inode) in self.0.iter().zip(1..) {
            let (mode, contents) = match node {
                Node::Folder { mode } => (0o040000 | mode, &[][..]),
                Node::File { mode, bytes } => (0o100000 | mode, &bytes[..]),
                Node::Link(target) => (0o120777, target.as_os_str().as_bytes()),
            };
            write_entry(out, inode, mode, path.as_os_str().as_bytes(), contents)
                .with_context(|| format!("cannot pack /{}", path.display()))?;
        }
        write_entry(out, 0, 0, b"TRAILER!!!", &[])
    }
}

fn write_entry(
    out: &mut impl Write,
    inode: u32,
    mode: u32,
    name: &[u8],
    body: &[u8],
) -> Result<()> {
    let size = u32::try_from(body.len()).context("a file must be under 4 GiB")?;
    let (links, name_size) = (1, name.len() as u32 + 1);
    let fields = [inode, mode, 0, 0, links, 0, size, 0, 0, 0, 0, name_size, 0];
    let fields = fields.map(|field| format!("{field:08x}")).concat();
    let header = [NEWC_MAGIC.as_bytes(), fields.as_bytes(), name, b"\0"].concat();
    for part in [&header, body] {
        out.write_all(part)?;
        out.write_all(&[0; 3][..part.len().next_multiple_of(4) - part.len()])?;
    }
    Ok(())
}
