//! Parses each kernel in a process of its own, which can only allocate memory and talk to its parent.
//!
//! The child reads the file to its end, then writes a `Result<Program, String>` and the segments'
//! bytes. A tenant that takes the child over can build only a VM that it could have built anyway.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitCode, Stdio};

use rustix::process::{Gid, Resource, Rlimit, Uid, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};
use ssc_builder::Builder;
use ssc_builder::kernel::{Kernel, MAX_SEGMENTS, Program};
use ssc_init::lock;
use ssc_proto::spec::MAX_KERNEL;
use ssc_proto::{Cause, Fault, RequestId, wire};

use crate::deadline::{Deadline, be_impatient};
use crate::domain::fault;
use crate::host::Host;
use crate::images::Source;

pub const ARGUMENT: &str = "unpack";
const NOBODY: u32 = 65534;
const ADDRESS_SPACE: u64 = 500 << 20;
const CPU_SECONDS: u64 = 100;

struct Reaped(Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn load(host: &Host, id: RequestId, kernel: &Source, into: &mut Builder) -> Result<(), Fault> {
    let _turn = lock(&host.unpacking);
    let (mut child, theirs) = UnixStream::pair()?;
    be_impatient(&child)?;
    let spawned = Command::new("/init")
        .arg(ARGUMENT)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    let _reaped = Reaped(spawned?);

    kernel.fetch(host, id, |bytes| {
        io::copy(&mut BufReader::with_capacity(256 << 10, bytes), &mut child)?;
        Ok(())
    })?;
    // Only now, with the hash checked, does it start to parse.
    child.shutdown(Shutdown::Write)?;
    let mut child = Deadline::new(&child);

    let refuse = |why: &str| Fault::new(Cause::BadKernel, format!("the kernel cannot boot: {why}"));
    let program = match wire::receive::<Result<Program, String>>(&mut child) {
        Ok(Ok(program)) if program.segments.len() <= MAX_SEGMENTS => program,
        Ok(Err(why)) => return Err(refuse(&why)),
        _ => return Err(refuse("unpacking it took too much time or memory")),
    };
    into.load_kernel(&program, &mut child).map_err(fault)
}

pub fn main() -> ExitCode {
    let parent = rustix::io::dup(io::stdin()).map(UnixStream::from).map_err(io::Error::from);
    if parent.and_then(|parent| confine().and_then(|()| unpack(parent))).is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn confine() -> io::Result<()> {
    std::fs::write("/proc/self/oom_score_adj", "1000")?;
    for (resource, limit) in
        [(Resource::As, ADDRESS_SPACE), (Resource::Cpu, CPU_SECONDS), (Resource::Core, 0)]
    {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    rustix::thread::set_thread_gid(Gid::from_raw(NOBODY))?;
    rustix::thread::set_thread_uid(Uid::from_raw(NOBODY))?;
    filter_system_calls().map_err(io::Error::other)
}

fn filter_system_calls() -> Result<(), seccompiler::Error> {
    use libc::*;
    let allowed = [
        SYS_recvfrom,
        SYS_write,
        SYS_sendto,
        SYS_brk,
        SYS_mmap,
        SYS_mremap,
        SYS_munmap,
        SYS_exit_group,
    ];
    let filter = SeccompFilter::new(
        allowed.into_iter().map(|call| (call, Vec::new())).collect(),
        SeccompAction::Errno(EPERM as u32),
        SeccompAction::Allow,
        TargetArch::x86_64,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

fn unpack(mut parent: UnixStream) -> io::Result<()> {
    let mut file = Vec::with_capacity(MAX_KERNEL as usize + 1);
    (&parent).take(MAX_KERNEL + 1).read_to_end(&mut file)?;
    let kernel = Kernel::parse(&file);
    wire::send(&mut parent, &kernel.as_ref().map(|k| &k.program).map_err(ToString::to_string))?;
    kernel.iter().flat_map(Kernel::contents).try_for_each(|segment| parent.write_all(segment))
}
