//! Adds one checkpoint to a VM's chain, and drops the chains that are no longer needed.

use std::io::Write;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use ssc_crypto::{Nonce, SymmetricKey};
use ssc_init::lock;
use ssc_migration::disks::{self, Block};
use ssc_migration::{Chunks, Header};
use ssc_proto::alerts::Alert;
use ssc_proto::checkpoint::{Begun, FromSd, Piece, Take};
use ssc_proto::wire;
use ssc_sd::Target;

use crate::plug::Plug;
use crate::schedule::Schedule;
use crate::store::{self, Upload};

/// The host would take a long run of zeroes for a stall.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);

/// One that this SD has stored.
#[derive(Clone, Copy)]
pub struct Link {
    pub piece: Piece,
    pub size: u64,
    stream: Nonce,
    domid: u16,
    /// The number of the first that this SD stored of that domain.
    first: u32,
}

/// The checkpoint is full unless `latest` is still what the storage, the disks and domB all know as
/// the latest.
pub fn extend(vm: &Target, latest: Option<Link>, schedule: &Schedule) -> Result<Link> {
    let (mut plugs, mut last) = (Plug::all_of(vm.domid)?, latest);
    if let Some(Link { piece, stream, .. }) = latest {
        let chain: Vec<_> =
            (piece.base..=piece.number).map(|number| Piece { number, ..piece }).collect();
        let stored = store::list(piece.tag)?;
        if let Some(lost) = chain.iter().find(|piece| !stored.contains(piece)) {
            let text = format!("the host no longer has checkpoint {}", lost.number);
            ssc_sd::alert(&Alert {
                vm: Some(vm.name.clone()),
                ..Alert::new("checkpoint-lost", text)
            })?;
        }
        last = last.filter(|_| {
            chain.len() < schedule.full_every() as usize
                && stored.ends_with(&chain)
                && plugs.iter().all(|plug| plug.latest == Some(stream))
        });
    }
    let take = Take { vm: vm.name.clone(), previous: last.map(|last| last.stream) };
    let (Begun { tag, is_full, disks, disks_key }, mut domb) = store::open(FromSd::Take(take))?;
    if let Some(vdev) = disks.iter().find(|vdev| plugs.iter().all(|plug| plug.disk.vdev != **vdev))
    {
        bail!("it can write to {vdev}, which does not pass through this SD: see its `backend=`");
    }
    plugs.retain(|plug| disks.contains(&plug.disk.vdev));
    let piece = match last.filter(|_| !is_full) {
        Some(Link { piece, .. }) => Piece { number: next(piece.number)?, ..piece },
        None => {
            let known = store::list(tag)?.into_iter().chain(latest.map(|latest| latest.piece));
            let number = next(known.map(|piece| piece.number).max().unwrap_or(0))?;
            Piece { tag, number, base: number }
        }
    };

    let mut upload = Upload::begin(piece)?;
    wire::send(&mut domb, &piece.number)?;
    wire::outcome::<()>(&mut domb)?;
    let mut chunks = Chunks::new(&mut domb)?;
    let header = chunks.header;
    upload.write_all(&header.encode())?;
    while let Some(chunk) = chunks.relay()? {
        upload.write_all(chunk)?;
    }
    plugs.iter_mut().try_for_each(|plug| plug.cut(header.id, is_full))?;
    wire::send(&mut domb, &())?;
    // Without this reply, domB may have let the guest run on before the cuts.
    wire::outcome::<()>(&mut domb)?;
    write_disks(&mut upload, &header, &disks_key, plugs, is_full)?;
    let first = latest.filter(|it| it.domid == vm.domid).map_or(piece.number, |it| it.first);
    Ok(Link { piece, size: upload.commit()?, stream: header.id, domid: vm.domid, first })
}

fn next(number: u32) -> Result<u32> {
    number.checked_add(1).context("its numbers have run out: see `ssc checkpoint list`")
}

/// From all at once, since a write to any of them may be waiting.
fn write_disks(
    to: &mut Upload,
    header: &Header,
    key: &SymmetricKey,
    plugs: Vec<Plug>,
    is_full: bool,
) -> Result<()> {
    let list: Vec<_> = plugs.iter().map(|plug| plug.disk).collect();
    let shared = Mutex::new((disks::Writer::new(to, header, key, &list)?, Instant::now()));
    let put = |block: Block| {
        let (writer, flushed) = &mut *lock(&shared);
        let is_due = flushed.elapsed() > LONGEST_SILENCE;
        if is_due || !(is_full && block.bytes.is_empty()) {
            writer.put(&block)?;
        }
        if is_due {
            writer.flush()?;
            *flushed = Instant::now();
        }
        Ok(())
    };
    thread::scope(|scope| {
        let drain = |(plug, index): (Plug, u8)| scope.spawn(move || plug.drain(index, put));
        let all: Vec<_> = plugs.into_iter().zip(0..).map(drain).collect();
        all.into_iter().try_for_each(|one| one.join().map_err(|_| anyhow!("a copy broke down"))?)
    })?;
    let (writer, _) = shared.into_inner().map_err(|_| anyhow!("a copy broke down"))?;
    Ok(writer.finish()?)
}

pub fn prune(latest: &Link, keep: u32) -> Result<()> {
    let pieces = store::list(latest.piece.tag)?;
    needless(&pieces, keep, latest.first).into_iter().try_for_each(store::delete)
}

/// The latest first, so that whatever is left is whole. The chain before `first` stays, since it
/// may be all that there is of a VM that crashed, and whose name a new one has taken.
fn needless(pieces: &[Piece], keep: u32, first: u32) -> Vec<Piece> {
    let forerunner = pieces.iter().rfind(|piece| piece.number < first);
    let kept: Vec<_> = pieces.iter().rev().take(keep as usize).chain(forerunner).collect();
    let is_needless = |piece: &Piece| kept.iter().all(|kept| kept.base != piece.base);
    pieces.iter().rev().copied().filter(is_needless).collect()
}

#[test]
fn a_chain_goes_once_none_of_the_latest_rests_on_it() {
    let tag = ssc_proto::checkpoint::Tag([0; 8]);
    let pieces =
        [(1, 1), (2, 1), (3, 3), (4, 4), (5, 4)].map(|(number, base)| Piece { tag, number, base });
    let gone = |(keep, first)| {
        needless(&pieces, keep, first).iter().map(|piece| piece.number).collect::<Vec<_>>()
    };
    assert_eq!([(2, 1), (3, 1), (4, 1)].map(gone), [vec![3, 2, 1], vec![2, 1], vec![]]);
    assert_eq!([(1, 3), (1, 4)].map(gone), [vec![3], vec![2, 1]]);
}
