//! Turns a qcow2 image into a raw one, by `qemu-img`.
//!
//! An image may name other files for `qemu-img` to read. A downloaded one could so put any file of
//! the tenant's on the operator's disk, and is therefore refused before `qemu-img` sees it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish};
use tempfile::NamedTempFile;

pub const MAGIC: &[u8] = b"QFI\xfb";
const EXTERNAL_DATA_FILE: u64 = 1 << 2;
/// How `qemu-img check` reports wasted space, which harms no data.
const ONLY_LEAKS: i32 = 3;

/// Checks that the image with this header can be converted, and returns its virtual size.
pub fn inspect(path: &Path, header: &[u8]) -> Result<u64> {
    let name = path.display();
    ensure!(header.starts_with(MAGIC), "{name} is not a qcow2 image: give its format as raw");
    ensure!(header.len() >= 80, "{name} is cut short: get the whole image");
    let field = |at: usize, width: usize| {
        header[at..][..width].iter().fold(0u64, |number, byte| (number << 8) | u64::from(*byte))
    };
    let (version, backing_file, size, cipher) =
        (field(4, 4), field(8, 8), field(24, 8), field(32, 4));
    let obstacle = match version {
        2 | 3 if backing_file != 0 => "has a backing file",
        2 | 3 if cipher != 0 => "is encrypted",
        3 if field(72, 8) & EXTERNAL_DATA_FILE != 0 => "has an external data file",
        2 | 3 => {
            ensure!(
                (1..1 << 62).contains(&size),
                "{name} claims a size of {size}: get a good copy"
            );
            qemu_img()?;
            return Ok(size);
        }
        _ => "is not of qcow2's version 2 or 3",
    };
    bail!("{name} {obstacle}: if you trust it, make a plain copy with `qemu-img convert -O qcow2`")
}

/// `image` must be absolute, or `qemu-img` could take it for an option or a URL.
pub fn convert(image: &Path) -> Result<NamedTempFile> {
    let spinner = ProgressBar::new_spinner()
        .with_message("Converting from qcow2")
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    // `convert` alone would read the lost part of a truncated image as zeroes.
    run(&["check", "-f", "qcow2"], &[image], &[0, ONLY_LEAKS]).with_context(|| {
        format!("{} is damaged or in use; `qemu-img check` says more", image.display())
    })?;
    let raw = NamedTempFile::with_prefix("ssc-")
        .context("cannot make a temporary file; set TMPDIR to a folder of your own")?;
    run(&["convert", "-f", "qcow2", "-O", "raw"], &[image, raw.path()], &[0]).with_context(
        || format!("cannot convert {}; TMPDIR must have room for its contents", image.display()),
    )?;
    Ok(raw)
}

fn run(options: &[&str], files: &[&Path], successes: &[i32]) -> Result<()> {
    let output = Command::new(qemu_img()?).args(options).args(files).stdin(Stdio::null()).output();
    let output = output.context("cannot run qemu-img")?;
    if !output.status.code().is_some_and(|code| successes.contains(&code)) {
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!("{} ({})", complaint.lines().next().unwrap_or("qemu-img failed"), output.status);
    }
    Ok(())
}

fn qemu_img() -> Result<PathBuf> {
    super::tool::find("qemu-img")
        .context("a qcow2 image needs qemu-img: install qemu-utils, or use a raw image")
}
