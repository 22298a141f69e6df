//! The commands on programs in the dependency language.

use std::path::PathBuf;

use clap::{Subcommand, ValueEnum};

use super::example;

#[derive(Subcommand)]
pub enum ProgramCommand {
    /// Start all that a program describes, service domains first
    #[command(after_help = example("apply shop.ssc --dry-run"))]
    Apply {
        #[arg(value_name = "FILE.ssc")]
        file: PathBuf,
        /// Only show what would be done
        #[arg(short = 'n', long)]
        dry_run: bool,
        /// Stay, and attest and apply again whenever the host has rebooted
        #[arg(short, long, conflicts_with = "dry_run")]
        watch: bool,
    },
    /// Stop a program's VMs; their volumes stay
    #[command(after_help = example("delete shop.ssc"))]
    Delete {
        #[arg(value_name = "FILE.ssc")]
        file: PathBuf,
        /// Do not wait for the guests to power off
        #[arg(long)]
        now: bool,
    },
    /// Draw a program, with the VMs that must share a host
    #[command(after_help = example("graph shop.ssc -o shop.svg"))]
    Graph {
        #[arg(value_name = "FILE.ssc")]
        file: PathBuf,
        /// [default: as the output's name says, or else svg]
        #[arg(long, ignore_case = true)]
        format: Option<Drawing>,
        /// [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Drawing {
    Svg,
    Dot,
}
