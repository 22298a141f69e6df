//! Policy files: lines that each start with a keyword.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use ssc_sd::MAX_ERRORS;

/// Stands for other programs.
pub const ANY: &str = "*";

pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// Gives `add` every file in the folder, in order of name, and reports all its errors together.
pub fn read(folder: &Path, mut add: impl FnMut(&File) -> Result<()>) -> Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    all(entries.iter().map(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let bytes = fs::read(entry.path()).with_context(|| format!("cannot read {name}"))?;
        add(&File { name, bytes })
    }))
}

impl File {
    /// Gives `add` each line's keyword, in lower case, and the rest of it.
    pub fn lines(&self, mut add: impl FnMut(&str, &str) -> Result<()>) -> Result<()> {
        let name = &self.name;
        let text = std::str::from_utf8(&self.bytes).ok().filter(|text| !text.contains('\0'));
        let lines = text.with_context(|| format!("{name} is not a text file"))?.lines();
        let lines = lines.map(without_comment).zip(1..).filter(|(line, _)| !line.is_empty());
        all(lines.map(|(line, number)| {
            let (keyword, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            add(&keyword.to_ascii_lowercase().replace('_', "-"), rest.trim())
                .with_context(|| format!("{name}:{number}"))
        }))
    }
}

fn all(outcomes: impl Iterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<_> =
        outcomes.filter_map(Result::err).take(MAX_ERRORS).map(|e| format!("{e:#}")).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

/// A `#` within a word may be part of a path.
fn without_comment(line: &str) -> &str {
    let starts_word = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
    let comment = line.match_indices('#').map(|(at, _)| at).find(starts_word);
    line[..comment.unwrap_or(line.len())].trim()
}

/// Apart or with commas.
pub fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty())
}

/// A path as the guest's are reported.
pub fn escaped(path: &str) -> String {
    path.as_bytes().escape_ascii().to_string()
}

/// A whole path, which may be in quotes, or [`ANY`].
pub fn program(text: &str) -> Result<String> {
    let path = escaped(text.trim_matches(['"', '\'']));
    let is_plain = |part| !["", ".", ".."].contains(&part) && !part.contains('*');
    ensure!(
        path == ANY || path.strip_prefix('/').is_some_and(|path| path.split('/').all(is_plain)),
        "name one program by its whole path, such as /usr/sbin/nginx, or all others by *"
    );
    Ok(path)
}

#[derive(Clone, Copy, Default)]
pub struct Reactions {
    pub pauses_on_violation: bool,
    pub runs_on_failure: bool,
}

impl Reactions {
    /// Returns whether the line is one of these.
    pub fn take(&mut self, keyword: &str, rest: &str) -> Result<bool> {
        let is = |yes: &str, no: &str| match rest.to_ascii_lowercase() {
            word if word == yes || word == no => Ok(word == yes),
            _ => Err(anyhow!("write `{keyword} {no}` or `{keyword} {yes}`")),
        };
        match keyword {
            "on-violation" => self.pauses_on_violation = is("pause", "alert")?,
            "on-failure" => self.runs_on_failure = is("run", "pause")?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}
