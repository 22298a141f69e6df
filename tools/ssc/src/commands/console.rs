//! `console`. A TLS stream cannot be split between threads, so one loop serves both directions.

use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt::set_tcp_user_timeout;
use rustix::stdio::stdin;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use ssc_proto::tenant::{Request, State, VmOp};
use ssc_proto::{Cause, Name};

use super::vm::explain;
use crate::cli::Linger;
use crate::failure::Failure;
use crate::host::{Stream, Udom0};
use crate::output;

/// Ctrl-]
const DETACH: u8 = 0x1d;
/// What one TLS record holds.
const CHUNK: usize = 16 << 10;

enum End {
    Detached,
    Closed,
}

pub fn attach(udom0: &Udom0, name: Name, linger: Linger) -> Result<()> {
    let ((), stream) = udom0.open(Request::Vm(VmOp::Console { name: name.clone() }))?;
    stream.get_ref().set_nonblocking(true)?;
    // A guest may leave its input unread for any time.
    set_tcp_user_timeout(stream.get_ref(), 0)?;
    let interactive = io::stdin().is_terminal();
    if interactive {
        output::notice(format_args!("attached to {name}; Ctrl-] detaches"));
    }
    let raw_mode = interactive.then(RawMode::enter).transpose()?;
    let console = Console {
        stream,
        interactive,
        linger: linger.quiet,
        input_open: true,
        typed: Vec::new(),
        sending: Vec::new(),
        last_activity: Instant::now(),
    };
    let end = console.run();
    drop(raw_mode);
    match end? {
        End::Detached => Ok(()),
        End::Closed => explain_closing(udom0, &name),
    }
}

/// A stream looks the same whether the VM died or the relay cut it, so ask.
fn explain_closing(udom0: &Udom0, name: &Name) -> Result<()> {
    let vms = udom0.vms().context("the console's connection was lost")?;
    match vms.iter().find(|vm| vm.name == *name).map(|vm| (&vm.death, vm.state)) {
        Some((Some(death), _)) => output::notice(explain(name, death)),
        Some((None, State::Stopping | State::Dead)) => {
            output::notice(format!("{name} has stopped"))
        }
        None => output::notice(format_args!("{name} was destroyed")),
        Some(_) => bail!(Failure::new(
            Cause::Unreachable,
            format_args!("the console closed, but {name} lives\nRun `ssc console {name}` again.")
        )),
    }
    Ok(())
}

struct Console {
    stream: Stream,
    interactive: bool,
    linger: Duration,
    input_open: bool,
    typed: Vec<u8>,
    /// OpenSSL must be offered the very same buffer until it has taken it, so this never grows.
    sending: Vec<u8>,
    last_activity: Instant,
}

impl Console {
    fn run(mut self) -> Result<End> {
        let mut buffer = [0; CHUNK];
        loop {
            // OpenSSL may hold bytes that poll cannot see: wait only once it has none to give.
            let drained = match self.stream.read(&mut buffer) {
                Err(error) if is_transient(&error) => true,
                Ok(0) | Err(_) => return Ok(End::Closed),
                Ok(length) if output::write(&buffer[..length])? => {
                    self.last_activity = Instant::now();
                    false
                }
                Ok(_) => break,
            };
            self.send();
            let patience = match self.input_open || !self.sending.is_empty() {
                _ if !drained => Some(Duration::ZERO),
                true => None,
                false => match self.linger.checked_sub(self.last_activity.elapsed()) {
                    None => break,
                    left => left,
                },
            };
            if self.wait(patience)? && self.read_input(&mut buffer)? {
                self.send();
                break;
            }
        }
        let _ = self.stream.shutdown();
        Ok(End::Detached)
    }

    /// Returns with nothing left to send, or with `sending` waiting for room in the socket.
    fn send(&mut self) {
        while !(self.sending.is_empty() && self.typed.is_empty()) {
            if self.sending.is_empty() {
                self.sending = std::mem::take(&mut self.typed);
            }
            match self.stream.write(&self.sending) {
                Ok(length) => drop(self.sending.drain(..length)),
                Err(error) if is_transient(&error) => return,
                // The guest's last words may still be there to read, and reading will see the end.
                Err(_) => self.sending.clear(),
            }
            self.last_activity = Instant::now();
        }
    }

    /// Returns whether there is input to read.
    fn wait(&self, patience: Option<Duration>) -> Result<bool> {
        let mut events = PollFlags::IN;
        events.set(PollFlags::OUT, !self.sending.is_empty());
        let input = stdin();
        let mut fds = vec![PollFd::new(self.stream.get_ref(), events)];
        // A pipe waits for the guest to catch up. A keyboard is always read, for Ctrl-].
        if self.input_open && (self.interactive || self.sending.is_empty()) {
            fds.push(PollFd::new(&input, PollFlags::IN));
        }
        match poll(&mut fds, patience.map(Timespec::try_from).transpose()?.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(fds.get(1).is_some_and(|fd| !fd.revents().is_empty())),
            Err(error) => Err(error).context("cannot wait for the console"),
        }
    }

    /// Returns whether the user has asked to detach.
    fn read_input(&mut self, buffer: &mut [u8]) -> Result<bool> {
        let input = match rustix::io::read(stdin(), &mut *buffer) {
            Err(Errno::INTR | Errno::AGAIN) => return Ok(false),
            read => &buffer[..read.context("cannot read standard input")?],
        };
        self.input_open = !input.is_empty();
        self.last_activity = Instant::now();
        let detach = input.iter().position(|byte| self.interactive && *byte == DETACH);
        self.typed.extend(&input[..detach.unwrap_or(input.len())]);
        Ok(detach.is_some())
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Puts the terminal back as it was when dropped, or when a signal ends the program.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let before = tcgetattr(stdin()).context("cannot read the terminal's settings")?;
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
        let cooked = before.clone();
        std::thread::spawn(move || {
            for signal in signals.forever() {
                let _ = tcsetattr(stdin(), OptionalActions::Now, &cooked);
                let _ = emulate_default_handler(signal);
            }
        });
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).context("cannot set up the terminal")?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
        let _ = io::stderr().write_all(b"\n");
    }
}
