//! Which calls each program may make, and what happens otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use syscalls::Sysno;

/// Stands for every program that has no section of its own.
pub const OTHERS: &str = "*";

#[derive(Default)]
struct Rules {
    /// None allows all.
    allowed: Option<BTreeSet<Sysno>>,
    denied: BTreeSet<Sysno>,
}

impl Rules {
    /// A call with no name may be a listed one under another number, as x32's are.
    fn forbid(&self, call: Option<Sysno>) -> bool {
        let Some(call) = call else { return self.allowed.is_some() || !self.denied.is_empty() };
        self.denied.contains(&call) || self.allowed.as_ref().is_some_and(|a| !a.contains(&call))
    }
}

#[derive(Default)]
pub struct Policy {
    pub pauses_on_violation: bool,
    pub runs_on_failure: bool,
    programs: BTreeMap<String, Rules>,
}

/// A path as the guest's are reported.
pub fn escaped(path: &str) -> String {
    path.as_bytes().escape_ascii().to_string()
}

impl Policy {
    /// Every file in the folder, in order of name.
    pub fn read(folder: &Path) -> Result<Self> {
        let mut files = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
        files.sort_by_key(fs::DirEntry::file_name);
        let (mut policy, mut errors) = (Self::default(), Vec::new());
        for file in files {
            let name = file.file_name().to_string_lossy().into_owned();
            let text = fs::read_to_string(file.path());
            let text = text.with_context(|| format!("{name} is not a text file"))?;
            let mut section = None;
            for (line, number) in text.lines().zip(1..) {
                let outcome = policy.add(&mut section, without_comment(line));
                errors.extend(outcome.err().map(|error| format!("{name}:{number}: {error}")));
            }
        }
        ensure!(errors.is_empty(), "{}", errors.join("\n"));
        Ok(policy)
    }

    fn add(&mut self, section: &mut Option<String>, line: &str) -> Result<()> {
        let (keyword, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let (keyword, rest) = (keyword.to_ascii_lowercase().replace('_', "-"), rest.trim());
        let is = |yes: &str, no: &str| match rest.to_ascii_lowercase() {
            word if word == yes || word == no => Ok(word == yes),
            _ => Err(anyhow!("write `{keyword} {no}` or `{keyword} {yes}`")),
        };
        match keyword.as_str() {
            "" => {}
            "on-violation" => self.pauses_on_violation = is("pause", "alert")?,
            "on-failure" => self.runs_on_failure = is("run", "pause")?,
            "program" => {
                let path = section.insert(escaped(rest.trim_matches(['"', '\''])));
                let is_plain = |part| !["", ".", ".."].contains(&part) && !part.contains('*');
                ensure!(
                    path == OTHERS
                        || path.strip_prefix('/').is_some_and(|p| p.split('/').all(is_plain)),
                    "name one program by its whole path, such as /usr/sbin/nginx, or all others by *"
                );
                self.programs.entry(path.clone()).or_default();
            }
            "allow" | "deny" => {
                let path = section.clone().context("put a `program` line before this one")?;
                let (rules, calls) = (self.programs.entry(path).or_default(), calls(rest)?);
                match keyword.as_str() {
                    "allow" => rules.allowed.get_or_insert_default().extend(calls),
                    _ => rules.denied.extend(calls),
                }
            }
            _ => bail!(
                "{keyword:?} starts no line: use program, allow, deny, on-violation or on-failure"
            ),
        }
        Ok(())
    }

    pub fn forbids(&self, program: &str, call: Option<Sysno>) -> bool {
        let rules = self.programs.get(program).or_else(|| self.programs.get(OTHERS));
        rules.is_some_and(|rules| rules.forbid(call))
    }

    pub fn forbids_to_any(&self, call: Option<Sysno>) -> bool {
        self.programs.values().any(|rules| rules.forbid(call))
    }
}

/// A `#` within a word may be part of a path.
fn without_comment(line: &str) -> &str {
    let starts_word = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
    let comment = line.match_indices('#').map(|(at, _)| at).find(starts_word);
    line[..comment.unwrap_or(line.len())].trim()
}

fn calls(list: &str) -> Result<Vec<Sysno>> {
    let words = list.split(|c: char| c.is_whitespace() || c == ',').filter(|w| !w.is_empty());
    let call = |word: &str| {
        let unknown =
            |()| anyhow!("x86-64 Linux has no call {word:?}: use the name that strace prints");
        word.to_ascii_lowercase().parse().map_err(unknown)
    };
    let calls: Vec<_> = words.map(call).collect::<Result<_>>()?;
    ensure!(!calls.is_empty(), "list the calls on the same line");
    Ok(calls)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Policy> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("p"), text)?;
        Policy::read(folder.path())
    }

    #[test]
    fn a_programs_own_section_takes_the_place_of_the_others() {
        let policy = read(
            "program *\n deny ptrace\nprogram /bin/a\n allow read write\n deny write\nprogram /bin/gdb",
        );
        let forbids = |program, call| policy.as_ref().unwrap().forbids(program, Some(call));
        assert!(forbids("/bin/b", Sysno::ptrace) && !forbids("/bin/b", Sysno::write));
        assert!(forbids("/bin/a", Sysno::write) && forbids("/bin/a", Sysno::open));
        assert!(!forbids("/bin/a", Sysno::read) && !forbids("/bin/gdb", Sysno::ptrace));
    }

    #[test]
    fn a_call_with_no_name_breaks_any_rule() {
        assert!(read("program *\ndeny ptrace").unwrap().forbids("/bin/a", None));
        assert!(!read("").unwrap().forbids_to_any(None));
    }

    #[test]
    fn it_is_read_as_people_type_it() {
        let text =
            "ON_VIOLATION\tPause # now\r\nProgram \"/opt/é c#\"\r\n  Deny Open,read , write,\r\n";
        let policy = read(text).unwrap();
        assert!(policy.pauses_on_violation && !policy.runs_on_failure);
        for call in [Sysno::open, Sysno::read, Sysno::write] {
            assert!(policy.forbids(r"/opt/\xc3\xa9 c#", Some(call)));
        }
    }

    #[test]
    fn every_mistake_is_named_by_its_line() {
        let text = "deny read\nprogram nginx\nallow raed\nallow\non-failure stop\npermit x\nprogram /bin/*";
        let errors = read(text).err().unwrap().to_string();
        let wanted = [
            "`program` line",
            "whole path",
            "\"raed\"",
            "same line",
            "pause",
            "\"permit\"",
            "one program",
        ];
        assert_eq!(errors.lines().count(), wanted.len(), "{errors}");
        for ((line, wanted), number) in errors.lines().zip(wanted).zip(1..) {
            assert!(line.starts_with(&format!("p:{number}: ")) && line.contains(wanted), "{line}");
        }
    }
}
