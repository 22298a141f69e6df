//! The language in which a tenant says which VMs it wants, and which serve or watch which.
//!
//! A [`Program`] has passed every check that needs no other file. Anything else gives [`Errors`],
//! with all that is wrong in it.

mod declarations;
mod diagram;
mod graph;
mod layout;
mod program;
mod report;
mod rules;
mod source;
mod spelling;
mod svg;
mod syntax;
mod tokens;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ssc_proto::units::format_size;

pub use diagram::{Diagram, Tie};
pub use program::{Backend, Device, Grant, Kind, Location, Program, Vm};
pub use report::{Diagnostic, Errors};
pub use source::{Located, Source, Span};
pub use spelling::nearest;

use declarations::Scope;
use report::Report;

pub const MAX_FILE: usize = 8 << 20;
pub const MAX_VMS: usize = 20_000;
/// Without a limit, a large file of something else would yield gigabytes of diagnostics.
pub const MAX_ERRORS: usize = 100_000;

pub fn load(file: &Path) -> Result<Program, Errors> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            Errors::of_file(
                file,
                format!("cannot be read: {error}"),
                "give the path of a .ssc file",
            )
        })?;
    parse(file, &bytes)
}

/// As [`load`], given the file's contents. No file is opened.
pub fn parse(file: &Path, bytes: &[u8]) -> Result<Program, Errors> {
    let source = decode(file, bytes)?;
    let mut report = Report::new(&source);
    let syntax = syntax::read(&mut report)?;
    let mut scope = Scope::new(&syntax, &mut report);
    scope.apply(&syntax.settings, &mut report);
    let rules = rules::read(&syntax.rules, &mut scope, &mut report);
    let vms = scope.finish(&mut report);
    if vms.is_empty() && report.is_empty() {
        let help = "start with `VM web; web.image = \"web.cfg\";`";
        report.add(Span::default(), "the program is empty: it declares no VM", help);
    }
    report.finish()?;
    Ok(Program::sorted(vms, rules.grants, rules.backends, source))
}

fn decode(file: &Path, bytes: &[u8]) -> Result<Source, Errors> {
    if bytes.len() > MAX_FILE {
        let text = format!("this file is over the limit of {}", format_size(MAX_FILE as u64));
        return Err(Errors::of_file(file, text, "if it is a program, split it into several"));
    }
    let text = ssc_xlcfg::plain_text(bytes).ok_or_else(|| {
        Errors::of_file(file, "this is not text in UTF-8 or UTF-16", "give the path of a .ssc file")
    })?;
    Ok(Source::new(file, text.trim_start_matches('\u{feff}')))
}
