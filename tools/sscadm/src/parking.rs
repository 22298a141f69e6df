//! `save` and `restore`. Only ciphertext passes through here.

use std::fs::File;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::io::{self, Seek, Write};
use std::net::Shutdown;
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ssc_migration::{Chunks, Header};
use ssc_proto::admin::Request;
use ssc_proto::{DomId, RequestId, wire};
use tempfile::NamedTempFile;

use crate::{connect, say};

fn progress(bytes: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}")?;
    Ok(ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear))
}

pub fn save(domid: DomId, file: &Path) -> Result<()> {
    let (shown, path) = (file.display(), path::absolute(file)?);
    // It could hold the only copy of another VM.
    ensure!(path.symlink_metadata().is_err(), "{shown} already exists: name a new file");
    let (folder, unwritable) = (path.parent().unwrap_or(&path), || format!("cannot write {shown}"));
    let mut draft =
        NamedTempFile::with_prefix_in(".sscadm-draft-", folder).with_context(unwritable)?;
    let mut agent = connect()?;
    let store = || {
        let progress =
            progress(wire::call(&mut agent, RequestId::fresh(), &Request::Park { domid })?)?;
        let mut chunks = Chunks::new(progress.wrap_read(&mut agent))?;
        draft.write_all(&chunks.header.encode()).with_context(unwritable)?;
        while let Some(chunk) = chunks.relay()? {
            draft.write_all(chunk).with_context(unwritable)?;
        }
        draft.as_file().sync_all().with_context(unwritable)?;
        draft.persist_noclobber(&path).map_err(io::Error::from).with_context(unwritable)?;
        File::open(folder)?.sync_all().with_context(unwritable)
    };
    store().with_context(|| format!("domain {domid} was not parked"))?;
    (wire::send(&mut agent, &())
        .map_err(Into::into)
        .and_then(|()| wire::outcome::<()>(&mut agent)))
    .with_context(|| {
        format!("{shown} is whole, but domain {domid} may not be parked (see `sscadm list`)")
    })?;
    say(&format!(
        "Parked domain {domid} in {shown}. `sscadm restore` resumes it, until the host reboots."
    ))
}

pub fn restore(file: &Path) -> Result<()> {
    let restore = || {
        let mut source = File::open(file)?;
        let (save, mut agent) = (Header::read(&mut source)?.id, connect()?);
        source.rewind()?;
        wire::call::<()>(&mut agent, RequestId::fresh(), &Request::Resume { save })?;
        let mut source = progress(source.metadata()?.len())?.wrap_read(source);
        // domB says why it has stopped reading.
        let sent = io::copy(&mut source, &mut agent);
        let _ = agent.shutdown(Shutdown::Write);
        match (wire::outcome::<DomId>(&mut agent), sent) {
            (Err(_), Err(error)) if !matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                Err(error.into())
            }
            (outcome, _) => anyhow::Ok(outcome?),
        }
    };
    let domid = restore().with_context(|| format!("cannot restore {}", file.display()))?;
    say(&format!(
        "Resumed as domain {domid}. Only its tenant has any more use for {}.",
        file.display()
    ))
}
