//! `mtsd:compliance`: Patagonix that stops nothing, and tells domB of unknown code before it runs.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::{env, io};

use anyhow::Result;
use ssc_patagonix::Identifier;
use ssc_proto::DomId;
use ssc_proto::alerts::Alert;
use ssc_proto::mtsd::Reading;
use ssc_sd::Readings;
use ssc_sd_monitor::policy::Reactions;
use ssc_sd_monitor::{Guest, Request, Service, Violation};
use ssc_xen::Event;

#[derive(Default)]
struct Auditor(Identifier);

impl Service for Auditor {
    const TRAPS: u16 = Identifier::TRAPS;
    const RIGHTS: &str = Identifier::RIGHTS;
    const ALERT: &str = Identifier::ALERT;
    type Question = ();
    type Notes = <Identifier as Service>::Notes;

    fn configure(&mut self, folder: &Path) -> Result<Reactions> {
        self.0.configure(folder)?;
        Ok(Reactions { pauses_on_violation: false, runs_on_failure: false })
    }

    fn examine(
        &mut self,
        guest: &mut Guest,
        notes: &mut Self::Notes,
        event: &Event,
    ) -> io::Result<Option<Violation>> {
        if let Some(Violation { text, .. }) = self.0.examine(guest, notes, event)? {
            let (domid, text) =
                (DomId(guest.target.domid), Alert::new(Self::ALERT, text).bounded().text);
            Readings::open()?.send(&Reading::Violation { domid, text })?;
        }
        Ok(None)
    }

    fn answer(&mut self, _: &Guest, _: &Self::Notes, (): (), _: UnixStream) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn configure() -> Result<()> {
    ssc_sd_monitor::ask::<Auditor>(Request::Configure(env::current_dir()?)).map(drop)
}

fn main() -> ExitCode {
    let is_daemon = env::args().next().is_some_and(|program| program.ends_with("/run"));
    ssc_sd::plug::exit(if is_daemon { ssc_sd_monitor::run::<Auditor>() } else { configure() })
}
