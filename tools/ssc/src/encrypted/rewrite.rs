//! Gives a volume new keys, with new contents or its old ones, by way of a draft on the host.
//!
//! ```text
//! keys stored -> draft filled -> Whole -> draft renamed -> opened -> old keys dropped
//! ```
//!
//! Wherever it is cut off, the keyring opens whatever the host holds. A rotation first moves the
//! volume aside, so that no VM can change what has been copied already.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use ssc_proto::tenant::StoreOp;
use ssc_proto::{Cause, Name};
use ssc_volume::vault::Access;
use ssc_volume::{Device, Kind, SECTOR, is_zero};

use super::{Remote, change, entry, open, read};
use crate::failure::Failure;
use crate::host::Udom0;
use crate::local::disk::{Contents, walk};
use crate::local::keyring::{Keys, Next, Stage};
use crate::output::notice;

/// Zeroes become a hole when they fill an aligned run of this size.
const HOLE: usize = 64 << 10;
/// The most that a rotation copies again after it was cut off.
const CHECKPOINT: usize = 32 << 20;

struct Rewrite<'u> {
    udom0: &'u Udom0,
    name: &'u Name,
    keys: Keys,
}

/// Makes or replaces a volume. Without contents it is all zeroes.
pub fn upload(
    udom0: &Udom0,
    name: &Name,
    keys: Keys,
    contents: Option<&dyn Contents>,
) -> Result<()> {
    let _turn = udom0.folder().folder(&format!("locks/{name}")).lock()?;
    super::keys(udom0, name)?;
    abandon(udom0, name)?;
    let mut rewrite = Rewrite { udom0, name, keys };
    let filled = rewrite.begin(Stage::Uploading).and_then(|mut draft| {
        if let Some(contents) = contents {
            contents.visit(format!("Encrypting {name}"), &mut |offset, bytes| {
                put(&mut draft, offset, bytes)
            })??;
        }
        rewrite.checkpoint(&mut draft, Stage::Whole)
    });
    filled.inspect_err(|_| drop(abandon(udom0, name)))?;
    rewrite.finish().with_context(|| {
        format!("volume {name} is written, but needs `ssc key rotate {name}` to finish")
    })
}

/// Takes up any that was cut off. With no `kinds`, the volume keeps those that it has.
pub fn rotate(udom0: &Udom0, name: &Name, kinds: &[Kind], accept_rollback: bool) -> Result<Keys> {
    let _turn = udom0.folder().folder(&format!("locks/{name}")).lock()?;
    let (old, next) = entry(udom0, name)?.map_or((None, None), |entry| (entry.keys, entry.next));
    let volumes = udom0.volumes()?;
    let exists = |name: &Name| volumes.iter().any(|volume| volume.name == *name);
    let next =
        next.filter(|next| next.stage == Stage::Whole || exists(&beside(name, &next.keys, "old")));
    let (mut rewrite, stage) = match next {
        Some(Next { keys, stage }) => {
            ensure!(
                kinds.is_empty() || kinds == keys.kinds(),
                "finish the rotation that is under way first: leave out --for"
            );
            notice(format_args!("taking up the rotation of {name}"));
            (Rewrite { udom0, name, keys }, stage)
        }
        None => (
            Rewrite::set_aside(udom0, name, old.as_ref(), kinds, accept_rollback)?,
            Stage::Rotating(0),
        ),
    };
    let copied = match stage {
        Stage::Rotating(offset) => {
            read(udom0, &rewrite.beside("old"), old.as_ref(), accept_rollback)
                .and_then(|source| rewrite.copy(source, offset))
        }
        _ => Ok(()),
    };
    match copied.and_then(|()| rewrite.finish()) {
        Ok(()) => Ok(rewrite.keys),
        Err(error) if is_damage(&error) && rewrite.fall_back(old.as_ref())? => {
            Err(error.context(format!("volume {name} keeps its key")))
        }
        Err(error) => Err(error.context(format!("run `ssc key rotate {name}` again to go on"))),
    }
}

/// What trying again cannot mend.
fn is_damage(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(ssc_volume::is_tampering)
        || error
            .downcast_ref()
            .is_some_and(|failure: &Failure| failure.cause == Some(Cause::NotFound))
}

/// Drops any unfinished work on a volume, with what that has left on the host.
pub fn abandon(udom0: &Udom0, name: &Name) -> Result<()> {
    let Some(next) = entry(udom0, name)?.and_then(|entry| entry.next) else { return Ok(()) };
    ["new", "old"].iter().try_for_each(|which| discard(udom0, beside(name, &next.keys, which)))?;
    change(udom0, name, |entry| entry.next = None)
}

impl<'u> Rewrite<'u> {
    fn set_aside(
        udom0: &'u Udom0,
        name: &'u Name,
        old: Option<&Keys>,
        kinds: &[Kind],
        accept_rollback: bool,
    ) -> Result<Self> {
        let size = read(udom0, name, old, accept_rollback)?.size();
        let kinds =
            if kinds.is_empty() { old.map_or(Vec::new(), Keys::kinds) } else { kinds.to_vec() };
        if old.is_none() {
            ensure!(
                !super::has_header(udom0, name)?,
                "volume {name} is encrypted, and you lack its key: run `ssc key import`"
            );
            ensure!(
                !kinds.is_empty(),
                "volume {name} is plain: to encrypt it, add --for crypt or --for vault"
            );
        }
        let Some(volume) =
            udom0.volumes()?.into_iter().find(|volume| volume.name == *name && !volume.in_use)
        else {
            bail!(Failure::new(
                Cause::InUse,
                format_args!("volume {name} is in use\nShut down its VM first.")
            ));
        };
        abandon(udom0, name)?;
        let keys = Keys::fresh(&kinds, size, old.map_or(volume.origin, |old| old.origin));
        let mut rewrite = Self { udom0, name, keys };
        // The draft comes first, since it is what a quota or a full disk refuses.
        rewrite.begin(Stage::Rotating(0)).inspect_err(|_| drop(abandon(udom0, name)))?;
        udom0.store(StoreOp::Rename {
            from: name.clone(),
            to: rewrite.beside("old"),
            origin: None,
        })?;
        Ok(rewrite)
    }

    fn beside(&self, which: &str) -> Name {
        beside(self.name, &self.keys, which)
    }

    /// Stores the keys, and only then makes and formats the draft.
    fn begin(&mut self, stage: Stage) -> Result<Box<dyn Device>> {
        let (udom0, name) = (self.udom0, self.beside("new"));
        change(udom0, self.name, |entry| {
            entry.next = Some(Next { keys: self.keys.clone(), stage })
        })?;
        udom0.store(StoreOp::Create { name: name.clone(), size: self.keys.stored_size() })?;
        let mut draft: Box<dyn Device> = Box::new(Remote::open(udom0, &name, true)?);
        for (index, layer) in self.keys.layers.iter().enumerate().rev() {
            let size = self.keys.layers[..index]
                .iter()
                .fold(self.keys.size, |size, nearer| nearer.stored_size(size));
            draft = layer.format(draft, size)?;
        }
        self.checkpoint(&mut draft, stage).map(|()| draft)
    }

    fn copy(&mut self, mut source: Box<dyn Device>, offset: u64) -> Result<()> {
        ensure!(source.size() == self.keys.size, "the volume has changed its size");
        let mut draft =
            open(self.udom0, &self.beside("new"), &self.keys.layers, Some(Access::Direct))?;
        let mut unsaved = 0;
        walk(&mut source, format!("Rewriting {}", self.name), offset, |offset, bytes| {
            put(&mut draft, offset, bytes)?;
            unsaved += bytes.len();
            if unsaved >= CHECKPOINT {
                unsaved = 0;
                self.checkpoint(&mut draft, Stage::Rotating(offset + bytes.len() as u64))?;
            }
            Ok(())
        })?;
        self.checkpoint(&mut draft, Stage::Whole)
    }

    /// With the anchors, the host cannot lose a part of the draft unseen.
    fn checkpoint(&mut self, draft: &mut dyn Device, stage: Stage) -> Result<()> {
        draft.flush()?;
        self.keys.advance(draft.anchors());
        change(self.udom0, self.name, |entry| {
            entry.next = Some(Next { keys: self.keys.clone(), stage })
        })
    }

    fn finish(&self) -> Result<()> {
        let (udom0, name) = (self.udom0, self.name);
        udom0.store(self.promotion("new")).or_else(unless_absent)?;
        read(udom0, name, Some(&self.keys), false)?;
        discard(udom0, self.beside("old"))?;
        change(udom0, name, |entry| (entry.keys, entry.next) = (Some(self.keys.clone()), None))
    }

    /// Gives up the new keys, if the host still has the volume as it was. Returns whether.
    fn fall_back(&self, old: Option<&Keys>) -> Result<bool> {
        let is_back = self.udom0.store(self.promotion("old")).is_ok()
            || (old.is_some() && read(self.udom0, self.name, old, true).is_ok());
        if is_back {
            abandon(self.udom0, self.name)?;
        }
        Ok(is_back)
    }

    fn promotion(&self, which: &str) -> StoreOp {
        StoreOp::Rename {
            from: self.beside(which),
            to: self.name.clone(),
            origin: self.keys.origin,
        }
    }
}

fn beside(name: &Name, keys: &Keys, which: &str) -> Name {
    format!("{name:.50}.{:.8}.{which}", keys.id()).parse().expect("it is short enough")
}

fn unless_absent(failure: Failure) -> Result<(), Failure> {
    if failure.cause == Some(Cause::NotFound) { Ok(()) } else { Err(failure) }
}

fn discard(udom0: &Udom0, name: Name) -> Result<(), Failure> {
    udom0.store(StoreOp::Delete { name }).or_else(unless_absent)
}

/// An image's last bytes may not fill a sector.
fn put(draft: &mut dyn Device, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let runs = bytes.chunks(HOLE).zip((offset..).step_by(HOLE));
    runs.filter(|(run, _)| !is_zero(run)).try_for_each(|(run, offset)| {
        let mut run = run.to_vec();
        run.resize(run.len().next_multiple_of(SECTOR), 0);
        draft.write(offset, &run)
    })
}
