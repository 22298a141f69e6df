//! The pieces of a tenant's checkpoints. They are sealed, and each is written once.

use std::fs::{self, File};
use std::io::{self, Read, Write};

use ssc_proto::checkpoint::{MAX_FRAME, MAX_PIECES, Piece, Stored};
use ssc_proto::{Cause, Fault, wire};

use super::claims::{Item, Transfer};
use super::{Shelf, entries, install};
use crate::stored::sync_name;
use crate::sync::lock;

/// A piece's size is not known beforehand, so it takes its quota by this much at a time.
const STEP: u64 = 4 << 20;

impl Shelf<'_> {
    pub fn pieces(self) -> Result<Vec<Stored>, Fault> {
        let folder = lock(self.ledger).folder(self.tenant)?;
        let all = entries(&folder.checkpoints)?.into_iter();
        Ok(all.map(|(piece, file)| Stored { piece, size: file.len() }).collect())
    }

    pub fn piece(self, piece: Piece) -> Result<File, Fault> {
        File::open(lock(self.ledger).folder(self.tenant)?.piece(piece)).map_err(|error| match error
            .kind()
        {
            io::ErrorKind::NotFound => {
                let detail = format!("the host lacks checkpoint {}", piece.number);
                Fault::new(Cause::NotFound, detail)
            }
            _ => error.into(),
        })
    }

    /// Tells the peer to go ahead, and then receives its frames.
    pub fn put_piece(self, piece: Piece, peer: &mut (impl Read + Write)) -> Result<(), Fault> {
        let (folder, mut claim) = {
            let (mut ledger, item) = (lock(self.ledger), Item::Piece(piece));
            let holdings = ledger.holdings(self.tenant)?;
            if holdings.contains_key(&item) {
                return Err(Fault::new(Cause::DuplicateName, "that checkpoint exists already"));
            }
            if holdings.keys().filter(|held| matches!(held, Item::Piece(_))).count() >= MAX_PIECES {
                let detail = format!("a tenant may have {MAX_PIECES} checkpoints");
                return Err(Fault::new(Cause::OverLimit, detail));
            }
            let transfer = Transfer { tenant: self.tenant, item, incoming: Some(0) };
            (ledger.folder(self.tenant)?, transfer.begin(&mut ledger, self.ledger)?)
        };
        let (draft, mut size, mut room) = (folder.draft()?, 0, 0);
        wire::reply(peer, &())?;
        loop {
            let frame = wire::read_frame(peer, MAX_FRAME)?;
            if frame.is_empty() {
                return Ok(install(draft, &folder.piece(piece))?);
            }
            size += frame.len() as u64;
            if size > room {
                room = claim.grow(STEP)?;
            }
            draft.as_file().write_all(&frame)?;
        }
    }

    pub fn delete_piece(self, piece: Piece) -> Result<(), Fault> {
        let path = lock(self.ledger).folder(self.tenant)?.piece(piece);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => Ok(removed.and_then(|()| sync_name(&path))?),
        }
    }
}
