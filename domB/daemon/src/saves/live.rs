//! Copies a VM's memory while it runs, and then the pages that it has written meanwhile.

use std::os::unix::net::UnixStream;

use ssc_crypto::{Digest, Nonce};
use ssc_init::lock;
use ssc_migration::{Frames, State, WINDOW, Writer};
use ssc_proto::{Cause, Fault};
use ssc_xen::DirtyLog;

use super::departure::Leaving;
use super::pump::{Pump, Tick};
use super::refusal;
use super::turn::Holder;
use crate::host::Host;
use crate::vm::Vm;

/// Its bitmap of dirty pages takes 8 MiB.
const MAX_MEMORY_MIB: u32 = 256 << 10;

pub struct LiveCopy<'l> {
    pump: Pump<'l>,
    log: Log<'l>,
    /// A word for each window.
    dirty: Vec<u64>,
    /// Whether the reader has had every page once.
    has_all: bool,
}

/// Xen logs a VM's writes for as long as this lasts.
pub struct Log<'l> {
    leaving: &'l Leaving<'l>,
    /// False if the guest has RAM beyond the bitmap's end.
    sees_all: bool,
}

pub fn check_size(leaving: &Leaving) -> Result<(), Fault> {
    match leaving.vm.plan.memory_mib {
        ..=MAX_MEMORY_MIB => Ok(()),
        _ => Err(Fault::new(Cause::OverLimit, "a VM of over 256 GiB cannot be copied as it runs")),
    }
}

/// For a VM that no SD may checkpoint any longer. One that is under way drops the log itself.
pub fn stop_logging(host: &Host, vm: &Vm) {
    let Ok(_turn) = vm.turns.take(Holder::Checkpoint) else { return };
    let logged = lock(&vm.logged_since).take();
    if let Some((domid, _)) = logged {
        vm.while_live(domid, || host.xen.log_dirty(domid, DirtyLog::Off, &mut []));
    }
}

impl<'l> LiveCopy<'l> {
    /// One that `goes_on` starts from the log that the VM's last checkpoint left.
    pub fn new(
        leaving: &'l Leaving,
        writer: Writer<&'l UnixStream>,
        goes_on: bool,
    ) -> Result<Self, Fault> {
        check_size(leaving)?;
        let (pump, log) = (Pump::new(leaving, writer)?, Log { leaving, sees_all: true });
        let is_on = lock(&leaving.vm.logged_since).take().is_some_and(|(d, _)| d == leaving.domid);
        let windows = pump.baseline.0.last().map_or(0, |frames| frames.end.div_ceil(WINDOW));
        let mut dirty = vec![0; windows as usize];
        match (is_on, goes_on) {
            (false, true) => return Err(refusal("the VM has rebooted meanwhile")),
            (false, false) => log.ask(DirtyLog::On, &mut [])?,
            (true, false) => log.ask(DirtyLog::Take, &mut dirty)?,
            (true, true) => {}
        }
        Ok(Self { pump, log, dirty, has_all: goes_on })
    }

    fn end(&self) -> u64 {
        self.dirty.len() as u64 * WINDOW
    }

    /// Sends what the reader lacks.
    pub fn round(&mut self, tick: impl Tick) -> Result<(), Fault> {
        if std::mem::replace(&mut self.has_all, true) {
            self.log.ask(DirtyLog::Take, &mut self.dirty)?;
            self.pump.send_again(&self.dirty, tick)?;
        } else {
            self.pump.send_all(0..self.end(), tick)?;
        }
        Ok(self.pump.writer.flush()?)
    }

    /// After at least one round, for a guest that has suspended itself.
    pub fn finish(mut self, state: &State) -> Result<(Digest, Log<'l>), Fault> {
        self.log.ask(DirtyLog::TakeLast, &mut self.dirty)?;
        self.pump.send_again(&self.dirty, |_| Ok(()))?;
        self.log.sees_all = !self.pump.send_all(self.end()..Frames::LIMIT, |_| Ok(()))?;
        Ok((self.pump.writer.finish(state)?, self.log))
    }
}

impl Log<'_> {
    fn ask(&self, op: DirtyLog, dirty: &mut [u64]) -> Result<(), Fault> {
        self.leaving.with(|| self.leaving.host.xen.log_dirty(self.leaving.domid, op, dirty))
    }

    /// So that the checkpoint after `stream` can be an increment.
    pub fn keep_for_next(self, stream: Nonce) {
        *lock(&self.leaving.vm.logged_since) =
            self.sees_all.then_some((self.leaving.domid, stream));
    }
}

impl Drop for Log<'_> {
    fn drop(&mut self) {
        let is_kept = lock(&self.leaving.vm.logged_since).is_some();
        if !is_kept {
            let _ = self.ask(DirtyLog::Off, &mut []);
        }
    }
}
