//! What is wrong with a program, and how it is shown.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::{MAX_ERRORS, Source, Span};

const MAX_SHOWN: usize = 100;
/// In characters: a longer line is clipped around the caret.
const EXCERPT: usize = 120;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub file: PathBuf,
    /// From 1, or 0 if the file is refused as a whole.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    pub text: String,
    pub help: String,
    pub(crate) excerpt: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, text) = (printable(&self.file.to_string_lossy()), printable(&self.text));
        match self.line {
            0 => write!(f, "{file}: {text}")?,
            line => write!(f, "{file}:{line}:{}: {text}\n{}", self.column, self.excerpt)?,
        }
        if !self.help.is_empty() {
            write!(f, "\nhelp: {}", printable(&self.help))?;
        }
        Ok(())
    }
}

impl std::error::Error for Diagnostic {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Errors(pub Vec<Diagnostic>);

impl Errors {
    pub(crate) fn of_file(file: &Path, text: impl Into<String>, help: &str) -> Self {
        let (file, text, help) = (file.into(), text.into(), help.into());
        Self(vec![Diagnostic { file, line: 0, column: 0, text, help, excerpt: String::new() }])
    }
}

impl fmt::Display for Errors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A caller may have gathered findings of its own, in any order.
        let mut sorted: Vec<_> = self.0.iter().collect();
        sorted.sort_by_key(|error| (error.line, error.column));
        let shown: Vec<_> = sorted.iter().take(MAX_SHOWN).map(ToString::to_string).collect();
        f.write_str(&shown.join("\n\n"))?;
        match sorted.len() - shown.len() {
            0 => Ok(()),
            1 => write!(f, "\n\nand 1 more error"),
            rest if sorted.len() >= MAX_ERRORS => write!(f, "\n\nand at least {rest} more errors"),
            rest => write!(f, "\n\nand {rest} more errors"),
        }
    }
}

impl std::error::Error for Errors {}

/// The errors found so far.
pub struct Report<'a> {
    pub source: &'a Source,
    found: Vec<Diagnostic>,
}

impl<'a> Report<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, found: Vec::new() }
    }

    pub fn add(&mut self, span: Span, text: impl Into<String>, help: impl Into<String>) {
        if !self.is_full() {
            self.found.push(self.source.error(span, text, help));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.found.len() >= MAX_ERRORS
    }

    pub fn finish(mut self) -> Result<(), Errors> {
        self.found.sort_by_key(|error| (error.line, error.column));
        if self.is_empty() { Ok(()) } else { Err(Errors(self.found)) }
    }
}

/// A line, and carets under the first `marked` bytes of `rest`.
pub fn excerpt(before: &str, rest: &str, marked: usize) -> String {
    let room = EXCERPT - rest.chars().take(EXCERPT / 3).count();
    let from = before.char_indices().rev().take(room).last().map_or(0, |(at, _)| at);
    let room = EXCERPT - before[from..].chars().count();
    let to = rest.char_indices().nth(room).map_or(rest.len(), |(at, _)| at);
    let ellipsis = |clipped| if clipped { "..." } else { "" };
    let lead = format!("{}{}", ellipsis(from > 0), printable(&before[from..]));
    let tail = format!("{}{}", printable(&rest[..to]), ellipsis(to < rest.len()));
    let carets = "^".repeat(width(&printable(&rest[..marked.min(to)])).max(1));
    format!("    {lead}{tail}\n    {}{carets}", " ".repeat(width(&lead)))
}

/// Replaces what would steer a terminal, reorder its text or not show at all.
pub fn printable(text: &str) -> String {
    let is_hidden = |c: char| {
        c.is_control()
            || matches!(c as u32, 0x61c | 0x200b..=0x200f | 0x2028..=0x202e | 0x2060..=0x206f)
            || matches!(c as u32, 0xfeff | 0xfffe | 0xffff)
    };
    text.replace('\t', "    ").replace(is_hidden, "\u{fffd}")
}

/// In terminal cells, for the common blocks of accents, East Asian scripts and emoji.
pub fn width(text: &str) -> usize {
    let cells = |c: char| match c as u32 {
        0x300..=0x36f | 0x1ab0..=0x1aff | 0x1dc0..=0x1dff | 0x20d0..=0x20ff => 0,
        0x3099..=0x309a | 0xfe00..=0xfe0f => 0,
        0x1100..=0x115f | 0x2e80..=0xa4cf | 0xac00..=0xd7a3 | 0xf900..=0xfaff => 2,
        0xfe30..=0xfe6f | 0xff01..=0xff60 | 0xffe0..=0xffe6 => 2,
        0x1f300..=0x1faff | 0x20000..=0x3fffd => 2,
        _ => 1,
    };
    text.chars().map(cells).sum()
}

pub fn clipped(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((at, _)) => format!("{}...", printable(&text[..at])),
        None => printable(text),
    }
}

/// A piece of the program, fit to go in a message.
pub fn shown(text: &str) -> String {
    clipped(text, 80)
}
