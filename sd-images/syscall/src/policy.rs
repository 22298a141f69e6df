//! Which calls each program may make, and what happens otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ssc_sd_monitor::policy::{self, ANY, Reactions};
use syscalls::Sysno;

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
    pub reactions: Reactions,
    programs: BTreeMap<String, Rules>,
}

impl Policy {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut new = Self::default();
        policy::read(folder, |file| {
            let mut section = None;
            file.lines(|keyword, rest| new.add(&mut section, keyword, rest))
        })?;
        Ok(new)
    }

    fn add(&mut self, section: &mut Option<String>, keyword: &str, rest: &str) -> Result<()> {
        match keyword {
            _ if self.reactions.take(keyword, rest)? => {}
            "program" => {
                // Its lines are checked even if it is wrong.
                let path = section.insert(String::new());
                *path = policy::program(rest)?;
                self.programs.entry(path.clone()).or_default();
            }
            "allow" | "deny" => {
                let path = section.clone().context("put a `program` line before this one")?;
                let (rules, calls) = (self.programs.entry(path).or_default(), calls(rest)?);
                match keyword {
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
        let rules = self.programs.get(program).or_else(|| self.programs.get(ANY));
        rules.is_some_and(|rules| rules.forbid(call))
    }

    pub fn forbids_to_any(&self, call: Option<Sysno>) -> bool {
        self.programs.values().any(|rules| rules.forbid(call))
    }
}

fn calls(list: &str) -> Result<Vec<Sysno>> {
    let call = |word: &str| {
        let unknown =
            |()| anyhow!("x86-64 Linux has no call {word:?}: use the name that strace prints");
        word.to_ascii_lowercase().parse().map_err(unknown)
    };
    let calls: Vec<_> = policy::words(list).map(call).collect::<Result<_>>()?;
    ensure!(!calls.is_empty(), "list the calls on the same line");
    Ok(calls)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Policy> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("p"), text)?;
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
        assert!(policy.reactions.pauses_on_violation && !policy.reactions.runs_on_failure);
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
