//! The commands by which a tenant shares its powers: with service domains, and with people.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use ssc_proto::{Name, Right, Rights};

use super::{Style, example};

pub const RIGHTS: &str = "\
Rights, in any case, apart or with commas:
  KERN_MEM    Copy or map (read-only) any frame, and so all user memory too
  USER_MEM    Copy by user virtual address, through a vCPU's current page tables
  VCPU        Read registers
  MONITOR     Pause the VM, trap it and take its vm_events, which show registers
  WRITE       Nothing alone. Adds writing by copy to KERN_MEM and USER_MEM, and
              replies that alter the VM to MONITOR
  DEVICE      Serve the 8 KiB at which a TPM lies. `vtpm = 1` grants it to its stub
  CHECKPOINT  For sd:checkpoint: have checkpoints made, whose memory it cannot read";

#[derive(Args)]
pub struct Pair {
    /// The service domain, by name or domid
    pub sd: Name,
    /// An ordinary VM, by name or domid
    pub vm: Name,
}

pub fn rights(word: &str) -> Result<Rights, &'static str> {
    let names = word.trim_matches([',', ' ']).split(',');
    names.map(str::parse).collect::<Result<Vec<Right>, _>>().map(Rights::from)
}

#[derive(Subcommand)]
pub enum SdCommand {
    /// List your service domains, with their verbs and targets
    #[command(after_help = example("sd list"))]
    List(Style),
    /// Run one of a service domain's verbs, and exit with its status
    #[command(after_help = example("sd call memscan ps"))]
    Call {
        /// A name or a domid
        sd: Name,
        /// The verb. All that follows goes to it untouched
        #[arg(required = true, trailing_var_arg = true, value_names = ["VERB", "ARG"], num_args = 1..)]
        words: Vec<String>,
    },
    /// Give a running service domain a new configuration; if it is refused, the old one stays
    #[command(after_help = example("sd configure fw web.nft"))]
    Configure {
        /// A name or a domid
        sd: Name,
        /// A file or a folder
        path: PathBuf,
    },
    /// Make a service domain's image from a folder, without a host
    #[command(after_help = format!("{FOLDER}\n\n{}", example("sd build examples/grep-sd")))]
    Build {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Where to write the image [default: DIR.sd]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Make sd:patagonix's database of the code that a VM may run, without a host
    #[command(after_help = example("sd hash debian.img -o web.code"))]
    Hash {
        /// A root folder, a disk image, a kernel, an initramfs, a module or a program
        #[arg(required = true, value_name = "SOURCE")]
        sources: Vec<PathBuf>,
        /// Where to write the database
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
}

const FOLDER: &str = "\
DIR holds `run`, `plug` or a verb, and any of the rest:
  run           A daemon, restarted whenever it ends
  plug          Serves one disk or vif that passes through
  configure     Checks and applies a configuration
  verbs/VERB    A program for `ssc sd call SD VERB`
  packages.txt  Debian 13 packages
  files/        Copied over /";

#[derive(Subcommand)]
pub enum AdminCommand {
    /// Let another key do all that you can, except change this list
    #[command(allow_missing_positional = true, after_help = example("admin add ops ops.pub"))]
    Add {
        /// Your label for it [default: the key's first digits]
        name: Option<Name>,
        /// As `ssc key public` prints it, or a file that holds that
        key: String,
    },
    /// List the administrators
    #[command(after_help = example("admin list"))]
    List(Style),
    /// Remove an administrator, and cut its connections
    #[command(after_help = example("admin remove ops"))]
    Remove {
        #[arg(value_name = "NAME|KEY")]
        who: String,
    },
}
