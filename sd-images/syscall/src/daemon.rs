//! Serves the traps of every VM over which this SD has MONITOR, on one thread.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use ssc_proto::{Name, Right, wire};
use ssc_sd::CONFIG;
use ssc_xen::{Events, Xen};

use crate::policy::Policy;
use crate::reader::Reader;
use crate::watched::Watched;
use crate::{REQUESTS, Request};

/// Between looks for new rights, of which Xen gives no notice.
const TICK: Duration = Duration::from_secs(1);

struct Daemon<'x> {
    xen: &'x Xen,
    /// Until there is one, no call is let go.
    policy: Option<Policy>,
    vms: Vec<Watched<'x>>,
    readers: Vec<Reader>,
}

pub fn run() -> Result<()> {
    let (xen, mut events) = (Xen::open()?, Events::of_traps()?);
    let requests = ssc_sd::daemon::listen(REQUESTS)?;
    let policy = Path::new(CONFIG).exists().then(|| Policy::read(Path::new(CONFIG))).transpose()?;
    let mut daemon = Daemon { xen: &xen, policy, vms: Vec::new(), readers: Vec::new() };
    let mut next_look = Instant::now();
    loop {
        if Instant::now() >= next_look {
            daemon.find_targets()?;
            next_look = Instant::now() + TICK;
        }
        let is_busy = daemon.serve();
        let mut waits =
            vec![PollFd::new(&events, PollFlags::IN), PollFd::new(&requests, PollFlags::IN)];
        // A reader sends nothing more, so it is ready only once it has gone.
        waits.extend(daemon.readers.iter().map(|r| PollFd::new(&r.stream, PollFlags::IN)));
        let patience = Timespec::try_from(if is_busy { Duration::ZERO } else { TICK })?;
        retry_on_intr(|| poll(&mut waits, Some(&patience)))?;
        let ready: Vec<_> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
        let mut gone = ready[2..].iter();
        daemon.readers.retain(|_| gone.next() == Some(&false));
        if ready[0] {
            events.acknowledge()?;
        }
        if ready[1] {
            daemon.answer(requests.accept()?.0);
        }
    }
}

impl<'x> Daemon<'x> {
    /// Returns whether more events may be waiting. A VM that fails has gone, or its right has.
    fn serve(&mut self) -> bool {
        let (Some(policy), mut is_busy) = (&self.policy, false) else { return false };
        self.vms.retain_mut(|vm| {
            vm.serve(policy, &mut self.readers).map(|more| is_busy |= more).is_ok()
        });
        is_busy
    }

    fn answer(&mut self, mut caller: UnixStream) {
        let Ok(request) = wire::receive(&mut caller) else { return };
        let outcome = self.perform(request, &caller).map_err(|error| format!("{error:#}"));
        let _ = wire::send(&mut caller, &outcome);
    }

    fn perform(&mut self, request: Request, caller: &UnixStream) -> Result<String> {
        if let Request::Configure(draft) = &request {
            self.policy = Some(Policy::read(draft)?);
        }
        self.find_targets()?;
        match request {
            Request::Trace(trace) => {
                let vm = self.choose(trace.vm.as_ref())?.target.name.clone();
                self.readers.push(Reader::new(vm.clone(), trace, caller.try_clone()?)?);
                Ok(format!("Tracing {vm}.\n"))
            }
            Request::Resume(name) => {
                let vm = self.choose(name.as_ref())?;
                ensure!(vm.resume()?, "this SD has not paused {}", vm.target.name);
                Ok(String::new())
            }
            Request::Configure(_) => Ok(String::new()),
        }
    }

    fn find_targets(&mut self) -> Result<()> {
        let Some(policy) = &self.policy else { return Ok(()) };
        let mut targets = ssc_sd::targets().context("cannot learn this SD's rights")?;
        targets.retain(|target| target.rights.contains(Right::Monitor));
        let mut old = std::mem::take(&mut self.vms);
        for target in targets {
            let known = old.iter().position(|vm| vm.target.domid == target.domid);
            let known = known.map(|index| Ok(old.swap_remove(index)));
            let mut vm = known.unwrap_or_else(|| Watched::new(self.xen, target))?;
            match vm.set_traps(policy) {
                Ok(()) => self.vms.push(vm),
                Err(error) => eprintln!("cannot set traps on {}: {error}", vm.target.name),
            }
        }
        Ok(())
    }

    fn choose(&mut self, name: Option<&Name>) -> Result<&mut Watched<'x>> {
        let mut vms = self.vms.iter_mut().filter(|vm| name.is_none_or(|n| *n == vm.target.name));
        match (vms.next(), vms.next(), name.map_or("VM", Name::as_str)) {
            (Some(vm), None, _) => Ok(vm),
            (Some(_), Some(_), _) => bail!("this SD monitors several VMs: name one"),
            (None, _, vm) => bail!("first run `ssc grant SD {vm} MONITOR KERN_MEM USER_MEM`"),
        }
    }
}
