//! The command line.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand};
use ipnet::Ipv4Net;
use ssc_crypto::PublicKey;
use ssc_proto::admin::{Interface, Quota, ShareChange, Terms};
use ssc_proto::units::{parse_rate, parse_size};
use ssc_proto::{Name, RequestId};

use crate::mtsd::MtsdCommand;

macro_rules! example {
    ($($line:literal),+) => { concat!("Example:", $("\n  sscadm ", $line),+) };
}
pub(crate) use example;

/// Operates an SSC host, from Sdom0.
#[derive(Parser)]
#[command(name = "sscadm", version, after_help = example!(
    "host init --bridge xenbr0 --storage /var/lib/ssc/storage",
    "tenant add alice alice.pub --memory 8G",
    "list"
))]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the host's capacity and settings
    #[command(after_help = example!("info --json"))]
    Info(Format),
    /// List every domain
    #[command(after_help = example!("list"))]
    List(Format),
    /// Show what each domain and each tenant uses. It refreshes on a terminal, until Ctrl-C
    #[command(after_help = example!("top", "top --json"))]
    Top(Format),
    /// Print the figures of the host, its tenants and its domains for Prometheus
    #[command(after_help = example!("metrics --output /var/lib/prometheus/node-exporter/ssc.prom"))]
    Metrics {
        /// Replace this file at one stroke instead, as a textfile collector needs
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Show or set the weights and caps of tenants' domains
    ///
    /// A domain's setting ends when its VM reboots. `sscadm tenant set` makes one that lasts.
    #[command(
        group(ArgGroup::new("change").multiple(true).args(["weight", "cap"]).requires("id")),
        after_help = example!("sched", "sched 5 --weight 512 --cap 50")
    )]
    Sched {
        /// As `sscadm list` shows it
        id: Option<u16>,
        #[command(flatten)]
        share: ShareOptions,
        #[command(flatten)]
        format: Format,
    },
    /// Pause a tenant's domain; its tenant cannot undo this
    #[command(after_help = example!("pause 5"))]
    Pause(Target),
    /// Lift the operator's pause; a tenant's own pause stays
    #[command(after_help = example!("unpause 5"))]
    Unpause(Target),
    /// Destroy a tenant's domain at once; its volumes are kept
    #[command(after_help = example!("evict 5"))]
    Evict(Target),
    /// Park a VM in a file that you cannot read, if its tenant allows, and free its memory
    #[command(after_help = example!("save 5 /var/tmp/5.save"))]
    Save {
        #[command(flatten)]
        target: Target,
        file: PathBuf,
    },
    /// Resume a parked VM; this works once, and only until the host reboots
    #[command(after_help = example!("restore /var/tmp/5.save"))]
    Restore { file: PathBuf },
    /// Say who may use this host, and how much of it
    #[command(subcommand, after_help = example!("tenant add alice alice.pub"))]
    Tenant(TenantCommand),
    /// Offer tenants a meter or a compliance check that neither side can tamper with
    #[command(subcommand, after_help = example!("mtsd offer alice mtsd:meter"))]
    Mtsd(MtsdCommand),
    /// Set up the host, and manage its enrolment
    #[command(subcommand, after_help = example!("host trust provider.trust"))]
    Host(HostCommand),
    /// List the hosts of the cloud that this one has joined
    #[command(after_help = example!("hosts --json"))]
    Hosts(Format),
    /// Close a host of the cloud to new VMs, and have tenants' dashboards move theirs off it
    #[command(after_help = example!("drain h2 --dry-run"))]
    Drain(Drain),
    /// Move VMs from the cloud's fullest hosts to its emptiest
    #[command(after_help = example!("rebalance --dry-run"))]
    Rebalance {
        /// Say what would move, and move nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show what was asked of this host, and how it ended
    #[command(after_help = example!("events --request 3f9a0c1d22b7"))]
    Events {
        /// Only this tenant's, by name or id
        #[arg(long, value_name = "NAME")]
        tenant: Option<Name>,
        /// Only those of the request that an `ssc` error named
        #[arg(long, value_name = "ID")]
        request: Option<RequestId>,
        #[command(flatten)]
        format: Format,
    },
    /// Ask every VM to power off, evict what is left, and power the host off
    #[command(after_help = example!("shutdown --reboot --grace 120"))]
    Shutdown {
        /// Reboot the host instead
        #[arg(long)]
        reboot: bool,
        /// How long VMs have to power off
        #[arg(long, value_name = "SECONDS", default_value_t = 60)]
        grace: u32,
    },
}

#[derive(Subcommand)]
pub enum TenantCommand {
    /// Register a tenant's key. With no options it has no quotas, and a range from the pool
    #[command(after_help = example!("tenant add alice alice.pub --vcpus 4"))]
    Add {
        name: Name,
        /// What the tenant's `ssc key public` prints, or a file that holds it
        #[arg(value_parser = key)]
        key: PublicKey,
        #[command(flatten)]
        terms: TermOptions,
    },
    /// Change a tenant's quotas, scheduling or network. A lower quota stops nothing that runs
    #[command(
        group(ArgGroup::new("change").required(true).multiple(true)
            .args(["memory", "vcpus", "disk", "net_rate", "weight", "cap", "bridge", "addresses"])),
        after_help = example!(
            "tenant set alice --memory 8G --disk none --addresses 192.0.2.0/25",
            "tenant set alice --net-rate 100Mbit --cap 50"
        )
    )]
    Set {
        name: Name,
        #[command(flatten)]
        terms: TermOptions,
    },
    /// List tenants, with what they use and may use
    #[command(after_help = example!("tenant list"))]
    List(Format),
    /// Forget a tenant. Its volumes are kept, and return if its key is added again
    #[command(after_help = example!("tenant remove alice"))]
    Remove {
        name: Name,
        /// Even if it has domains, which are left running
        #[arg(long)]
        force: bool,
    },
}

#[derive(Subcommand)]
pub enum HostCommand {
    /// Choose the uplink and the storage. It is safe to repeat
    #[command(after_help = example!("host init --bridge xenbr0 --storage /var/lib/ssc/storage"))]
    Init {
        /// The bridge by which guests reach the outside; made if it is missing
        #[arg(long, value_name = "NAME")]
        bridge: Interface,
        /// Where volumes and cached kernels are kept; made if it is missing
        #[arg(long, value_name = "FOLDER")]
        storage: PathBuf,
        /// Where new tenants get a /24 each; 10.128.0.0/16 until it is set
        #[arg(long, value_name = "CIDR", value_parser = range)]
        pool: Option<Ipv4Net>,
        /// Also join a cloud, with what `ssc-controller host add` wrote
        #[arg(long, value_name = "FILE")]
        join: Option<PathBuf>,
    },
    /// Stop reporting to the cloud's controller. VMs run on
    #[command(after_help = example!("host leave"))]
    Leave,
    /// Forget the provider's certificate. Nobody can log in until the host is enrolled again
    #[command(after_help = example!("host unenrol"))]
    Unenrol,
    /// Take the provider's newer releases and revocations, to pass on to tenants
    #[command(after_help = example!("host trust provider.trust"))]
    Trust {
        /// What `ssc-provider export-trust` wrote
        file: PathBuf,
    },
}

#[derive(Args)]
pub struct Drain {
    /// As `sscadm hosts` names it
    pub host: Name,
    /// Say what would move and what is in the way, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// How many tenants' VMs may be moving at once
    #[arg(long, value_name = "N", default_value = "2", value_parser = clap::value_parser!(u8).range(1..=16))]
    pub concurrency: u8,
    /// Open the host to new VMs again
    #[arg(long, conflicts_with_all = ["dry_run", "concurrency"])]
    pub undo: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Target {
    /// As `sscadm list` shows it
    pub id: u16,
}

#[derive(Args)]
pub struct TermOptions {
    /// Memory of all its VMs together: MiB, a size such as 8G, or none
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    memory: Option<Quota>,
    /// vCPUs of all its VMs together, or none
    #[arg(long, value_name = "COUNT", value_parser = count)]
    vcpus: Option<Quota>,
    /// Its volumes and cached kernels together: a size such as 100G, or none
    #[arg(long, value_name = "SIZE", value_parser = disk)]
    disk: Option<Quota>,
    /// What all its VMs together may send, and may receive: a rate such as 100Mbit, or none
    #[arg(long, value_name = "RATE", value_parser = rate)]
    net_rate: Option<Quota>,
    #[command(flatten)]
    share: ShareOptions,
    /// A name for the bridge that is made for it
    #[arg(long, value_name = "NAME")]
    bridge: Option<Interface>,
    /// Its IPv4 range, whose first address is its gateway
    #[arg(long, value_name = "CIDR", value_parser = range)]
    addresses: Option<Ipv4Net>,
}

impl From<TermOptions> for Terms {
    fn from(options: TermOptions) -> Self {
        Self {
            memory_mib: options.memory,
            vcpus: options.vcpus,
            disk_bytes: options.disk,
            net_bits_per_second: options.net_rate,
            share: options.share.into(),
            bridge: options.bridge,
            addresses: options.addresses,
        }
    }
}

#[derive(Args)]
pub struct ShareOptions {
    /// A domain's claim on busy CPUs, from 1 to 65535; 256 is the usual
    #[arg(long, value_name = "N", value_parser = weight)]
    weight: Option<NonZeroU16>,
    /// The most that a domain may use, in percent of one CPU, or none
    #[arg(long, value_name = "PERCENT", value_parser = cap)]
    cap: Option<u16>,
}

impl From<ShareOptions> for ShareChange {
    fn from(ShareOptions { weight, cap }: ShareOptions) -> Self {
        Self { weight, cap }
    }
}

fn quota(text: &str, limit: impl Fn(&str) -> Result<u64, String>) -> Result<Quota, String> {
    if text == "none" { Ok(Quota::Unlimited) } else { limit(text).map(Quota::AtMost) }
}

fn memory(text: &str) -> Result<Quota, String> {
    quota(text, |text| text.parse().or_else(|_| parse_size(text).map(|bytes| bytes >> 20)))
}

fn count(text: &str) -> Result<Quota, String> {
    quota(text, |text| text.parse().map_err(|_| "give a whole number, or none".into()))
}

fn disk(text: &str) -> Result<Quota, String> {
    quota(text, |text| if text == "0" { Ok(0) } else { parse_size(text) })
}

fn rate(text: &str) -> Result<Quota, String> {
    quota(text, parse_rate)
}

fn weight(text: &str) -> Result<NonZeroU16, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1 to 65535; 256 is the usual")
}

fn cap(text: &str) -> Result<u16, &'static str> {
    let percent = if text == "none" { "0" } else { text.strip_suffix('%').unwrap_or(text) };
    percent.parse().map_err(|_| "give a whole percentage, up to 100 for each vCPU, or none")
}

fn range(text: &str) -> Result<Ipv4Net, &'static str> {
    text.parse().map_err(|_| "give an IPv4 network and its prefix, such as 192.0.2.0/25")
}

fn key(text: &str) -> Result<PublicKey, String> {
    text.parse().or_else(|_| {
        let wanted = "the 64 hexadecimal digits that `ssc key public` prints";
        File::open(text)
            .and_then(|file| io::read_to_string(file.take(4096)))
            .map_err(|error| format!("this is neither {wanted} nor a readable file: {error}"))?
            .parse()
            .map_err(|_| format!("this file does not hold {wanted}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(options: &str) -> Option<Terms> {
        let words = "sscadm tenant set alice".split(' ').chain(options.split_whitespace());
        match Cli::try_parse_from(words).ok()?.command {
            Command::Tenant(TenantCommand::Set { terms, .. }) => Some(terms.into()),
            _ => None,
        }
    }

    #[test]
    fn reads_quotas_as_typed() {
        for options in ["--memory 2048", "--memory 2G"] {
            assert_eq!(terms(options).unwrap().memory_mib, Some(Quota::AtMost(2048)));
        }
        let lifted = terms("--disk none").unwrap();
        assert_eq!((lifted.disk_bytes, lifted.vcpus), (Some(Quota::Unlimited), None));
        for bad in ["", "--disk 100", "--vcpus 1.5", "--memory=-1", "--addresses 192.0.2.0"] {
            assert!(terms(bad).is_none(), "{bad}");
        }
    }

    #[test]
    fn reads_rates_and_shares_as_typed() {
        let rate = |options| terms(options).unwrap().net_bits_per_second;
        assert_eq!(rate("--net-rate 10Mb/s"), Some(Quota::AtMost(10_000_000)));
        assert_eq!(rate("--net-rate none"), Some(Quota::Unlimited));
        for (options, cap) in [("--cap 50", 50), ("--cap 150%", 150), ("--cap none", 0)] {
            assert_eq!(terms(options).unwrap().share, ShareChange { weight: None, cap: Some(cap) });
        }
        for bad in ["--net-rate 10", "--weight 0", "--weight 65536", "--cap 0.5", "--cap=-1"] {
            assert!(terms(bad).is_none(), "{bad}");
        }
        assert!(Cli::try_parse_from(["sscadm", "sched", "--cap", "50"]).is_err(), "it needs an id");
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        fn check(command: &clap::Command) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.starts_with("Example:\n"), "{command}");
            for line in help.lines().skip(1) {
                let line = line.replace("alice.pub", &"ab".repeat(32));
                assert!(Cli::try_parse_from(line.split_whitespace()).is_ok(), "{line}");
            }
            command.get_subcommands().for_each(check);
        }
        check(&<Cli as clap::CommandFactory>::command());
    }
}
