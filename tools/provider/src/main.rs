//! `ssc-provider` holds the provider's root key, and signs hosts and releases with it.

mod credential;
mod endorsement;
mod enrol;
mod home;
mod records;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use ssc_attest::{authenticode, file, pcr};
use ssc_crypto::Digest;
use ssc_proto::Name;

use crate::home::Home;

/// Enrols hosts and signs releases, so that tenants can attest them.
#[derive(Parser)]
#[command(name = "ssc-provider", version, after_help = EXAMPLE)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLE: &str = "\
The root key and the records are in $SSC_PROVIDER_HOME, by default ~/.ssc-provider.

Example:
  ssc-provider init --name acme
  ssc-provider sign-release ssc.efi --name 1.0
  ssc-provider enrol 198.51.100.1 --name h1 --ek-ca tpm-makers.pem
  ssc-provider export-trust acme.trust";

#[derive(Subcommand)]
enum Command {
    /// Make the root key
    #[command(after_help = "Example:\n  ssc-provider init --name acme")]
    Init {
        /// What tenants see at login
        #[arg(long, default_value = "provider")]
        name: Name,
    },
    /// Certify a host's TPM and its present firmware
    #[command(after_help = "Example:\n  ssc-provider enrol 198.51.100.1 --name h1 --ek-ca ca.pem")]
    Enrol {
        /// HOST or HOST:PORT
        address: String,
        /// What tenants see at login
        #[arg(long)]
        name: Name,
        #[command(flatten)]
        endorsement: endorsement::Options,
    },
    /// Let hosts boot a unified EFI image; earlier releases stay valid
    #[command(after_help = "Example:\n  ssc-provider sign-release ssc.efi --name 1.0")]
    SignRelease {
        image: PathBuf,
        /// What tenants see at login [default: the start of the image's hash]
        #[arg(long)]
        name: Option<Name>,
    },
    /// Show the reference values of a unified EFI image. It needs no key
    #[command(after_help = "Example:\n  ssc-provider measure ssc.efi")]
    Measure { image: PathBuf },
    /// Withdraw a host's certificate or a release
    #[command(subcommand, after_help = "Example:\n  ssc-provider revoke release 1.0")]
    Revoke(Revoke),
    /// Renew the revocation list, and write the file for `ssc trust add`
    #[command(after_help = "Example:\n  ssc-provider export-trust acme.trust")]
    ExportTrust {
        file: PathBuf,
        /// How long this list and later ones last [at first: 30]
        #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u16).range(1..=3650))]
        valid_days: Option<u16>,
    },
    /// Show the hosts and the releases
    #[command(after_help = "Example:\n  ssc-provider list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Subcommand)]
enum Revoke {
    /// Withdraw a host's certificate; the host can be enrolled again
    #[command(after_help = "Example:\n  ssc-provider revoke host h1")]
    Host { name: Name },
    /// Withdraw a release for good
    #[command(after_help = "Example:\n  ssc-provider revoke release 1.0")]
    Release {
        /// Its name, or its image's hash
        release: String,
    },
}

/// An EFI image has about 25 MiB.
const MAX_FILE: u64 = 256 << 20;
const PUBLISH: &str = "Tenants learn of it from the next `ssc-provider export-trust FILE`.";

fn main() -> ExitCode {
    let report = run(ssc_manual::parse::<Arguments>().command);
    match report.and_then(|report| Ok(writeln!(io::stdout(), "{report}")?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ssc-provider: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<String> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = variable("SSC_PROVIDER_HOME")
        .or_else(|| Some(variable("HOME")?.join(".ssc-provider")))
        .context("set SSC_PROVIDER_HOME to the folder for the provider's key")?;
    let home = || Home::open(&folder);
    match command {
        Command::Init { name } => {
            let key = Home::create(&folder, name.clone())?.key.public();
            let folder = folder.display();
            Ok(format!("Made provider {name} in {folder}; back it up.\n  key  {key}"))
        }
        Command::Enrol { address, name, endorsement } => {
            enrol::enrol(&home()?, &address, name, &endorsement.load()?)
        }
        Command::SignRelease { image, name } => sign_release(&home()?, &image, name),
        Command::Measure { image } => Ok(reference_values(&measure(&image)?)),
        Command::Revoke(Revoke::Host { name }) => {
            home()?.update(|records| records.revoke_host(&name))?;
            Ok(format!("Revoked host {name}. {PUBLISH}"))
        }
        Command::Revoke(Revoke::Release { release }) => {
            home()?.update(|records| records.revoke_release(&release))?;
            Ok(format!("Revoked release {release}. {PUBLISH}"))
        }
        Command::ExportTrust { file, valid_days } => export_trust(&home()?, &file, valid_days),
        Command::List { json: true } => Ok(serde_json::to_string_pretty(&home()?.records()?)?),
        Command::List { json: false } => Ok(home()?.records()?.to_string()),
    }
}

fn measure(path: &Path) -> Result<Digest> {
    authenticode::hash(&read(path)?).with_context(|| {
        format!("{} is not a release (give the unified EFI image)", path.display())
    })
}

fn reference_values(image: &Digest) -> String {
    format!("  image  {image}\n  PCR 4  {}", pcr::after_booting(image))
}

fn sign_release(home: &Home, path: &Path, name: Option<Name>) -> Result<String> {
    let image = measure(path)?;
    let name = home.update(|records| records.add_release(image, name))?;
    Ok(format!("Signed release {name}. {PUBLISH}\n{}", reference_values(&image)))
}

fn export_trust(home: &Home, path: &Path, valid_days: Option<u16>) -> Result<String> {
    home.refuse_own_file(path)?;
    let statements = home.update(|records| {
        records.valid_days = valid_days.unwrap_or(records.valid_days);
        Ok(records.publish(&home.key))
    })?;
    let text = serde_json::to_string_pretty(&statements)? + "\n";
    // A link, a pipe or a device is to be written through, and not replaced.
    let written = match fs::symlink_metadata(path) {
        Ok(existing) if !existing.is_file() => fs::write(path, text),
        _ => file::replace(path, text.as_bytes(), 0o644),
    };
    written.with_context(|| format!("cannot write {}", path.display()))?;
    let expires = statements.revocations().context("the new revocation list is unsigned")?.expires;
    Ok(format!("Wrote {}. Publish a new one before {expires}.", path.display()))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    file::read(path, MAX_FILE).with_context(|| format!("cannot read {}", path.display()))
}
