//! A service's state, which follows its VMs to another host. Each request waits ready, so that the
//! VMs' pause need only cover the service's own program.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::thread;

use ssc_proto::sd::MAX_STATE;
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Fault, wire};

const EXPORT: &str = "/sd/export";
const IMPORT: &str = "/sd/import";

fn check(program: &str, ran: Output) -> Result<Vec<u8>, Fault> {
    if !ran.status.success() {
        let said = String::from_utf8_lossy(&ran.stderr);
        let detail = format!("{program} ended with {}: {:.1000}", ran.status, said.trim_end());
        return Err(Fault::new(Cause::Service, detail));
    }
    Ok(ran.stdout)
}

/// Returns whether the service has that program.
fn offer(program: &str, caller: &mut UnixStream) -> Result<bool, Fault> {
    let has = Path::new(program).exists();
    wire::reply(caller, &has).map(|()| has)
}

pub fn export(caller: &mut UnixStream) -> Result<(), Fault> {
    if offer(EXPORT, caller)? {
        wire::receive::<()>(caller)?;
        let state = check(EXPORT, Command::new(EXPORT).output()?)?;
        if state.len() > MAX_STATE {
            let detail = format!("its state is over {}", format_size(MAX_STATE as u64));
            return Err(Fault::new(Cause::OverLimit, detail));
        }
        wire::reply(caller, &())?;
        wire::write_frame(caller, &state)?;
    }
    Ok(())
}

/// The program starts before the state comes. It gets all of that, or none.
pub fn import(caller: &mut UnixStream) -> Result<(), Fault> {
    if offer(IMPORT, caller)? {
        let mut program =
            Command::new(IMPORT).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (mut input, state) =
            (program.stdin.take().expect("it is piped"), wire::read_frame(caller, MAX_STATE));
        let ran = thread::scope(|scope| {
            let bytes = state.as_deref().unwrap_or_default();
            scope.spawn(move || input.write_all(bytes));
            program.wait_with_output()
        });
        check(IMPORT, state.and(ran)?)?;
        wire::reply(caller, &())?;
    }
    Ok(())
}
