//! The commands that a service's scripts can use.

use std::io::{self, Write};

use anyhow::{Context, Result, anyhow, bail};
use rustix::system::{RebootCommand, reboot};
use ssc_proto::alerts::Alert;
use ssc_proto::dump::MAX_RANGES;
use ssc_proto::{Name, Right};
use ssc_xen::Xen;

const CHUNK: u64 = 256 << 10;

pub fn targets() -> Result<()> {
    for target in ssc_sd::targets()? {
        writeln!(io::stdout(), "{} {} {}", target.name, target.domid, target.rights)?;
    }
    Ok(())
}

fn name(text: &str) -> Result<Name> {
    text.parse().map_err(|why| anyhow!("{text:?} will not do: {why}"))
}

pub fn alert(arguments: &[String]) -> Result<()> {
    let (vm, rest) = match arguments {
        [flag, vm, rest @ ..] if flag == "--vm" => (Some(name(vm)?), rest),
        rest => (None, rest),
    };
    let (kind, words) = rest.split_first().context("usage: sd-alert [--vm VM] KIND TEXT...")?;
    Ok(ssc_sd::alert(&Alert { kind: name(kind)?, vm, text: words.join(" ") }.bounded())?)
}

fn number(text: &str) -> Result<u64> {
    let parsed = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    parsed.with_context(|| format!("{text:?} is not a number such as 4096 or 0x1000"))
}

pub fn read(arguments: &[String]) -> Result<()> {
    let (vm, range) = match arguments {
        [vm] => (vm, None),
        [vm, start, length] => {
            let start = number(start)?;
            (vm, Some(start..start.checked_add(number(length)?).context("the range wraps")?))
        }
        _ => bail!("usage: sd-read VM [ADDRESS LENGTH]"),
    };
    let target = (ssc_sd::targets()?.into_iter())
        .filter(|target| target.rights.contains(Right::KernMem))
        .find(|target| target.name.as_str() == vm || target.domid.to_string() == *vm)
        .with_context(|| format!("this SD lacks KERN_MEM over {vm}: see `ssc grant`"))?;

    let xen = Xen::open()?;
    let mut memory = xen.memory_of(target.domid)?;
    let ranges = range.map_or_else(|| memory.ram(MAX_RANGES), |range| Ok(vec![range]))?;
    let mut buffer = vec![0; CHUNK as usize];
    for range in ranges {
        for at in range.clone().step_by(CHUNK as usize) {
            let chunk = &mut buffer[..(range.end - at).min(CHUNK) as usize];
            memory.read(at, chunk).with_context(|| format!("cannot read {vm} from {at:#x}"))?;
            // Not by Stdout, which would search every chunk for line ends.
            let mut rest = &chunk[..];
            while !rest.is_empty() {
                match rustix::io::write(io::stdout(), rest) {
                    Err(rustix::io::Errno::PIPE) => return Ok(()),
                    written => rest = &rest[written?..],
                }
            }
        }
    }
    Ok(())
}

pub fn power_off() -> Result<()> {
    // With no ACPI sleep states Linux would only halt, which Xen takes as a power-off too.
    Ok(reboot(RebootCommand::PowerOff)?)
}
