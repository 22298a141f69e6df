//! `init` and `trust`: who the tenant is, and whom it believes.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use ssc_attest::Trust;

use crate::cli::Style;
use crate::home::Home;
use crate::output::{self, say};

const MAX_TRUST_FILE: u64 = 16 << 20;

pub fn init(home: &Home) -> Result<()> {
    let made = home.ensure_key()?;
    let (public, file) = (home.key()?.public(), home.key_file());
    if made {
        say(format_args!("Made {}. Back it up: it alone opens your VMs.", file.display()))?;
    } else {
        say(format_args!("Kept your existing key, {}.", file.display()))?;
    }
    say(format_args!("Give the operator your public key: {public}"))
}

pub fn add_trust(home: &Home, file: &Path) -> Result<()> {
    let bytes = ssc_attest::file::read(file, MAX_TRUST_FILE)
        .with_context(|| format!("cannot read {}", file.display()))?;
    let added = home.update(|trust: &mut Trust| trust.add(&bytes))?;
    say(added.map_err(|error| anyhow::anyhow!("{}: {error}", file.display()))?)
}

pub fn list_trust(home: &Home, style: Style) -> Result<()> {
    let providers = providers(&home.load()?)?;
    if style.json {
        let objects = providers.iter().map(|provider| {
            json!({
                "provider": provider.provider,
                "key": provider.key,
                "valid_releases": provider.valid_releases,
                "expires": provider.expires,
            })
        });
        return output::json(&objects.collect::<Vec<_>>());
    }
    if providers.is_empty() {
        output::notice("you trust no provider yet: run `ssc trust add FILE`");
    }
    providers.iter().try_for_each(say)
}

/// `Trust` describes a provider only as it adds one, so each is added to an empty one.
fn providers(trust: &Trust) -> Result<Vec<ssc_attest::Added>> {
    let stored = serde_json::to_value(trust)?;
    let each = stored["providers"].as_array().context("the trust store has no providers")?.iter();
    each.map(|provider| Ok(Trust::default().add(provider.to_string().as_bytes())?)).collect()
}
