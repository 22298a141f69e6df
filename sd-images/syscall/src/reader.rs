//! A `trace` verb, which is sent every call that it asked for, or else is cut off.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ssc_proto::Name;
use ssc_sd_monitor::policy;

use crate::Trace;
use crate::call::Call;

/// How long a VM may be kept waiting for a reader.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Reader {
    pub vm: Name,
    program: Option<String>,
    json: bool,
    stream: UnixStream,
}

impl Reader {
    pub fn new(vm: Name, trace: Trace, stream: UnixStream) -> io::Result<Self> {
        stream.set_write_timeout(Some(PATIENCE))?;
        let program = trace.program.as_deref().map(policy::escaped);
        Ok(Self { vm, program, json: trace.json, stream })
    }

    /// It sends nothing more, so only then is its stream ready.
    pub fn has_gone(&self) -> bool {
        poll(&mut [PollFd::new(&self.stream, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    pub fn offer(&mut self, call: &Call) -> io::Result<()> {
        let program = call.process.as_ref().map(|process| &process.program);
        if call.vm != self.vm || (self.program.is_some() && self.program.as_ref() != program) {
            return Ok(());
        }
        let line = if self.json { serde_json::to_string(call)? } else { call.to_string() };
        self.stream.write_all((line + "\n").as_bytes())
    }
}
