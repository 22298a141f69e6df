//! What a tenant's dashboard keeps across its restarts.

use std::fs;
use std::io::{ErrorKind, Write};

use ssc_proto::Fault;

use super::{Shelf, install};
use crate::sync::lock;

impl Shelf<'_> {
    /// Empty if there are none.
    pub fn books(self) -> Result<Vec<u8>, Fault> {
        let folder = lock(self.ledger).folder(self.tenant)?;
        match fs::read(folder.books) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            other => Ok(other?),
        }
    }

    pub fn keep_books(self, sealed: &[u8]) -> Result<(), Fault> {
        let folder = lock(self.ledger).folder(self.tenant)?;
        let draft = folder.draft()?;
        draft.as_file().write_all(sealed)?;
        Ok(install(draft, &folder.books)?)
    }
}
