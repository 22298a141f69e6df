//! Cuts text into tokens on demand, since a value without quotes is cut by rules of its own.

use crate::Span;

const TYPOGRAPHIC: [char; 10] = ['“', '”', '„', '‟', '‘', '’', '‚', '«', '»', '´'];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Word,
    Quoted,
    Unclosed,
    Typographic,
    Mark(char),
    /// The end of the text, or a `/*` that is never closed.
    End,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub shape: Shape,
    pub text: &'a str,
    pub span: Span,
    pub starts_line: bool,
}

/// The first token at or after `offset`.
pub fn token(text: &str, offset: usize) -> Token<'_> {
    let rest = skip_blanks(&text[offset..]);
    let start = text.len() - rest.len();
    let (shape, length) = match rest.chars().next() {
        None => (Shape::End, 0),
        Some(_) if rest.starts_with("/*") => (Shape::End, 2),
        Some(quote @ ('"' | '\'')) => quoted(rest, quote),
        Some(quote) if TYPOGRAPHIC.contains(&quote) => typographic(rest, quote),
        Some(c) if c.is_alphanumeric() || c == '_' => {
            (Shape::Word, length_until(rest, |c| !c.is_alphanumeric() && c != '_' && c != '-'))
        }
        Some(c) => (Shape::Mark(c), c.len_utf8()),
    };
    let starts_line = offset == 0 || text[offset..start].contains('\n');
    Token { shape, text: &rest[..length], span: Span { start, end: start + length }, starts_line }
}

/// The value without quotes that `rest` starts with, which may be empty.
pub fn bare(rest: &str) -> &str {
    let ends = |(at, c): &(usize, char)| {
        is_blank(*c) || ";,=".contains(*c) || is_quote(*c) || rest[*at..].starts_with("/*")
    };
    &rest[..rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at)]
}

fn skip_blanks(mut rest: &str) -> &str {
    loop {
        rest = rest.trim_start_matches(is_blank);
        if rest.starts_with('#') || rest.starts_with("//") {
            rest = &rest[length_until(rest, |c| c == '\n')..];
        } else if let Some((_, after)) = rest.strip_prefix("/*").and_then(|s| s.split_once("*/")) {
            rest = after;
        } else {
            return rest;
        }
    }
}

/// A string that is not closed ends at a `;`, so that the rest of its line is still read.
fn quoted(rest: &str, quote: char) -> (Shape, usize) {
    let inside = &rest[1..][..length_until(&rest[1..], |c| c == quote || c == '\n')];
    if let Some(after) = rest[1 + inside.len()..].strip_prefix(quote) {
        // In `a.name = "a; a.image = "b";` the second quote opens a string.
        let opens = after.starts_with(|c: char| c.is_alphanumeric() || c == '.' || c == '/');
        if !(opens && inside.contains(';') && inside.trim_end().ends_with('=')) {
            return (Shape::Quoted, inside.len() + 2);
        }
    }
    let inside = &inside[..length_until(inside, |c| c == ';')];
    let shape = if inside.contains(TYPOGRAPHIC) { Shape::Typographic } else { Shape::Unclosed };
    (shape, 1 + inside.len())
}

fn typographic(rest: &str, quote: char) -> (Shape, usize) {
    let inside = &rest[quote.len_utf8()..];
    let length = length_until(inside, |c| is_quote(c) || c == ';' || c == '\n');
    let closing = inside[length..].chars().next().filter(|c| is_quote(*c));
    (Shape::Typographic, quote.len_utf8() + length + closing.map_or(0, char::len_utf8))
}

fn length_until(text: &str, ends: impl Fn(char) -> bool) -> usize {
    text.find(ends).unwrap_or(text.len())
}

pub fn is_quote(c: char) -> bool {
    c == '"' || c == '\'' || TYPOGRAPHIC.contains(&c)
}

/// Pasting and joining files leave zero-width spaces, byte order marks and DOS's end of file.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}' | '\u{1a}')
}
