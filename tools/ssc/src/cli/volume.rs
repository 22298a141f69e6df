//! The commands on volumes.

use std::path::PathBuf;

use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ssc_proto::Name;
use ssc_proto::units::parse_size;
use ssc_xlcfg::Format;

use super::{Style, example};
use crate::local::disk::SECTOR;

#[derive(Subcommand)]
pub enum VolumeCommand {
    /// Make a volume of zeroes
    #[command(after_help = example("volume create data 10G"))]
    Create {
        name: Name,
        /// With a unit, such as 512M or 10G
        #[arg(value_parser = volume_size)]
        size: u64,
    },
    /// Upload a disk image as a volume
    #[command(after_help = example("volume import root debian.qcow2"))]
    Import {
        name: Name,
        file: PathBuf,
        /// The image's format [default: as its first bytes say]
        #[arg(long, value_parser = image_format())]
        format: Option<Format>,
        /// Overwrite the volume if it exists
        #[arg(long, visible_alias = "force")]
        replace: bool,
    },
    /// Download a volume as a sparse raw image
    #[command(after_help = example("volume export data backup.img"))]
    Export {
        name: Name,
        file: PathBuf,
        /// Overwrite the file if it exists
        #[arg(long, visible_alias = "force")]
        replace: bool,
    },
    /// Grow a volume that no VM is using
    #[command(after_help = example("volume resize data 20G"))]
    Resize {
        name: Name,
        /// The new size, with a unit
        #[arg(value_parser = volume_size)]
        size: u64,
    },
    /// List your volumes
    #[command(after_help = example("volume list"))]
    List(Style),
    /// Delete a volume and its data
    #[command(after_help = example("volume delete data"))]
    Delete { name: Name },
}

fn volume_size(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        0 => Err("a volume cannot be empty: give a size such as 512M".into()),
        size => Ok(size.next_multiple_of(SECTOR)),
    }
}

fn image_format() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(["raw", "qcow2"])
        .map(|name| if name == "raw" { Format::Raw } else { Format::Qcow2 })
}
