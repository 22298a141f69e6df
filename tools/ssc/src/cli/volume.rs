//! The commands on volumes and their keys.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use ssc_proto::Name;
use ssc_proto::units::parse_size;
use ssc_volume::Kind;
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
        #[command(flatten)]
        encryption: Encryption,
    },
    /// Upload a disk image as a volume
    #[command(after_help = example("volume import root debian.qcow2 --for vault"))]
    Import {
        name: Name,
        file: PathBuf,
        /// The image's format [default: as its first bytes say]
        #[arg(long, value_parser = image_format())]
        format: Option<Format>,
        /// Overwrite the volume if it exists
        #[arg(long, visible_alias = "force")]
        replace: bool,
        #[command(flatten)]
        encryption: Encryption,
    },
    /// Download a volume as a sparse raw image, decrypting it if it is encrypted
    #[command(after_help = example("volume export data backup.img"))]
    Export(Export),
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
    /// Delete a volume, with its data and its key
    #[command(after_help = example("volume delete data"))]
    Delete { name: Name },
}

#[derive(Args)]
pub struct Export {
    pub name: Name,
    pub file: PathBuf,
    /// Overwrite the file if it exists
    #[arg(long, visible_alias = "force")]
    pub replace: bool,
    /// Keep an sd:crypt volume encrypted, for cryptsetup, and write its key to this file
    #[arg(long, value_name = "KEYFILE")]
    pub cryptsetup: Option<PathBuf>,
    /// Read a vault that is older than its recorded state
    #[arg(long)]
    pub accept_rollback: bool,
}

#[derive(Args)]
pub struct Encryption {
    /// Encrypt it on this machine for these SDs: crypt, vault, or both, nearest to the VM first
    // With its whole path, clap takes the list as one value.
    #[arg(long = "for", value_name = "KIND[+KIND]", value_parser = kinds)]
    pub kinds: Option<std::vec::Vec<Kind>>,
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Print your public key, which the operator needs to admit you
    #[command(after_help = example("key public > alice.pub"))]
    Public,
    /// List the keys of your encrypted volumes, without showing them
    #[command(after_help = example("key list"))]
    List(Style),
    /// Write those keys to a file, as a backup or for another machine
    #[command(after_help = example("key export keys.json"))]
    Export {
        file: PathBuf,
        /// Overwrite the file if it exists
        #[arg(long, visible_alias = "force")]
        replace: bool,
    },
    /// Add the keys in such a file to yours
    #[command(after_help = example("key import keys.json"))]
    Import {
        file: PathBuf,
        /// Where a volume has one key here and another there, take the file's
        #[arg(long, visible_alias = "force")]
        replace: bool,
    },
    /// Rewrite a volume that no VM is using under a new key; run it again if it is cut off
    #[command(after_help = example("key rotate data"))]
    Rotate {
        volume: Name,
        #[command(flatten)]
        encryption: Encryption,
        /// Go on from a vault that is older than its recorded state
        #[arg(long)]
        accept_rollback: bool,
    },
    /// Record the present state of your vaults, behind which they cannot be rolled back
    #[command(after_help = example("key record"))]
    Record,
}

fn kinds(text: &str) -> Result<Vec<Kind>, &'static str> {
    let kind = |word: &str| Kind::named(ssc_xlcfg::stock_name(word).unwrap_or(word.trim()));
    match text.split(['+', ',']).map(kind).collect::<Option<Vec<_>>>().as_deref() {
        Some(&[only]) => Ok(vec![only]),
        Some(&[near, far]) if near != far => Ok(vec![near, far]),
        _ => Err("give crypt, vault, crypt+vault or vault+crypt"),
    }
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
