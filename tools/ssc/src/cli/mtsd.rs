//! The commands about service domains that the operator offers.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use ssc_proto::mtsd::Image;

use super::{Style, example};

#[derive(Args)]
pub struct Which {
    /// meter or compliance
    #[arg(value_name = "MTSD")]
    pub image: Image,
}

#[derive(Subcommand)]
pub enum MtsdCommand {
    /// Show the operator's offers and your agreements, each with its manifest
    #[command(visible_alias = "list", after_help = example("mtsd offers"))]
    Offers(Style),
    /// Fetch an offer's database of code, to try it in an sd:patagonix of your own
    #[command(after_help = example("mtsd database compliance approved.code"))]
    Database {
        #[command(flatten)]
        which: Which,
        /// A new file
        file: PathBuf,
    },
    /// Sign an offer and start its MTSD, which you cannot end alone. It also restarts one
    #[command(after_help = example("mtsd accept meter"))]
    Accept(Which),
    /// Fetch, verify and show a new report
    #[command(after_help = example("mtsd report meter -o june.report"))]
    Report {
        #[command(flatten)]
        which: Which,
        /// Also keep it, with its proof, for `mtsd verify`
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        style: Style,
    },
    /// Verify a report, without a host. Each passes once, and none after a later one
    #[command(after_help = example("mtsd verify june.report"))]
    Verify {
        file: PathBuf,
        /// Check an old report: do not refuse it as a replay
        #[arg(long)]
        again: bool,
        #[command(flatten)]
        style: Style,
    },
    /// Sign your half of a release. It ends once the operator has signed too
    #[command(after_help = example("mtsd release meter"))]
    Release(Which),
}
