//! `mtsd`: offering service domains that both sides trust, and reading their reports.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use rustix::fs::{FlockOperation, flock};
use ssc_attest::Trust;
use ssc_attest::file::replace;
use ssc_attest::report::{Certified, Seen, Verified};
use ssc_proto::admin::{MAX_STATEMENTS, MtsdOp, Request};
use ssc_proto::mtsd::{Image, MAX_DATABASE, Offer, Stage};
use ssc_proto::{Name, RequestId, wire};

use crate::cli::{Format, example};
use crate::{ask, connect, print, read_within, say, show};

const MAX_REPORT: usize = 4 << 20;

#[derive(Subcommand)]
pub enum MtsdCommand {
    /// Sign an offer, which takes effect once the tenant accepts it
    #[command(after_help = example!(
        "mtsd offer alice mtsd:meter",
        "mtsd offer alice mtsd:compliance --database approved.code"
    ))]
    Offer {
        #[command(flatten)]
        which: Which,
        /// For mtsd:compliance: the code that VMs may run, from `ssc sd hash`
        #[arg(long, value_name = "FILE")]
        database: Option<PathBuf>,
    },
    /// List the offers and agreements
    #[command(after_help = example!("mtsd list"))]
    List(Format),
    /// Fetch and show a new report
    #[command(after_help = example!("mtsd report alice meter -o alice.report"))]
    Report {
        #[command(flatten)]
        which: Which,
        /// Also keep it, with its proof, for `mtsd verify`
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Verify a report, on any machine. Each passes once, and none after a later one
    #[command(after_help = example!("mtsd verify alice.report --trust provider.trust"))]
    Verify {
        file: PathBuf,
        /// What `ssc-provider export-trust` wrote [default: the provider that enrolled this host]
        #[arg(long, value_name = "FILE")]
        trust: Option<PathBuf>,
        /// Where to remember the reports that have passed
        #[arg(long, value_name = "FOLDER", default_value = "/var/lib/ssc/mtsd")]
        state: PathBuf,
        /// Check an old report: do not refuse it as a replay
        #[arg(long)]
        again: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Sign your half of a release, or withdraw an offer that is not accepted
    #[command(after_help = example!("mtsd release alice meter"))]
    Release(Which),
}

#[derive(Args)]
pub struct Which {
    tenant: Name,
    /// meter or compliance
    #[arg(value_name = "MTSD")]
    image: Image,
}

pub fn run(command: MtsdCommand) -> Result<()> {
    match command {
        MtsdCommand::Offer { which, database } => offer(which, database.as_deref()),
        MtsdCommand::List(format) => {
            print(&*ask::<Vec<_>>(Request::Mtsd(MtsdOp::List))?, &format, show::mtsds)
        }
        MtsdCommand::Report { which: Which { tenant, image }, output, format } => {
            let certified: Certified = ask(Request::Mtsd(MtsdOp::Report { tenant, image }))?;
            let verified = certified.verify(&mut trust(None)?, SystemTime::now())?;
            if let Some(file) = output {
                replace(&file, &serde_json::to_vec_pretty(&certified)?, 0o644)
                    .with_context(|| format!("cannot write {}", file.display()))?;
            }
            present(&verified, &format)
        }
        MtsdCommand::Verify { file, trust: roots, state, again, format } => {
            let mut trust = trust(roots.as_deref())?;
            let verify = |bytes: Vec<u8>| -> Result<_> {
                let verified =
                    Certified::from_file(&bytes)?.verify(&mut trust, SystemTime::now())?;
                if again { Ok(verified) } else { remember(&state, &verified).map(|()| verified) }
            };
            let verified = read_within(&file, MAX_REPORT, "mtsd report").map(verify)?;
            present(&verified.with_context(|| format!("{} is refused", file.display()))?, &format)
        }
        MtsdCommand::Release(Which { tenant, image }) => {
            say(&match ask(Request::Mtsd(MtsdOp::Release { tenant: tenant.clone(), image }))? {
                Stage::Released => format!("mtsd:{image} no longer binds {tenant}."),
                _ => format!(
                    "Signed. It stays in force until {tenant} runs `ssc mtsd release {image}`."
                ),
            })
        }
    }
}

fn offer(Which { tenant, image }: Which, file: Option<&Path>) -> Result<()> {
    let read = |file| read_within(file, MAX_DATABASE, "ssc sd hash");
    let database = file.map(read).transpose()?.unwrap_or_default();
    if let Some(file) = file.map(Path::display) {
        (ssc_code::Database::default().add(&database))
            .with_context(|| format!("{file} is no database from `ssc sd hash`"))?;
    }
    let (mut agent, op) = (connect()?, MtsdOp::Offer { tenant: tenant.clone(), image });
    wire::call::<()>(&mut agent, RequestId::fresh(), &Request::Mtsd(op))?;
    wire::write_frame(&mut agent, &database)?;
    let offer: Offer = wire::outcome(&mut agent)?;
    let (id, manifest) = (offer.id(), offer.manifest);
    say(&format!(
        "Offer     {id:.16}\n{manifest}\nIt starts once {tenant} runs `ssc mtsd accept {image}`."
    ))
}

fn trust(file: Option<&Path>) -> Result<Trust> {
    let exported = match file {
        Some(file) => read_within(file, MAX_STATEMENTS, "ssc-provider export-trust")?,
        None => ssc_attest::host::Attester::new(Path::new("/var/lib/ssc/attest"))
            .trust_file()
            .context("name the provider's file with --trust")?,
    };
    let mut trust = Trust::default();
    trust.add(&exported)?;
    Ok(trust)
}

fn remember(folder: &Path, verified: &Verified) -> Result<()> {
    let file = folder.join("seen.json");
    let unusable = || format!("cannot use {}; see --state", file.display());
    let turn =
        fs::create_dir_all(folder).and_then(|()| File::open(folder)).with_context(unusable)?;
    flock(&turn, FlockOperation::LockExclusive)?;
    let mut seen = match fs::read(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Seen::default(),
        read => serde_json::from_slice(&read.with_context(unusable)?).with_context(unusable)?,
    };
    seen.take(verified)?;
    replace(&file, &serde_json::to_vec(&seen)?, 0o600).with_context(unusable)
}

fn present(verified: &Verified, format: &Format) -> Result<()> {
    say(&if format.json {
        format!("{:#}", verified.json())
    } else {
        verified.text(&BTreeMap::new())
    })
}
