//! A program's text, and places in it.

use std::path::{Path, PathBuf};

use crate::Diagnostic;
use crate::report::excerpt;

/// Characters are counted ahead in blocks of this many bytes, since a generated program may be
/// one line long and have an error in every statement.
const BLOCK: usize = 256;

/// A stretch of the text of one [`Source`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl Span {
    pub(crate) fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end }
    }

    pub(crate) fn just_after(self) -> Self {
        Self { start: self.end, end: self.end }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located<T> {
    pub value: T,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Source {
    file: PathBuf,
    text: String,
    line_starts: Vec<usize>,
    characters_before_block: Vec<usize>,
}

impl Source {
    pub(crate) fn new(file: &Path, text: &str) -> Self {
        let mut line_starts = vec![0];
        line_starts.extend(text.match_indices('\n').map(|(at, _)| at + 1));
        let mut characters_before_block = vec![0];
        let mut total = 0;
        for block in text.as_bytes().chunks(BLOCK) {
            total += characters(block);
            characters_before_block.push(total);
        }
        Self { file: file.into(), text: text.into(), line_starts, characters_before_block }
    }

    /// `span` must come from the program that this is the source of.
    pub fn error(
        &self,
        span: Span,
        text: impl Into<String>,
        help: impl Into<String>,
    ) -> Diagnostic {
        let line = self.line(span);
        let start = self.line_starts[line - 1];
        let end = self.line_starts.get(line).map_or(self.text.len(), |next| next - 1);
        let (before, rest) = (&self.text[start..span.start], &self.text[span.start..end]);
        Diagnostic {
            file: self.file.clone(),
            line,
            column: self.characters_before(span.start) - self.characters_before(start) + 1,
            text: text.into(),
            help: help.into(),
            excerpt: excerpt(before, rest, span.end - span.start),
        }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn line(&self, span: Span) -> usize {
        self.line_starts.partition_point(|start| *start <= span.start)
    }

    fn characters_before(&self, offset: usize) -> usize {
        let block = offset / BLOCK;
        self.characters_before_block[block]
            + characters(&self.text.as_bytes()[block * BLOCK..offset])
    }
}

fn characters(utf8: &[u8]) -> usize {
    utf8.iter().filter(|byte| !matches!(byte, 0x80..=0xbf)).count()
}
