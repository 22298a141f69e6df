//! `key`: the keyring of the tenant's encrypted volumes.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use crate::cli::{KeyCommand, Style};
use crate::encrypted::{self, rewrite};
use crate::home::Home;
use crate::host::Udom0;
use crate::local::draft::Draft;
use crate::local::files::{read, unix_text};
use crate::local::keyring::{Entry, Keyring, Keys, Stage, spell};
use crate::output::{self, say};

pub fn run(home: &Home, udom0: impl FnOnce() -> Result<Udom0>, command: KeyCommand) -> Result<()> {
    match command {
        KeyCommand::Public => say(home.key()?.public()),
        KeyCommand::List(style) => list(&home.load()?, style),
        KeyCommand::Export { file, replace } => export(&home.load()?, &file, replace),
        KeyCommand::Import { file, replace } => import(home, &file, replace),
        KeyCommand::Record => {
            say(format_args!("Recorded the state of {} vault(s).", encrypted::record(&udom0()?)?))
        }
        KeyCommand::Rotate { volume, encryption, accept_rollback } => {
            let udom0 = udom0()?;
            encrypted::record(&udom0)?;
            let keys = rewrite::rotate(
                &udom0,
                &volume,
                &encryption.kinds.unwrap_or_default(),
                accept_rollback,
            )?;
            let (id, kinds) = (keys.id(), spell(&keys.kinds()));
            say(format_args!(
                "Volume {volume} has the new key {id}, for {kinds}. Back it up by `ssc key export`."
            ))
        }
    }
}

fn list(keyring: &Keyring, style: Style) -> Result<()> {
    let is_rotating =
        |entry: &Entry| entry.next.as_ref().is_some_and(|next| next.stage != Stage::Uploading);
    let sequence = |keys: &Keys| keys.anchor().map(|anchor| anchor.sequence);
    let with_keys = |entry| Some((entry, Entry::any_keys(entry)?));
    let entries = keyring.volumes.iter().filter_map(with_keys);
    if style.json {
        let objects = entries.map(|(entry, keys)| {
            json!({
                "volume": entry.volume,
                "host": entry.site.host,
                "encryption": keys.kinds(),
                "id": keys.id(),
                "recorded": sequence(keys),
                "rotating": is_rotating(entry),
            })
        });
        return output::json(&objects.collect::<Vec<_>>());
    }
    let rows = entries.map(|(entry, keys)| {
        let recorded = sequence(keys).map_or("-".into(), |sequence| sequence.to_string());
        let id = keys.id() + if is_rotating(entry) { " (rotating)" } else { "" };
        [entry.volume.to_string(), entry.site.host.to_string(), spell(&keys.kinds()), id, recorded]
    });
    output::table(["Volume", "Host", "For", "Key id", "Recorded state"], rows)
}

fn export(keyring: &Keyring, file: &Path, replace: bool) -> Result<()> {
    let draft = Draft::new(file, replace)?;
    draft.write_at(0, &serde_json::to_vec_pretty(keyring)?)?;
    draft.commit()?;
    let (count, file) = (keyring.volumes.len(), file.display());
    say(format_args!(
        "Wrote the keys of {count} volume(s) to {file}. It is not encrypted: keep it secret."
    ))
}

fn import(home: &Home, file: &Path, replace: bool) -> Result<()> {
    // The parser's own words could quote a key.
    let other = serde_json::from_str::<Keyring>(&unix_text(&read(file)?).unwrap_or_default()).ok();
    let other = other.with_context(|| {
        format!("{} is not a whole file from this release's `ssc key export`", file.display())
    })?;
    let count = other.volumes.len();
    home.update(|keyring: &mut Keyring| keyring.merge(other, replace))??;
    say(format_args!("Imported the keys of {count} volume(s)."))
}
