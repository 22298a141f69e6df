//! The grammar of xl.cfg.
//!
//! ```text
//! file       = { [assignment] (newline | ";") }
//! assignment = key ("=" | "+=") value
//! value      = string | number | "[" [ value { "," value } [","] ] "]"
//! ```
//!
//! Only a list may span lines. `#` starts a comment.

use std::path::Path;

use crate::{Error, Place};

/// `xl` itself uses two levels.
const MAX_DEPTH: usize = 8;

#[derive(Debug)]
pub struct Located<T> {
    pub value: T,
    pub place: Place,
}

#[derive(Debug)]
pub enum Value {
    /// A string or a number: `xl` does not tell them apart.
    Text(String),
    List(Vec<Located<Value>>),
}

pub struct Assignment {
    pub key: String,
    pub append: bool,
    pub value: Located<Value>,
}

pub fn file(file: &Path, text: &str) -> Result<Vec<Assignment>, Error> {
    Reader { rest: text, place: Place::Line(file.into(), 1) }.assignments()
}

/// The shell has usually eaten the quotes, so a bare value stands for itself.
pub fn argument(argument: &str) -> Result<Vec<Assignment>, Error> {
    let start = || Reader { rest: argument, place: Place::Argument(argument.into()) };
    start().assignments().or_else(|error| {
        let mut reader = start();
        let (key, append) = reader.key_and_operator()?;
        if reader.rest.trim_start().starts_with(['"', '\'', '[']) {
            return Err(error);
        }
        let value = Located { value: Value::Text(reader.rest.into()), place: reader.place };
        Ok(vec![Assignment { key, append, value }])
    })
}

struct Reader<'a> {
    rest: &'a str,
    place: Place,
}

impl<'a> Reader<'a> {
    fn assignments(mut self) -> Result<Vec<Assignment>, Error> {
        let mut assignments = Vec::new();
        loop {
            while self.newline() || self.eat(";") {}
            if self.rest.is_empty() {
                return Ok(assignments);
            }
            let (key, append) = self.key_and_operator()?;
            let value = self.value(0)?;
            if !(self.newline() || self.eat(";") || self.rest.is_empty()) {
                return Err(self.unexpected(&format!(
                    "the value of `{key}` should end the line; quote all of it, and put `;` \
                     between two settings"
                )));
            }
            assignments.push(Assignment { key, append, value });
        }
    }

    fn key_and_operator(&mut self) -> Result<(String, bool), Error> {
        self.skip_blanks();
        if !self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return Err(self.unexpected("write key = value, or start a comment with `#`"));
        }
        let key = self.take_while(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        let append = self.eat("+=");
        if !append && !self.eat("=") {
            return Err(self.unexpected(&format!(
                "`{key}` needs `=` and a value; xl.cfg holds only assignments, and no Python"
            )));
        }
        let lower = key.to_ascii_lowercase();
        if key != lower {
            return Err(self.place.error(format!("keys are lower case: write `{lower}`")));
        }
        Ok((lower, append))
    }

    fn value(&mut self, depth: usize) -> Result<Located<Value>, Error> {
        let place = self.place.clone();
        let value = if self.eat("[") {
            Value::List(self.list(depth + 1)?)
        } else if self.eat("\"") {
            Value::Text(self.string('"')?)
        } else if self.eat("'") {
            Value::Text(self.string('\'')?)
        } else if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            // Wider than a number, so that `2G` reaches the code that can say what to write.
            Value::Text(self.take_while(|c| c.is_ascii_alphanumeric() || c == '.').into())
        } else {
            return Err(self.unexpected(
                "a value is a number, a [ list ], or text in straight quotes such as \"web\"",
            ));
        };
        Ok(Located { value, place })
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Located<Value>>, Error> {
        let start = self.place.clone();
        if depth > MAX_DEPTH {
            return Err(start.error("lists are nested too deeply: remove the extra `[`"));
        }
        let mut items = Vec::new();
        let mut separated = true;
        loop {
            while self.newline() {}
            let next_setting =
                self.place != start && self.rest.starts_with(|c: char| c.is_ascii_lowercase());
            if self.eat("]") {
                return Ok(items);
            } else if self.rest.is_empty() || next_setting {
                return Err(start.error("this list never ends: quote each item, and add `]`"));
            } else if separated {
                items.push(self.value(depth)?);
                separated = false;
            } else if self.eat(",") {
                separated = true;
            } else {
                return Err(self.unexpected("put `,` between a list's items, and `]` after them"));
            }
        }
    }

    fn string(&mut self, quote: char) -> Result<String, Error> {
        let mut bytes = Vec::new();
        loop {
            bytes.extend(self.take_while(|c| ![quote, '\\', '\n'].contains(&c)).bytes());
            match self.next() {
                Some('\\') => bytes.push(self.escape()?),
                Some(end) if end == quote => break,
                _ => {
                    let text = format!("this string never ends: close it with {quote} on its line");
                    return Err(self.place.error(text));
                }
            }
        }
        match String::from_utf8(bytes) {
            Ok(text) if !text.contains(['\0', char::REPLACEMENT_CHARACTER]) => Ok(text),
            _ => Err(self.place.error("this string is not valid text: save the file as UTF-8")),
        }
    }

    fn escape(&mut self) -> Result<u8, Error> {
        let byte = if self.rest.starts_with(|c: char| c.is_digit(8)) {
            self.digits(8, 3)
        } else {
            match self.next() {
                Some(literal @ ('"' | '\'' | '\\')) => Some(literal as u8),
                Some('a') => Some(0x07),
                Some('b') => Some(0x08),
                Some('t') => Some(b'\t'),
                Some('n') => Some(b'\n'),
                Some('v') => Some(0x0b),
                Some('f') => Some(0x0c),
                Some('r') => Some(b'\r'),
                Some('x') => self.digits(16, 2),
                _ => None,
            }
        };
        byte.ok_or_else(|| {
            self.place.error("unknown escape in a string: write \\\\ for a backslash, / in a path")
        })
    }

    fn digits(&mut self, radix: u32, most: usize) -> Option<u8> {
        let count = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        u8::from_str_radix(digits, radix).ok()
    }

    fn newline(&mut self) -> bool {
        let found = self.eat("\n");
        if let (true, Place::Line(_, line)) = (found, &mut self.place) {
            *line += 1;
        }
        found
    }

    /// Moves to the next token, and past it if it is `token`.
    fn eat(&mut self, token: &str) -> bool {
        self.skip_blanks();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn skip_blanks(&mut self) {
        // Editors add byte-order marks, zero-width spaces and DOS's end-of-file mark unseen.
        self.take_while(|c| c != '\n' && (c.is_whitespace() || "\u{feff}\u{200b}\x1a".contains(c)));
        if self.rest.starts_with('#') {
            self.take_while(|c| c != '\n');
        }
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn unexpected(&self, fix: &str) -> Error {
        let found: String = self.rest.chars().take_while(|c| *c != '\n').take(30).collect();
        self.place.error(match found.trim_end() {
            "" => format!("the line ends too soon: {fix}"),
            found => format!("unexpected `{found}`: {fix}"),
        })
    }
}
