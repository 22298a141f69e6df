//! `checkpoint`, and the checkpoints that `restore` and `verify` take. None of it needs the SD.

mod fetch;
mod rewind;

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use ssc_attest::statements::Time;
use ssc_proto::Name;
use ssc_proto::checkpoint::{Piece, StoreOp as Pieces, Stored, Tag, names_key};
use ssc_proto::tenant::{Request, StoreOp};
use ssc_proto::units::format_size;

use crate::cli::{CheckpointCommand, Style};
use crate::host::Udom0;
use crate::output::{self, say, warning};
pub use fetch::Checkpoint;
pub use rewind::Rewind;

const PREFIX: &str = "checkpoint:";

/// `VM`, for its latest, or `VM@NUMBER`.
#[derive(Debug, PartialEq)]
pub struct Wanted {
    pub vm: Name,
    number: Option<u32>,
}

impl FromStr for Wanted {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (vm, number) = text.split_once('@').unwrap_or((text, "latest"));
        let read = || {
            let is_latest = number.trim().eq_ignore_ascii_case("latest");
            let number = if is_latest { None } else { Some(number.trim().parse().ok()?) };
            Some(Self { vm: vm.trim().parse().ok()?, number })
        };
        read().with_context(|| {
            format!("{text:?} names no checkpoint: write {PREFIX}VM, or {PREFIX}VM@NUMBER")
        })
    }
}

impl Wanted {
    /// None for a file. One that exists comes first, whatever its name.
    pub fn instead_of(file: &Path) -> Result<Option<Self>> {
        let parts = file.to_str().and_then(|text| text.split_at_checked(PREFIX.len()));
        let meant = parts.filter(|(head, _)| head.eq_ignore_ascii_case(PREFIX) && !file.exists());
        meant.map(|(_, rest)| rest.parse()).transpose()
    }
}

/// The oldest of each VM first.
fn stored(udom0: &Udom0) -> Result<Vec<Stored>> {
    let mut all: Vec<Stored> = udom0.call(Request::Store(StoreOp::Checkpoints(Pieces::List)))?;
    all.sort();
    Ok(all)
}

fn tag_of(udom0: &Udom0, vm: &Name) -> Tag {
    Tag::of(&names_key(&udom0.key), vm)
}

/// A piece that cannot be opened is listed under its tag.
fn stored_for(udom0: &Udom0, vm: &Name) -> Result<Vec<Stored>> {
    let (mut all, tags) = (stored(udom0)?, [Ok(tag_of(udom0, vm)), vm.as_str().parse()]);
    all.retain(|it| tags.contains(&Ok(it.piece.tag)));
    Ok(all)
}

fn none_of(vm: &Name) -> String {
    format!("this host has no checkpoint of {vm}: see `ssc checkpoint list`")
}

pub fn run(udom0: &Udom0, command: CheckpointCommand) -> Result<()> {
    match command {
        CheckpointCommand::List { vm, style } => list(udom0, vm, style),
        CheckpointCommand::Delete { vm } => delete(udom0, &vm),
    }
}

fn list(udom0: &Udom0, vm: Option<Name>, style: Style) -> Result<()> {
    let mut rows = Vec::new();
    for Stored { piece, size } in vm.map_or_else(|| stored(udom0), |vm| stored_for(udom0, &vm))? {
        let (vm, time) = match fetch::manifest(udom0, piece) {
            Ok(Some(manifest)) => (manifest.spec.name.to_string(), Some(manifest.time)),
            Ok(None) => continue,
            Err(error) => {
                warning(format_args!("{}@{} cannot be opened: {error:#}", piece.tag, piece.number));
                (piece.tag.to_string(), None)
            }
        };
        rows.push((vm, piece, time, size));
    }
    rows.sort();
    if style.json {
        let objects = rows.iter().map(|(vm, Piece { number, base, .. }, time, size)| {
            json!({"vm": vm, "number": number, "base": base, "time": time, "size": size})
        });
        return output::json(&objects.collect::<Vec<_>>());
    }
    let cells = rows.iter().map(|(vm, Piece { number, base, .. }, time, size)| {
        let kind = if number == base { "full" } else { "incremental" };
        let time = time.map_or("-".into(), |time| Time(time).to_string());
        [format!("{vm}@{number}"), time, kind.into(), format_size(*size)]
    });
    output::table(["Checkpoint", "Time", "Kind", "Size"], cells)
}

/// The latest first, so that whatever is left is whole.
fn delete(udom0: &Udom0, vm: &Name) -> Result<()> {
    let all = stored_for(udom0, vm)?;
    ensure!(!all.is_empty(), none_of(vm));
    all.iter()
        .rev()
        .try_for_each(|it| udom0.store(StoreOp::Checkpoints(Pieces::Delete(it.piece))))?;
    let size = format_size(all.iter().fold(0, |sum, it| it.size.saturating_add(sum)));
    say(format_args!("Deleted the checkpoints of {vm} ({size})."))
}

#[test]
fn a_checkpoint_is_named_as_typed() {
    let read = |text| Wanted::instead_of(Path::new(text));
    let web = |number| Some(Wanted { vm: "web".parse().unwrap(), number });
    assert_eq!(read("checkpoint:web").unwrap(), web(None));
    assert_eq!(read("Checkpoint: web@LATEST").unwrap(), web(None));
    assert_eq!(read("checkpoint:web@12").unwrap(), web(Some(12)));
    assert_eq!(read("web@12").unwrap(), None);
    assert!(read("checkpoint:web@").is_err() && read("checkpoint:").is_err());
}
