//! `dump-core`.

use std::path::Path;

use anyhow::{Context, Result};
use ssc_proto::tenant::Request;
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Fault, Name};

use super::{vm, volume};
use crate::failure::Failure;
use crate::host::Udom0;
use crate::local::core::Core;
use crate::local::draft::Draft;
use crate::output;

pub fn dump_core(udom0: &Udom0, vm: Name, file: &Path, replace: bool) -> Result<()> {
    let draft = Draft::new(file, replace)?;
    let name = vm::resolve(udom0, vm)?;
    let (dump, mut stream) = udom0.open(Request::DumpCore { name: name.clone() })?;
    let malformed =
        |why| Failure::from(Fault::new(Cause::Internal, format!("the dump is malformed: {why}")));

    let mut receive = || {
        let core = Core::new(&dump).map_err(malformed)?;
        draft.set_len(core.file_size())?;
        draft.write_at(0, core.headers())?;
        let progress = output::progress(format!("Dumping {name}"), core.ram_size());
        volume::download(&mut stream, core.ram_end(), |mut address, mut bytes| {
            while !bytes.is_empty() {
                let (offset, room) = core.locate(address).map_err(malformed)?;
                let (piece, rest) = bytes.split_at(bytes.len().min(room as usize));
                draft.write_at(offset, piece)?;
                progress.set_position(offset - core.headers().len() as u64);
                (address, bytes) = (address + piece.len() as u64, rest);
            }
            Ok(())
        })?;
        anyhow::Ok(core.ram_size())
    };
    let size = receive().with_context(|| format!("{} was not written", file.display()))?;
    draft.commit()?;
    output::say(format_args!("Dumped {name} to {} ({}).", file.display(), format_size(size)))
}
