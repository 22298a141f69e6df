//! Fetches a checkpoint's chain from the host, which is trusted with none of it.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use ssc_migration::Manifest;
use ssc_proto::Cause;
use ssc_proto::checkpoint::{Piece, StoreOp as Pieces};
use ssc_proto::tenant::{Request, StoreOp};

use super::{Wanted, none_of, stored, tag_of};
use crate::failure::Failure;
use crate::host::Udom0;
use crate::local::chain::{self, Chain};
use crate::local::save::Save;
use crate::local::scratch::Scratch;
use crate::output;

/// Enough for the header and the manifest.
const HEAD: u64 = 68 << 10;

/// One whose every byte has been checked.
pub struct Checkpoint {
    pub number: u32,
    /// Of all its pieces.
    pub size: u64,
    /// Its memory, as one stream.
    pub save: Save,
    pub disks: Vec<(ssc_proto::Vdev, Scratch)>,
}

fn get(udom0: &Udom0, piece: Piece, most: u64) -> Result<(u64, impl Read), Failure> {
    let request = Request::Store(StoreOp::Checkpoints(Pieces::Get { piece, most }));
    udom0.open(request).map(|(size, stream)| (size, Read::take(stream, size)))
}

/// None if it has just been dropped.
pub fn manifest(udom0: &Udom0, piece: Piece) -> Result<Option<Manifest>> {
    match get(udom0, piece, HEAD) {
        Err(Failure { cause: Some(Cause::NotFound), .. }) => Ok(None),
        head => chain::manifest(&udom0.key, piece, head?.1).map(Some),
    }
}

impl Checkpoint {
    pub fn fetch(udom0: &Udom0, Wanted { vm, number }: &Wanted) -> Result<Self> {
        let (mut its, tag) = (stored(udom0)?, tag_of(udom0, vm));
        its.retain(|it| it.piece.tag == tag);
        ensure!(!its.is_empty(), none_of(vm));
        let mut pieces = its.iter().rev().map(|it| it.piece);
        let last = pieces.find(|piece| number.is_none_or(|number| number == piece.number));
        let last @ Piece { number, base, .. } = last.with_context(|| {
            let [first, last] = [0, its.len() - 1].map(|index| its[index].piece.number);
            format!("{vm} has no checkpoint of that number; its oldest is {first}, and its latest {last}")
        })?;

        let (mut chain, mut size) = (Chain::new(&udom0.key, udom0.home.scratch()), 0u64);
        let mut read = || {
            for number in base.min(number)..=number {
                let piece = Piece { number, ..last };
                let (length, bytes) = get(udom0, piece, u64::MAX)?;
                let progress = output::progress(format!("Checking {vm}@{number}"), length);
                (chain.add(piece, progress.wrap_read(bytes)))
                    .with_context(|| format!("piece {number}"))?;
                size = size.saturating_add(length);
            }
            anyhow::Ok(())
        };
        let (save, disks) = (read().and_then(|()| chain.finish()))
            .with_context(|| format!("cannot use {vm}@{number}"))?;
        Ok(Self { number, size, save, disks })
    }
}
