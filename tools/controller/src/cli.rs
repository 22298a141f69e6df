//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, value_parser};
use ssc_cloud::{Address, Pool};
use ssc_proto::Name;
use ssc_proto::units::parse_size;

macro_rules! example {
    ($($line:literal),+) => { concat!("Example:", $("\n  ssc-controller ", $line),+) };
}

/// Keeps track of a cloud's hosts, and places programs on them.
///
/// Its key and settings are in $SSC_CONTROLLER_HOME, by default /var/lib/ssc-controller.
#[derive(Parser)]
#[command(name = "ssc-controller", version, after_help = example!(
    "init --etcd http://127.0.0.1:2379 --address c1.example",
    "host add h1 h1.invitation",
    "run"
))]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a cloud, or change its settings. What is not named stays as it is
    #[command(after_help = example!(
        "init --etcd http://127.0.0.1:2379 --address c1.example,c2.example",
        "init --large-group 64G"
    ))]
    Init(Init),
    /// Serve hosts whenever this controller leads
    #[command(after_help = example!("run --listen 192.0.2.1:7444"))]
    Run {
        /// Port 7444 of every address by default
        #[arg(long, value_name = "IP:PORT")]
        listen: Option<SocketAddr>,
    },
    /// Say which hosts belong to the cloud. `sscadm hosts` on any of them lists them
    #[command(subcommand, after_help = example!("host add h1 h1.invitation"))]
    Host(HostCommand),
}

#[derive(Args)]
pub struct Init {
    /// etcd's members
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    pub etcd: Vec<String>,
    /// The authority that certifies etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd_cert", "etcd_key"])]
    pub etcd_ca: Option<PathBuf>,
    /// This controller's certificate for etcd
    #[arg(long, value_name = "FILE", requires = "etcd_ca")]
    pub etcd_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "etcd_ca")]
    pub etcd_key: Option<PathBuf>,
    /// Where hosts find the controllers: all of them
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    pub address: Vec<Address>,
    /// How long a host may be silent before it is down; 30 at first
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(3..=3600))]
    pub lease: Option<u32>,
    /// VMs that must share a host, and have more memory, go to the large pool; 32G at first
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub large_group: Option<u64>,
}

#[derive(Subcommand)]
pub enum HostCommand {
    /// Write the secret file that a host's `sscadm host init --join` takes
    #[command(after_help = example!("host add h9 h9.invitation --pool large"))]
    Add {
        name: Name,
        file: PathBuf,
        /// A large host takes only oversized groups, and a dashboard host asks for placements
        #[arg(long, default_value = "general", value_parser = pool())]
        pool: Pool,
    },
    /// Shut a host out. Its VMs run on, and count as lost until it is added again
    #[command(after_help = example!("host remove h1"))]
    Remove { name: Name },
}

fn pool() -> impl TypedValueParser<Value = Pool> {
    PossibleValuesParser::new(["general", "large", "dashboard"])
        .try_map(|word| serde_json::from_value::<Pool>(word.into()))
}
