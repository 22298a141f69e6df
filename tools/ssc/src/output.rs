//! Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ssc_proto::printable;

/// Returns whether anyone is still reading. That nobody is, as after `| head`, is no failure.
pub fn write(bytes: &[u8]) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).context("cannot write to standard output"),
    }
}

pub fn say(text: impl Display) -> Result<()> {
    write(harmless(text).as_bytes()).map(drop)
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    write((escaped(&serde_json::to_string_pretty(value)?) + "\n").as_bytes()).map(drop)
}

pub fn json_line(value: &impl serde::Serialize) -> Result<String> {
    Ok(escaped(&serde_json::to_string(value)?))
}

/// JSON escapes only the first 32 control characters, and a terminal obeys the later ones too.
fn escaped(json: &str) -> String {
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    json.chars().map(escape).collect()
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        say(cells.collect::<Vec<_>>().join("  ").trim_end())
    })
}

/// One line of a report, aligned with those of `AttestedHost`.
pub fn field(label: &str, value: impl Display) -> Result<()> {
    say(format_args!("{label:9} {value}"))
}

pub fn notice(text: impl Display) {
    remark("notice", text);
}

pub fn warning(text: impl Display) {
    remark("warning", text);
}

pub fn error(error: &anyhow::Error) {
    remark("error", format_args!("{error:#}"));
}

fn remark(level: &str, text: impl Display) {
    let _ = io::stderr().write_all(harmless(format_args!("{level}: {text}")).as_bytes());
}

fn harmless(text: impl Display) -> String {
    text.to_string().lines().map(|line| printable(line) + "\n").collect()
}

/// Drawn only on a terminal, and cleared when dropped.
pub fn progress(what: String, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    ProgressBar::new(bytes)
        .with_style(style.expect("the template is well formed"))
        .with_message(printable(&what))
        .with_finish(ProgressFinish::AndClear)
}

/// As [`progress`], for work of unknown length.
pub fn spinner(what: &'static str) -> ProgressBar {
    let spinner =
        ProgressBar::new_spinner().with_message(what).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner
}

/// Lets a stream reach a terminal as mere text, however it is cut up. A pipe gets every byte.
pub struct Defuser {
    terminal: bool,
    /// The start of a character whose end is yet to come.
    unfinished: Vec<u8>,
}

impl Defuser {
    pub fn new(terminal: bool) -> Self {
        Self { terminal, unfinished: Vec::new() }
    }

    pub fn pass(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        if !self.terminal {
            return bytes;
        }
        let mut bytes = [std::mem::take(&mut self.unfinished), bytes].concat();
        let tail = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.unfinished = bytes.split_off(bytes.len() - tail);
        let safe = |c: char| match c.is_control() && !"\n\t".contains(c) {
            true => char::REPLACEMENT_CHARACTER,
            false => c,
        };
        let text = String::from_utf8_lossy(&bytes);
        text.chars().filter(|c| *c != '\r').map(safe).collect::<String>().into()
    }
}

/// A guest's log with its colours, tabs and line ends, and nothing else that a terminal obeys.
pub fn colours_only(log: &[u8]) -> String {
    without_escapes(log, true)
}

/// As [`colours_only`], with no colours either.
pub fn plain(log: &[u8]) -> String {
    without_escapes(log, false)
}

fn without_escapes(log: &[u8], keep_colours: bool) -> String {
    let log = String::from_utf8_lossy(log);
    let mut chars = log.chars().peekable();
    let mut kept = String::new();
    while let Some(c) = chars.next() {
        if c != '\x1b' {
            kept.extend(Some(c).filter(|c| !c.is_control() || "\n\t".contains(*c)));
        } else if chars.next_if_eq(&'[').is_some() {
            let parameters: String =
                std::iter::from_fn(|| chars.next_if(|c| (' '..='?').contains(c))).collect();
            let is_colour = chars.next_if(|c| ('@'..='~').contains(c)) == Some('m')
                && parameters.chars().all(|c| c.is_ascii_digit() || ";:".contains(c));
            if is_colour && keep_colours {
                kept.extend(["\x1b[", &parameters, "m"]);
            }
        } else if chars.next_if(|c| "]PX^_".contains(*c)).is_some() {
            // A control string. One that never ends must not hide the rest of the log.
            while chars.next_if(|c| !c.is_control()).is_some() {}
        } else {
            while chars.next_if(|c| (' '..='/').contains(c)).is_some() {}
            chars.next_if(|c| ('0'..='~').contains(c));
        }
    }
    if kept.contains('\x1b') {
        kept.push_str("\x1b[0m");
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_its_colours_and_loses_other_escapes() {
        assert_eq!(colours_only(b"\x1b[0;32mOK\tx\r\n"), "\x1b[0;32mOK\tx\n\x1b[0m");
        let hostile =
            "a\x1b[2Jb\x1b]0;title\x07c\x1bP+q\x1b\\d\x1bce\x1b[>4;2mf\u{9b}g\x1b(0h\x1b]\ni\x1b";
        assert_eq!(colours_only(hostile.as_bytes()), "abcdefgh\ni");
    }
}
