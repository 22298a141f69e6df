//! Serves the traps of every VM over which this SD has MONITOR, on one thread.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use serde::{Deserialize, Serialize};
use ssc_proto::{Name, Right, wire};
use ssc_sd::CONFIG;
use ssc_sd::daemon::{listen, reach};
use ssc_xen::{Events, Xen};

use crate::Service;
use crate::policy::Reactions;
use crate::watched::Watched;

const REQUESTS: &str = "/run/monitor-requests";
/// Between looks for new rights, of which Xen gives no notice.
const TICK: Duration = Duration::from_secs(1);

/// A VM need not be named if it is the only one.
#[derive(Serialize, Deserialize)]
pub enum Request<Question> {
    Configure(PathBuf),
    Resume(Option<Name>),
    Ask(Option<Name>, Question),
}

/// Gives the name of the VM that is meant, and the stream on which the service answers.
pub fn ask<S: Service>(request: Request<S::Question>) -> Result<(String, UnixStream)> {
    let mut daemon = reach(REQUESTS)?;
    wire::send(&mut daemon, &request)?;
    let vm = wire::receive::<Result<String, String>>(&mut daemon)?.map_err(|why| anyhow!(why))?;
    Ok((vm, daemon))
}

struct Daemon<'x, S: Service> {
    xen: &'x Xen,
    service: S,
    /// Until it has been configured, no event is let go.
    reactions: Option<Reactions>,
    vms: Vec<Watched<'x, S>>,
}

pub fn run<S: Service>() -> Result<()> {
    let (xen, mut events, requests) = (Xen::open()?, Events::of_traps()?, listen(REQUESTS)?);
    let (mut service, config) = (S::default(), Path::new(CONFIG));
    let reactions = config.exists().then(|| service.configure(config)).transpose()?;
    let mut daemon = Daemon { xen: &xen, service, reactions, vms: Vec::new() };
    let mut next_look = Instant::now();
    loop {
        if Instant::now() >= next_look {
            daemon.find_targets()?;
            daemon.service.tidy();
            next_look = Instant::now() + TICK;
        }
        let patience = Timespec::try_from(if daemon.serve() { Duration::ZERO } else { TICK })?;
        let mut waits =
            [PollFd::new(&events, PollFlags::IN), PollFd::new(&requests, PollFlags::IN)];
        retry_on_intr(|| poll(&mut waits, Some(&patience)))?;
        let [has_events, has_request] = waits.map(|wait| !wait.revents().is_empty());
        if has_events {
            events.acknowledge()?;
        }
        if has_request {
            let mut caller = requests.accept()?.0;
            if let Err(error) = daemon.answer(&mut caller) {
                let _ = wire::send(&mut caller, &Err::<String, _>(format!("{error:#}")));
            }
        }
    }
}

impl<S: Service> Daemon<'_, S> {
    /// Returns whether more events may be waiting. A VM that fails has gone, or its right has.
    fn serve(&mut self) -> bool {
        let (Some(reactions), mut is_busy) = (self.reactions, false) else { return false };
        self.vms.retain_mut(|vm| {
            vm.serve(&mut self.service, reactions).map(|more| is_busy |= more).is_ok()
        });
        is_busy
    }

    fn answer(&mut self, caller: &mut UnixStream) -> Result<()> {
        let request: Request<S::Question> = wire::receive(caller)?;
        if let Request::Configure(draft) = &request {
            self.reactions = Some(self.service.configure(draft)?);
        }
        self.find_targets()?;
        let accept = |caller, vm: &str| wire::send(caller, &Ok::<_, String>(vm));
        match request {
            Request::Configure(_) => accept(caller, "")?,
            Request::Resume(name) => {
                let vm = choose(&mut self.vms, name.as_ref())?;
                ensure!(vm.resume()?, "this SD has not paused {}", vm.guest.target.name);
                accept(caller, vm.guest.target.name.as_str())?;
            }
            Request::Ask(name, question) => {
                let (vm, stream) = (choose(&mut self.vms, name.as_ref())?, caller.try_clone()?);
                accept(caller, vm.guest.target.name.as_str())?;
                let _ = self.service.answer(&vm.guest, &vm.notes, question, stream);
            }
        }
        Ok(())
    }

    fn find_targets(&mut self) -> Result<()> {
        let Some(reactions) = self.reactions else { return Ok(()) };
        let mut targets = ssc_sd::targets().context("cannot learn this SD's rights")?;
        targets.retain(|target| target.rights.contains(Right::Monitor));
        let mut old = std::mem::take(&mut self.vms);
        for target in targets {
            let known = old.iter().position(|vm| vm.guest.target.domid == target.domid);
            let known = known.map(|index| Ok(old.swap_remove(index)));
            let mut vm = known.unwrap_or_else(|| Watched::new(self.xen, target))?;
            match vm.set_traps(reactions) {
                Ok(()) => self.vms.push(vm),
                Err(error) => eprintln!("cannot set traps on {}: {error}", vm.guest.target.name),
            }
        }
        Ok(())
    }
}

fn choose<'a, 'x, S: Service>(
    vms: &'a mut [Watched<'x, S>],
    name: Option<&Name>,
) -> Result<&'a mut Watched<'x, S>> {
    let mut vms = vms.iter_mut().filter(|vm| name.is_none_or(|n| *n == vm.guest.target.name));
    match (vms.next(), vms.next(), name.map_or("VM", Name::as_str)) {
        (Some(vm), None, _) => Ok(vm),
        (Some(_), Some(_), _) => bail!("this SD monitors several VMs: name one"),
        (None, _, vm) => bail!("first run `ssc grant SD {vm} {}`", S::RIGHTS),
    }
}
