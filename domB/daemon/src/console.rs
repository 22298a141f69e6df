//! A VM's console, as its tenant sees it: a bounded log, and any number of viewers.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ssc_init::lock;
use ssc_proto::tenant::MAX_LOG;
use ssc_xen::Console;

use crate::registry::Signal;

const MAX_TYPEAHEAD: usize = 16 << 10;
/// A viewer is cut off when the guest has taken none of its input for this long.
const STALL: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Buffers {
    log: VecDeque<u8>,
    /// Counted from the VM's first byte of output.
    written: u64,
    shown: u64,
    input: VecDeque<u8>,
    closed: bool,
}

impl Buffers {
    /// What is still held of the output from `position` on.
    fn since(&self, position: u64) -> Vec<u8> {
        let wanted = (self.written - position).min(self.log.len() as u64) as usize;
        self.log.range(self.log.len() - wanted..).copied().collect()
    }
}

/// It outlives the VM's reboots.
#[derive(Default)]
pub struct Terminal {
    buffers: Mutex<Buffers>,
    changed: Condvar,
}

impl Terminal {
    pub fn exchange(&self, console: &mut Console) {
        let mut buffers = lock(&self.buffers);
        let (taken, output) = console.exchange(buffers.input.make_contiguous());
        buffers.input.drain(..taken);
        let excess = (buffers.log.len() + output.len()).saturating_sub(MAX_LOG);
        buffers.log.drain(..excess);
        buffers.log.extend(&output);
        buffers.written += output.len() as u64;
        self.changed.notify_all();
    }

    pub fn log(&self) -> Vec<u8> {
        lock(&self.buffers).since(0)
    }

    /// Ends every viewer's session, once it has all the output.
    pub fn close(&self) {
        lock(&self.buffers).closed = true;
        self.changed.notify_all();
    }

    /// Serves one viewer until it leaves. `owner` is woken to pass its input on.
    pub fn attach(&self, viewer: &UnixStream, owner: &Signal) {
        let left = AtomicBool::new(false);
        let _ = viewer.set_read_timeout(None);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                self.take_input(viewer, owner);
                let _buffers = lock(&self.buffers);
                left.store(true, Ordering::Relaxed);
                self.changed.notify_all();
            });
            self.show_output(viewer, &left);
            let _ = viewer.shutdown(Shutdown::Both);
        });
    }

    fn wait(&self, until: impl Fn(&Buffers) -> bool) -> MutexGuard<'_, Buffers> {
        let waited = self.changed.wait_timeout_while(lock(&self.buffers), STALL, |b| !until(b));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn take_input(&self, mut viewer: &UnixStream, owner: &Signal) {
        let mut bytes = [0; 1024];
        while let Ok(length @ 1..) = viewer.read(&mut bytes) {
            let mut buffers = self.wait(|b| b.closed || b.input.len() < MAX_TYPEAHEAD);
            if buffers.input.len() >= MAX_TYPEAHEAD {
                return;
            }
            buffers.input.extend(&bytes[..length]);
            owner.wake();
        }
    }

    fn show_output(&self, mut viewer: &UnixStream, left: &AtomicBool) {
        let mut position = lock(&self.buffers).shown;
        loop {
            let gone = || left.load(Ordering::Relaxed);
            let mut buffers = self.wait(|b| b.written > position || b.closed || gone());
            if gone() {
                return;
            }
            let (output, closed) = (buffers.since(position), buffers.closed);
            position = buffers.written;
            buffers.shown = position;
            drop(buffers);
            if viewer.write_all(&output).is_err() || closed {
                return;
            }
        }
    }
}
