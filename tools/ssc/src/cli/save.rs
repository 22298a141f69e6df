//! Saves, checkpoints and migration.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use ssc_proto::Name;

use super::{Linger, Style, Target, example, seconds};

#[derive(Subcommand)]
pub enum SaveCommand {
    /// Write a running VM to a file that only your key opens, and end it; its volumes stay
    #[command(after_help = example("save web web.save"))]
    Save {
        #[command(flatten)]
        target: Target,
        file: PathBuf,
        /// Let it run on afterwards
        #[arg(short = 'c', long)]
        keep_running: bool,
        /// Overwrite the file if it exists
        #[arg(long, visible_alias = "force")]
        replace: bool,
    },
    /// Resume a VM from a save or a checkpoint, with its devices, rights and vTPM
    #[command(after_help = example("restore web.save\n  ssc restore checkpoint:web@12 --replace"))]
    Restore(Restore),
    /// Move a running VM, and all that is connected to it, to another host
    #[command(after_help = example("migrate web other.example"))]
    Migrate(Migrate),
    /// List or delete what sd:checkpoint has stored
    #[command(subcommand, after_help = example("checkpoint list web"))]
    Checkpoint(CheckpointCommand),
    /// Check every byte of a save or a checkpoint, and describe it
    #[command(after_help = example("verify web.save\n  ssc verify checkpoint:web"))]
    Verify {
        /// A save, which needs no host, or checkpoint:VM[@NUMBER]
        file: PathBuf,
        #[command(flatten)]
        style: Style,
    },
}

#[derive(Subcommand)]
pub enum CheckpointCommand {
    /// List the checkpoints on the host's storage
    #[command(after_help = example("checkpoint list web"))]
    List {
        vm: Option<Name>,
        #[command(flatten)]
        style: Style,
    },
    /// Delete all of a VM's checkpoints
    #[command(after_help = example("checkpoint delete web"))]
    Delete { vm: Name },
}

#[derive(Args)]
pub struct Restore {
    /// A save, or checkpoint:VM for that VM's latest, or checkpoint:VM@NUMBER
    pub file: PathBuf,
    /// Attach to its console
    #[arg(short, long)]
    pub console: bool,
    /// Leave it paused
    #[arg(short, long)]
    pub paused: bool,
    /// Go on although its volumes or vTPM have been used since; this can corrupt them
    #[arg(long)]
    pub force: bool,
    /// Overwrite its volumes with the checkpoint's
    #[arg(long)]
    pub replace: bool,
    /// Give no SD its rights back, and wait for no monitor
    #[arg(long)]
    pub without_rights: bool,
    #[command(flatten)]
    pub linger: Linger,
}

#[derive(Args)]
pub struct Migrate {
    #[command(flatten)]
    pub target: Target,
    /// The other host, as for `ssc login`; in a cloud, leave it out
    pub address: Option<String>,
    /// Refuse a guest whose last copy of memory would take longer than this
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    pub max_pause: Duration,
    /// Let the SDs start without what they know, such as a firewall's connections
    #[arg(long)]
    pub without_state: bool,
    /// Settle an earlier move although one of its hosts has died; be sure that it has
    #[arg(long)]
    pub force: bool,
}
