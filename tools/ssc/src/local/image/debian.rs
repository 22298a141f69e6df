//! Debian's packages, unpacked by mmdebstrap. No maintainer script runs, so no privilege is needed.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use tar::{Archive, EntryType};

use super::tree::{Node, Tree};
use crate::output;

/// The merged /usr, /bin/sh, and ordinary commands.
const ALWAYS: [&str; 3] = ["base-files", "dash", "busybox-static"];
const BUSYBOX: &str = "/usr/bin/busybox";
/// Documents, and what mmdebstrap takes from this machine.
const LEFT_OUT: [&str; 10] = [
    "usr/share/doc",
    "usr/share/info",
    "usr/share/lintian",
    "usr/share/locale",
    "usr/share/man",
    "etc/apt",
    "etc/hostname",
    "etc/resolv.conf",
    "var/cache/apt",
    "var/lib/apt",
];
const LOG_LINES: usize = 12;

pub fn base(packages: &[String]) -> Result<Tree> {
    let mut tree = unpack(fetch(packages)?).context("cannot read what mmdebstrap made")?;
    for applet in applets(&tree).context("cannot list BusyBox's commands")?.lines() {
        if !tree.has_command(applet) {
            tree.insert(&Path::new("usr/bin").join(applet), Node::Link(BUSYBOX.into()))?;
        }
    }
    for (path, line) in
        [("etc/passwd", "root:x:0:0::/root:/bin/sh\n"), ("etc/group", "root:x:0:\n")]
    {
        tree.insert(Path::new(path), Node::File { mode: 0o644, bytes: line.into() })?;
    }
    Ok(tree)
}

fn fetch(packages: &[String]) -> Result<File> {
    // `busybox` conflicts with the static one, which serves in its place.
    let wanted = packages.iter().map(String::as_str).filter(|package| *package != "busybox");
    let include = ALWAYS.into_iter().chain(wanted).collect::<Vec<_>>().join(",");
    let mode = if rustix::process::geteuid().is_root() { "root" } else { "chrootless" };
    let mut tarball = tempfile::tempfile().context("cannot make a file in $TMPDIR")?;
    let _spinner = output::spinner("Fetching Debian's packages");
    let ran = Command::new("mmdebstrap")
        .args(["--variant=extract", "--architectures=amd64", "--format=tar", "--skip=output/dev"])
        .args([&format!("--mode={mode}"), &format!("--include={include}"), "trixie", "-"])
        .stdout(tarball.try_clone()?)
        .output();
    let ran = match ran {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "mmdebstrap is missing: as root, run `apt-get install mmdebstrap \
             debian-archive-keyring`"
        ),
        ran => ran.context("cannot run mmdebstrap")?,
    };
    if !ran.status.success() {
        let log = String::from_utf8_lossy(&ran.stderr);
        let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("I: ")).collect();
        bail!(
            "mmdebstrap failed:\n{}\nCheck that each name in packages.txt is a Debian 13 package, \
             that Debian's mirrors can be reached, and that debian-archive-keyring is up to date.",
            lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
        );
    }
    tarball.rewind()?;
    Ok(tarball)
}

fn unpack(tarball: File) -> Result<Tree> {
    let mut tree = Tree::default();
    for entry in Archive::new(BufReader::new(tarball)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let path = path.strip_prefix(".").unwrap_or(&path);
        if LEFT_OUT.iter().any(|folder| path.starts_with(folder)) {
            continue;
        }
        let mode = entry.header().mode()? & 0o7777;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let node = match entry.header().entry_type() {
            EntryType::Directory => Node::Folder { mode },
            EntryType::Symlink => Node::Link(target),
            EntryType::Link => tree.get(&target).context("a hard link leads nowhere")?.clone(),
            EntryType::Regular => {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes)?;
                Node::File { mode, bytes }
            }
            _ => continue,
        };
        tree.insert(path, node)?;
    }
    Ok(tree)
}

/// Only BusyBox knows them. It runs from memory, as $TMPDIR may forbid programs.
fn applets(tree: &Tree) -> Result<String> {
    let mut program = File::from(memfd_create("busybox", MemfdFlags::empty())?);
    program.write_all(tree.file(Path::new(BUSYBOX)).context("the package has no program")?)?;
    let path = format!("/proc/self/fd/{}", program.as_raw_fd());
    let listed = Command::new(path).arg0("busybox").arg("--list").output()?;
    ensure!(listed.status.success(), "it ended with {}", listed.status);
    Ok(String::from_utf8(listed.stdout)?)
}
