//! What is said about a file, and where in it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    File(Arc<Path>),
    Line(Arc<Path>, usize),
    /// A `key=value` on the command line.
    Argument(Arc<str>),
}

impl Place {
    pub fn error(&self, text: impl Into<String>) -> Error {
        Error { place: self.clone(), text: text.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(file) => write!(f, "{}", file.display()),
            Self::Line(file, line) => write!(f, "{}:{line}", file.display()),
            Self::Argument(argument) => write!(f, "argument `{argument}`"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{place}: {text}")]
pub struct Error {
    pub place: Place,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Something equivalent is done instead.
    Notice,
    /// A setting has no effect.
    Warning,
}

#[derive(Clone, Debug)]
pub struct Remark {
    pub level: Level,
    pub place: Place,
    pub text: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.text)
    }
}
