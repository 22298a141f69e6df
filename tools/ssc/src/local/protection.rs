//! What `sd:integrity` guards: the tenant's list of paths, and their hashes in an image.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use ssc_proto::bundle::Bundle;
use ssc_proto::sd::MAX_PARCEL;
use ssc_volume::guard::Manifest;

use super::disk::DiskImage;
use super::ext4::{FileSystem, partitions};

/// One absolute path on each line. A line that starts with `#` is a comment.
pub fn paths(config: &Bundle) -> Result<BTreeSet<String>> {
    let mut paths = BTreeSet::new();
    for (file, bytes) in &config.0 {
        for (line, number) in String::from_utf8_lossy(bytes).lines().map(str::trim).zip(1..) {
            let path = line.trim_matches(['"', '\'']);
            if !(line.is_empty() || line.starts_with('#')) {
                ensure!(
                    path.starts_with('/'),
                    "{file}:{number}: write one path, from the file system's root, such as /usr/bin"
                );
                paths.insert(path.to_string());
            }
        }
    }
    ensure!(!paths.is_empty(), "the list names nothing to protect: add a line such as /usr/bin");
    Ok(paths)
}

/// Hashes those of `paths` that are in any of the image's file systems, and returns which.
pub fn hash<'p>(
    image: &DiskImage,
    paths: &'p BTreeSet<String>,
) -> Result<(Vec<u8>, Vec<&'p String>)> {
    let (shown, contents) = (image.path().display(), image.contents()?);
    let (mut manifest, mut found) = (Manifest::default(), Vec::new());
    for start in partitions::starts(&contents.file) {
        let mut hash = || -> Result<()> {
            let Some(mut files) = FileSystem::open(&contents.file, start)? else { return Ok(()) };
            for path in paths {
                found.extend(files.include(path)?.then_some(path));
            }
            files.hash(&mut manifest)
        };
        hash().with_context(|| format!("cannot hash the files in {shown}"))?;
    }
    let encoded = manifest.encode()?;
    ensure!(
        encoded.len() <= MAX_PARCEL,
        "the protected files in {shown} are over about 1.3 GiB: name fewer"
    );
    Ok((encoded, found))
}
