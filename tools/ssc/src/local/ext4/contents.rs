//! Reads whole files out of an image.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rustix::fs::FileType;

use super::{Child, FileSystem};
use crate::local::files::read;

/// Files that are copied out at once.
const BATCH: usize = 256;

impl FileSystem<'_> {
    /// Visits each regular file that is `wanted` for its path and its first block.
    pub fn each_file(
        &self,
        wanted: impl Fn(&str, &[u8]) -> bool,
        mut visit: impl FnMut(&str, &[u8]),
    ) -> Result<()> {
        let files = self.tree(Child::root())?.into_iter().rev();
        let files = files.filter(|child| child.kind == FileType::RegularFile);
        let paths: BTreeMap<_, _> = files.map(|child| (child.inode, child.name)).collect();
        let (inodes, mut chosen) = (paths.keys().copied().collect::<Vec<_>>(), Vec::new());
        for (inode, answer) in inodes.iter().zip(self.ask("bmap <{}> 0", &inodes)?) {
            let block = answer.split_whitespace().next().and_then(|it| it.parse::<u32>().ok());
            let block = u64::from(block.context("debugfs did not place a file")?);
            let start = self.read(self.start + block * self.block, self.block as usize)?;
            chosen.extend((block != 0 && wanted(&paths[inode], &start)).then_some(*inode));
        }
        for batch in chosen.chunks(BATCH) {
            let folder = tempfile::TempDir::with_prefix("ssc-")?;
            let path = folder.path().display().to_string();
            ensure!(!path.contains(['"', '\n', '{']), "debugfs would misread {path}: set TMPDIR");
            self.ask(&format!("dump <{{}}> \"{path}/{{}}\""), batch)?;
            for inode in batch {
                visit(&paths[inode], &read(&folder.path().join(inode.to_string()))?);
            }
        }
        Ok(())
    }
}
