//! What `ssc sd call` prints.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use ssc_memscan::Kernel;

use crate::Request;
use crate::guest::Guest;

const FOUND_SOMETHING: u8 = 3;

pub fn ps(request: &Request, guest: &mut Guest, kernel: &Kernel) -> Result<ExitCode> {
    let processes = guest.read(|memory| ssc_memscan::processes(memory, kernel))?;
    print(request, &processes, ["PID", "PPID", "UID", "FLAGS", "NAME"], |p| {
        let flags = flags(&[(p.kernel_thread, "kernel"), (p.hidden, "hidden")]);
        [p.pid.to_string(), p.ppid.to_string(), p.uid.to_string(), flags, p.name.clone()]
    })
}

pub fn modules(request: &Request, guest: &mut Guest, kernel: &Kernel) -> Result<ExitCode> {
    let modules = guest.read(|memory| ssc_memscan::modules(memory, kernel))?;
    print(request, &modules, ["ADDRESS", "SIZE", "FLAGS", "NAME"], |m| {
        [m.address.to_string(), m.size.to_string(), flags(&[(m.hidden, "hidden")]), m.name.clone()]
    })
}

pub fn sockets(request: &Request, guest: &mut Guest, kernel: &Kernel) -> Result<ExitCode> {
    let sockets = guest.read(|memory| ssc_memscan::sockets(memory, kernel))?;
    print(request, &sockets, ["PROTOCOL", "STATE", "LOCAL", "REMOTE", "PROCESSES"], |s| {
        let owners: Vec<_> = s.owners.iter().map(|o| format!("{}/{}", o.pid, o.name)).collect();
        let local = s.local.clone().unwrap_or_default();
        let remote = s.remote.map(|remote| remote.to_string()).unwrap_or_default();
        [s.protocol.into(), s.state.into(), local, remote, owners.join(",")]
    })
}

pub fn scan(request: &Request, guest: &mut Guest, kernel: &Kernel) -> Result<ExitCode> {
    let baseline = guest.baseline(kernel)?;
    let mut findings = guest.read(|memory| ssc_memscan::scan(memory, kernel, &baseline))?;
    ssc_memscan::name_addresses(&mut *guest.memory, kernel, &mut findings);
    if request.file.is_some() && request.state.is_none() {
        eprintln!("memscan: without --state, there is no earlier kernel text to compare with");
    }
    if findings.is_empty() && !request.json {
        writeln!(io::stdout(), "{}: nothing found", guest.name)?;
    } else {
        print(request, &findings, ["KIND", "FINDING"], |f| [f.kind.to_string(), f.text.clone()])?;
    }
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { FOUND_SOMETHING.into() })
}

fn flags(flags: &[(bool, &str)]) -> String {
    flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect::<Vec<_>>().join(",")
}

/// Rows are made twice rather than kept, since the guest decides how many there are.
fn print<T: Serialize, const N: usize>(
    request: &Request,
    items: &[T],
    heading: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    if request.json {
        serde_json::to_writer_pretty(&mut out, items)?;
        writeln!(out)?;
    } else {
        let rows = || [heading.map(String::from)].into_iter().chain(items.iter().map(&row));
        let mut widths = [0; N];
        for cells in rows() {
            for (width, cell) in widths.iter_mut().zip(&cells[..N - 1]) {
                *width = (cell.len() + 2).max(*width);
            }
        }
        for cells in rows() {
            for (width, cell) in widths.into_iter().zip(&cells) {
                write!(out, "{:width$}", if cell.is_empty() { "-" } else { cell })?;
            }
            writeln!(out)?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
