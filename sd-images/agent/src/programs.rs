//! Runs the service's own programs: its daemon, and a verb for each call.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use ssc_init::lock;
use ssc_proto::alerts::Alert;
use ssc_proto::sd::{MAX_OUTPUT, Output};
use ssc_proto::{Cause, Fault, Name, wire};

use crate::outbox::Outbox;

const DAEMON: &str = "/sd/run";
const VERBS: &str = "/sd/verbs";
const LONGEST_REST: Duration = Duration::from_secs(60);

/// A daemon that exits 0 has finished. Any other end is an alert, since a silent monitor looks
/// like a healthy VM.
pub fn keep_daemon_running(outbox: &Outbox) {
    let mut rest = Duration::from_secs(1);
    while Path::new(DAEMON).symlink_metadata().is_ok() {
        let started = Instant::now();
        let how = match Command::new(DAEMON).stdin(Stdio::null()).status() {
            Ok(status) if status.success() => return,
            Ok(status) => format!("ended with {status}"),
            Err(error) => format!("cannot be run: {error}"),
        };
        outbox.push(Alert::new("service-failed", format!("{DAEMON} {how}; it will be restarted")));
        rest = if started.elapsed() > LONGEST_REST { Duration::from_secs(1) } else { rest };
        thread::sleep(rest);
        rest = (2 * rest).min(LONGEST_REST);
    }
}

pub fn verbs() -> Vec<Name> {
    let files = fs::read_dir(VERBS).into_iter().flatten().flatten();
    let mut names: Vec<_> = files.filter_map(|f| f.file_name().to_str()?.parse().ok()).collect();
    names.sort();
    names
}

pub fn call(verb: &Name, arguments: &[String], mut caller: UnixStream) -> Result<(), Fault> {
    let spawned = Command::new(Path::new(VERBS).join(verb.as_str()))
        .args(arguments)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = (spawned.map_err(|error| explain(verb, &error)))
        .inspect_err(|fault| wire::refuse(&mut caller, fault))?;
    let (group, stdout, stderr) =
        (Pid::from_child(&child), child.stdout.take(), child.stderr.take());
    let _ = wire::reply(&mut caller, &());

    // The group's id stays ours until its leader is reaped, which happens under this lock.
    let (sink, reaped) = (Mutex::new(&caller), Mutex::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = (&caller).read(&mut [0]);
            let reaped = lock(&reaped);
            if !*reaped {
                let _ = kill_process_group(group, Signal::KILL);
            }
        });
        let errors = scope.spawn(|| pass_on(stderr, Output::Stderr, &sink));
        pass_on(stdout, Output::Stdout, &sink);
        let _ = errors.join();
        let _ = waitid(WaitId::Pid(group), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        *lock(&reaped) = true;
        let status = child.wait().ok().and_then(|s| s.code().or(s.signal().map(|n| 128 + n)));
        let _ = wire::send(&mut &caller, &Output::Exit(status.unwrap_or(255) as u8));
        let _ = caller.shutdown(Shutdown::Both);
    });
    Ok(())
}

fn explain(verb: &Name, error: &io::Error) -> Fault {
    let known: Vec<_> = verbs().iter().map(Name::to_string).collect();
    if known.is_empty() {
        Fault::new(Cause::NotFound, "this SD has no verbs")
    } else if !known.contains(&verb.to_string()) {
        let detail = format!("this SD has no verb {verb}, only {}", known.join(", "));
        Fault::new(Cause::NotFound, detail)
    } else {
        let hint = "are its interpreter and its libraries in the image?";
        Fault::new(Cause::Service, format!("{VERBS}/{verb} cannot be run: {error}; {hint}"))
    }
}

fn pass_on(pipe: Option<impl Read>, wrap: fn(Vec<u8>) -> Output, sink: &Mutex<&UnixStream>) {
    let Some(mut pipe) = pipe else { return };
    let mut buffer = vec![0; MAX_OUTPUT];
    while let Ok(length @ 1..) = pipe.read(&mut buffer) {
        if wire::send(&mut *lock(sink), &wrap(buffer[..length].to_vec())).is_err() {
            return;
        }
    }
}
