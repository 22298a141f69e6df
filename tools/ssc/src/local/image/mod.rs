//! A tenant's own service image: a compressed initramfs, to which domB adds the agent.

mod debian;
mod recipe;
mod tree;

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ssc_proto::spec::MAX_RAMDISK;
use ssc_proto::units::format_size;
use ssc_xlcfg::SERVICE_MEMORY_MIB;

pub use recipe::Recipe;
use tree::{NEWC_MAGIC, Node, Tree};

const ZSTD_LEVEL: i32 = 9;
const MAX_UNPACKED: u64 = 16 << 30;

pub fn build(recipe: Recipe) -> Result<Vec<u8>> {
    let mut tree = debian::base(&recipe.packages)?;
    for (path, node) in recipe.files {
        tree.insert(&path, node).with_context(|| format!("cannot add /{}", path.display()))?;
    }
    for program in recipe.programs {
        if let Some(missing) = missing_interpreter(&tree, &program.bytes) {
            anyhow::bail!(
                "{} needs {missing}, which is not in the image: add its package to packages.txt",
                program.source.display()
            );
        }
        tree.insert(&program.path, Node::File { mode: 0o755, bytes: program.bytes })?;
    }
    let mut packer = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
    packer.include_checksum(true)?;
    tree.write_cpio(&mut packer)?;
    let image = packer.finish()?;
    let (size, most) = (format_size(image.len() as u64), format_size(MAX_RAMDISK));
    ensure!(image.len() as u64 <= MAX_RAMDISK, "the image would be {size}: keep it to {most}");
    Ok(image)
}

/// Found here, it is a clear error. In the SD it would be a bare "not found".
fn missing_interpreter(tree: &Tree, program: &[u8]) -> Option<String> {
    let line = program.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let mut words = std::str::from_utf8(line).ok()?.split_whitespace();
    let interpreter = words.next()?;
    if tree.file(Path::new(interpreter)).is_none() {
        return Some(interpreter.into());
    }
    let is_command = |word: &&str| !word.starts_with('-') && !word.contains('=');
    let command = words.find(is_command).filter(|_| interpreter.ends_with("/env"))?;
    (!tree.has_command(command)).then(|| command.into())
}

/// The memory, in MiB, in which an image unpacks and leaves its service as much as a stock one has.
pub fn memory_for(image: &[u8]) -> Result<u32> {
    let measure = || {
        let mut archive: Box<dyn Read> = match image {
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::new(image)?),
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(image)),
            _ => Box::new(image),
        };
        let mut magic = [0; NEWC_MAGIC.len()];
        archive.read_exact(&mut magic)?;
        ensure!(magic == NEWC_MAGIC.as_bytes(), "it is not an initramfs");
        let size = io::copy(&mut archive.take(MAX_UNPACKED), &mut io::sink())?;
        ensure!(size < MAX_UNPACKED, "it unpacks to over {}", format_size(MAX_UNPACKED));
        Ok(size)
    };
    let unpacked = measure().context("the image is not a whole one from `ssc sd build`")?;
    // Linux holds the packed copy while it unpacks, and lets files fill only half of memory.
    let mib = (image.len() as u64 + 2 * unpacked).div_ceil(1 << 20);
    Ok(SERVICE_MEMORY_MIB + (mib as u32).next_multiple_of(16))
}
