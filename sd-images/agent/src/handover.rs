//! A service's state, which follows its VMs to another host. Each request waits ready, so that the
//! VMs' pause need only cover the service's own program.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::thread;

use ssc_proto::sd::MAX_STATE;
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Fault, wire};

const EXPORT: &str = "/sd/export";
const IMPORT: &str = "/sd/import";

fn check(program: &str, ran: Output) -> Result<(), Fault> {
    if !ran.status.success() {
        let said = String::from_utf8_lossy(&ran.stderr);
        let detail = format!("{program} ended with {}: {:.1000}", ran.status, said.trim_end());
        return Err(Fault::new(Cause::Service, detail));
    }
    Ok(())
}

/// Returns whether the service has that program.
fn offer(program: &str, caller: &mut UnixStream) -> Result<bool, Fault> {
    let has = Path::new(program).exists();
    wire::reply(caller, &has).map(|()| has)
}

fn state_printed_by(program: &str) -> Result<Vec<u8>, Fault> {
    let mut child = (Command::new(program).stdin(Stdio::null()))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (output, mut state) = (child.stdout.take().expect("it is piped"), Vec::new());
    let ended = thread::spawn(move || child.wait_with_output());
    output.take(MAX_STATE as u64 + 1).read_to_end(&mut state)?;
    if state.len() > MAX_STATE {
        let detail = format!("its state is over {}", format_size(MAX_STATE as u64));
        return Err(Fault::new(Cause::OverLimit, detail));
    }
    check(program, ended.join().expect("it only waits")?).map(|()| state)
}

pub fn export(caller: &mut UnixStream) -> Result<(), Fault> {
    if offer(EXPORT, caller)? {
        wire::receive::<()>(caller)?;
        let state = state_printed_by(EXPORT)?;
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const FIREWALL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../firewall");

    /// All that its `nft` and `conntrack`, which here only echo, were given.
    fn imported(state: &str) -> Option<String> {
        let mut awk = Command::new("awk");
        awk.args(["-f", &format!("{FIREWALL}/files/sd/import.awk")]);
        awk.env("PATH", format!("{FIREWALL}/tests/bin:/usr/bin:/bin"));
        let mut awk = awk.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        awk.stdin.take().unwrap().write_all(state.as_bytes()).unwrap();
        let ran = awk.wait_with_output().unwrap();
        ran.status.success().then(|| String::from_utf8(ran.stdout).unwrap())
    }

    #[test]
    fn an_export_that_fails_or_never_ends_is_refused() {
        assert_eq!(state_printed_by("echo").unwrap(), b"\n");
        assert_eq!(state_printed_by("false").unwrap_err().cause, Cause::Service);
        assert_eq!(state_printed_by("yes").unwrap_err().cause, Cause::OverLimit);
    }

    #[test]
    fn the_firewalls_first_state_loads_with_its_version_or_none() {
        let sample = fs::read_to_string(format!("{FIREWALL}/tests/version-1.state")).unwrap();
        let flow = "-A -p 6 -t 432000 --state ESTABLISHED -u SEEN_REPLY,ASSURED --src 192.0.2.7 \
                    --dst 10.128.0.2 --sport 40000 --dport 80 --mark 5\n";
        for header in ["# version 1\n", ""] {
            let given = imported(&sample.replace("# version 1\n", header)).unwrap();
            assert!(given.contains("counter packets 3 bytes 180 accept\n"), "{given}");
            assert!(given.contains(flow), "{given}");
        }
        assert_eq!(imported(&sample.replace("# version 1", "# version 2")), None);
    }
}
