//! The command line. It follows `xl` wherever `xl` has the verb.

mod delegation;
mod mtsd;
mod program;
mod save;
mod volume;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use ssc_proto::{Name, Rights};

pub use delegation::{AdminCommand, Pair, SdCommand};
use delegation::{RIGHTS, rights};
pub use mtsd::MtsdCommand;
pub use program::{Drawing, ProgramCommand};
pub use save::{CheckpointCommand, Migrate, Restore, SaveCommand};
pub use volume::{Encryption, Export, KeyCommand, VolumeCommand};

/// Runs your VMs on a host whose operator cannot read them
#[derive(Parser)]
#[command(
    version,
    after_help = "Your key, trust roots and logins are in $SSC_HOME (default ~/.config/ssc).\n\n\
        Example:\n  ssc init\n  ssc trust add provider.trust\n  ssc login host.example\n  \
        ssc create -c web.cfg"
)]
pub struct Cli {
    /// Use this host's login, rather than the latest
    #[arg(long, global = true, env = "SSC_HOST", value_name = "ADDRESS")]
    pub host: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

fn example(arguments: &str) -> String {
    format!("Example:\n  ssc {arguments}")
}

#[derive(Subcommand)]
pub enum Command {
    /// Make your key, unless you have one
    #[command(after_help = example("init"))]
    Init,
    /// Show your key, and manage those of your volumes
    #[command(subcommand, after_help = example("key public"))]
    Key(KeyCommand),
    /// Choose the providers whose hosts you accept
    #[command(subcommand, after_help = example("trust add provider.trust"))]
    Trust(TrustCommand),
    /// Attest a host, and open your Udom0 on it
    #[command(after_help = example("login host.example\n  ssc login host.example --tenant alice.pub"))]
    Login {
        /// HOST[:PORT], or a name in $SSC_HOME/hosts [default: $SSC_ADDRESS, then the last host]
        address: Option<String>,
        /// Log in as an administrator of the tenant that has this public key (or key file)
        #[arg(long, value_name = "KEY")]
        tenant: Option<String>,
        /// Let a dashboard start from older books than you last saw; VMs may be missing from them
        #[arg(long)]
        accept_rollback: bool,
    },
    /// Forget the login; your VMs keep running
    #[command(after_help = example("logout"))]
    Logout,
    /// Attest the host afresh, and show what a VM was built from
    #[command(after_help = example("attest web"))]
    Attest {
        /// A name or a domid
        vm: Option<Name>,
        /// Write the RSA endorsement key of its vTPM, as `tpm2_makecredential` reads it
        #[arg(long, value_name = "FILE", requires = "vm")]
        ek: Option<PathBuf>,
        #[command(flatten)]
        style: Style,
    },
    /// Show the host, and your quotas on it
    #[command(after_help = example("info"))]
    Info(Style),
    /// Check an xl.cfg file or a .ssc program, and the files that it names, without a host
    #[command(after_help = example("check web.cfg --json\n  ssc check shop.ssc"))]
    Check {
        #[command(flatten)]
        config: ConfigFile,
        #[command(flatten)]
        style: Style,
    },
    /// Build and start a VM from an xl.cfg file
    #[command(after_help = example("create -c web.cfg name=web2 memory=1024\n  ssc create sd:memscan"))]
    Create {
        #[command(flatten)]
        config: ConfigFile,
        /// Attach to its console
        #[arg(short, long)]
        console: bool,
        /// Leave it paused
        #[arg(short, long)]
        paused: bool,
        #[command(flatten)]
        linger: Linger,
    },
    #[command(flatten)]
    Program(ProgramCommand),
    /// List your VMs
    #[command(after_help = example("list --all"))]
    List {
        /// Only this one, by name or domid
        vm: Option<Name>,
        /// Also those that have died, and why
        #[arg(short, long)]
        all: bool,
        #[command(flatten)]
        style: Style,
    },
    /// Attach to a VM's console; Ctrl-] detaches
    #[command(after_help = example("console web\n  echo uptime | ssc console web"))]
    Console {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        linger: Linger,
    },
    /// Print a VM's latest console output, also after its death
    #[command(after_help = example("dmesg web"))]
    Dmesg(Target),
    /// Stop a VM's vCPUs
    #[command(after_help = example("pause web"))]
    Pause(Target),
    /// Let a paused VM run
    #[command(after_help = example("unpause web"))]
    Unpause {
        #[command(flatten)]
        target: Target,
        /// Also if a monitor has died, and has no successor
        #[arg(long)]
        unmonitored: bool,
    },
    /// Ask a guest to power off
    #[command(after_help = example("shutdown -w web"))]
    Shutdown {
        #[command(flatten)]
        target: Target,
        /// Wait until it has
        #[arg(short, long)]
        wait: bool,
    },
    /// Ask a guest to reboot
    #[command(after_help = example("reboot web"))]
    Reboot(Target),
    /// End a VM at once, or forget a dead one; its volumes stay
    #[command(after_help = example("destroy web"))]
    Destroy {
        #[command(flatten)]
        target: Target,
        /// Give up a VM that is lost; be sure that it is not running
        #[arg(long)]
        force: bool,
    },
    /// Show each VM's use of CPU and memory; a terminal is refreshed until Ctrl-C
    #[command(after_help = example("top"))]
    Top(Style),
    /// Write a VM's memory and registers as an ELF core file; the VM is paused meanwhile
    #[command(after_help = example("dump-core web web.core"))]
    DumpCore {
        #[command(flatten)]
        target: Target,
        file: PathBuf,
        /// Overwrite the file if it exists
        #[arg(long, visible_alias = "force")]
        replace: bool,
    },
    #[command(flatten)]
    Save(SaveCommand),
    /// Give a service domain rights over a VM
    #[command(after_help = format!("{RIGHTS}\n\n{}", example("grant memscan web KERN_MEM VCPU")))]
    Grant {
        #[command(flatten)]
        pair: Pair,
        #[arg(value_name = "RIGHT", required = true, value_parser = rights)]
        rights: Vec<Rights>,
    },
    /// Take rights back, with the mappings, pauses and event ring that rest on them
    #[command(after_help = format!("{RIGHTS}\n\n{}", example("revoke memscan web")))]
    Revoke {
        #[command(flatten)]
        pair: Pair,
        /// [default: all]
        #[arg(value_name = "RIGHT", value_parser = rights)]
        rights: Vec<Rights>,
    },
    /// List the rights that your service domains hold
    #[command(after_help = example("grants"))]
    Grants(Style),
    /// Build, configure, list and call service domains
    #[command(subcommand, after_help = example("sd call memscan ps"))]
    Sd(SdCommand),
    /// Inspect, accept and release the service domains that the operator offers
    #[command(subcommand, after_help = example("mtsd offers"))]
    Mtsd(MtsdCommand),
    /// Print the alerts that your service domains have raised
    #[command(after_help = example("alerts -f --since 41"))]
    Alerts {
        /// Go on printing them as they come; with --json, one object a line
        #[arg(short, long)]
        follow: bool,
        /// Only those after this number
        #[arg(long, value_name = "N", default_value_t = 0)]
        since: u64,
        #[command(flatten)]
        style: Style,
    },
    /// Show what the operator has done that affects you, by the operator's own record
    #[command(after_help = example("audit"))]
    Audit(Style),
    /// Show your VMs, their attestation and your alerts in a browser on this machine
    #[command(after_help = example("web\n  ssc web shop.ssc test.cfg"))]
    Web {
        /// The programs that the page may apply, and the xl.cfg files that it may start
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// On 127.0.0.1 [default: any that is free]
        #[arg(long)]
        port: Option<u16>,
    },
    /// Choose who else may manage your VMs
    #[command(subcommand, after_help = example("admin add ops ops.pub"))]
    Admin(AdminCommand),
    /// Manage your disks on the host
    #[command(subcommand, after_help = example("volume create data 10G"))]
    Volume(VolumeCommand),
}

#[derive(Subcommand)]
pub enum TrustCommand {
    /// Trust a provider, or take in its newer releases and revocations
    #[command(after_help = example("trust add provider.trust"))]
    Add {
        /// The provider's trust file
        file: PathBuf,
    },
    /// List the providers that you trust
    #[command(after_help = example("trust list"))]
    List(Style),
}

#[derive(Args)]
pub struct ConfigFile {
    /// The file, or sd:NAME for a stock service domain
    #[arg(value_name = "FILE.cfg")]
    pub file: PathBuf,
    /// Settings that override the file's
    #[arg(value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
}

#[derive(Args)]
pub struct Target {
    /// A name or a domid
    pub vm: Name,
}

#[derive(Args, Clone, Copy)]
pub struct Style {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Linger {
    /// Once piped input has ended, leave the console when it has been quiet this long
    #[arg(long = "linger", value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    pub quiet: Duration,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds, such as 2 or 0.5")
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn every_command_has_an_example() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("Example:"), "{}", command.get_name());
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
