//! The final value of each key. Reading a key removes it, so what is left was not honoured.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use ssc_proto::units::parse_size;

use crate::syntax::{Assignment, Located, Value};
use crate::{Error, Level, Place, Remark};

pub struct Settings {
    file: PathBuf,
    values: BTreeMap<String, Located<Value>>,
    remarks: Vec<Remark>,
    dismissed: BTreeSet<String>,
}

impl Settings {
    pub fn new(file: &Path) -> Self {
        let (values, remarks, dismissed) = Default::default();
        Self { file: file.into(), values, remarks, dismissed }
    }

    pub fn apply(&mut self, assignments: Vec<Assignment>) -> Result<(), Error> {
        for Assignment { key, append, value: new } in assignments {
            let Some(old) = self.values.get_mut(&key).filter(|_| append) else {
                self.values.insert(key, new);
                continue;
            };
            let fix = match (&mut old.value, new.value) {
                _ if ["memory", "vcpus"].contains(&key.as_str()) => "use `=` with a number",
                (Value::Text(text), Value::Text(more)) => {
                    text.push_str(&more);
                    continue;
                }
                (Value::List(items), Value::List(more)) => {
                    items.extend(more);
                    continue;
                }
                _ => "add a list to a list, or a string to a string",
            };
            return Err(new.place.error(format!("`+=` cannot add this to `{key}`: {fix}")));
        }
        Ok(())
    }

    pub fn text(&mut self, key: &str) -> Result<Option<Located<String>>, Error> {
        self.values.remove(key).map(|value| single(key, value)).transpose()
    }

    /// As [`Self::text`], but leaves any other value to a later reader.
    pub fn text_if(
        &mut self,
        key: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Option<Located<String>>, Error> {
        match self.values.get(key).map(|given| &given.value) {
            Some(Value::Text(text)) if wanted(text) => self.text(key),
            _ => Ok(None),
        }
    }

    pub fn list(&mut self, key: &str, most: usize) -> Result<Vec<Located<String>>, Error> {
        let Some(Located { value, place }) = self.values.remove(key) else { return Ok(Vec::new()) };
        match value {
            Value::Text(text) if text.trim_start().starts_with('[') => {
                Err(place.error(format!("`{key}` is a list: remove the quotes around `[` and `]`")))
            }
            Value::Text(text) => {
                Err(place.error(format!("`{key}` is a list: write {key} = [ {text:?} ]")))
            }
            Value::List(items) if items.len() > most => Err(items[most]
                .place
                .error(format!("`{key}` has {} items: keep it to {most}", items.len()))),
            Value::List(items) => items.into_iter().map(|item| single(key, item)).collect(),
        }
    }

    pub fn number(&mut self, key: &str, range: RangeInclusive<u32>) -> Result<Option<u32>, Error> {
        let Some(Located { value, place }) = self.text(key)? else { return Ok(None) };
        let Some(number) = integer(&value).filter(|number| range.contains(number)) else {
            let (least, most) = range.into_inner();
            let fix = match (key, parse_size(&value)) {
                ("memory", Ok(bytes)) => format!("it counts MiB, so write {}", bytes >> 20),
                ("memory", _) => format!("give a whole number of MiB from {least} to {most}"),
                _ => format!("give a whole number from {least} to {most}"),
            };
            return Err(place.error(format!("`{key}` cannot be {value:?}: {fix}")));
        };
        if value.trim().parse().is_ok_and(|decimal: u32| decimal != number) {
            self.notice(
                &place,
                format!("{value} starts with 0, so it is octal: {key} is {number}"),
            );
        }
        Ok(Some(number))
    }

    /// Takes a key that asks for no more than the VM gets anyway.
    pub fn accept_if_equal(&mut self, key: &str, number: u32) {
        let value = self.values.get(key).map(|given| &given.value);
        if matches!(value, Some(Value::Text(text)) if integer(text) == Some(number)) {
            self.values.remove(key);
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.file.parent().unwrap_or(Path::new("")).join(relative)
    }

    pub fn whole_file(&self) -> Place {
        Place::File(self.file.as_path().into())
    }

    pub fn notice(&mut self, place: &Place, text: impl Into<String>) {
        self.remarks.push(Remark { level: Level::Notice, place: place.clone(), text: text.into() });
    }

    /// Warns that `what` has no effect, once however often it appears.
    pub fn dismiss(&mut self, place: &Place, what: String, why: &str) {
        let text = format!("{what} is not honoured: {why}");
        if self.dismissed.insert(what) {
            self.remarks.push(Remark { level: Level::Warning, place: place.clone(), text });
        }
    }

    pub fn finish(mut self) -> Vec<Remark> {
        for (key, Located { place, .. }) in std::mem::take(&mut self.values) {
            self.dismiss(&place, format!("`{key}`"), why_not(&key));
        }
        self.remarks.sort_by(|a, b| a.place.cmp(&b.place));
        self.remarks
    }
}

fn single(key: &str, Located { value, place }: Located<Value>) -> Result<Located<String>, Error> {
    match value {
        Value::Text(value) => Ok(Located { value, place }),
        Value::List(_) => {
            Err(place.error(format!("`{key}` takes no list here: remove `[` and `]`")))
        }
    }
}

/// Reads decimal, `0x` hexadecimal or `0` octal, as C does.
pub fn integer(text: &str) -> Option<u32> {
    let text = text.trim();
    let (digits, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None if text.starts_with('0') => (text, 8),
        None => (text, 10),
    };
    u32::from_str_radix(digits, radix).ok()
}

fn why_not(key: &str) -> &'static str {
    let display = ["vnc", "sdl", "spice", "vfb", "vga", "stdvga", "keymap", "serial"];
    match key {
        _ if display.iter().any(|prefix| key.starts_with(prefix)) => {
            "a VM has only a text console, which `ssc console` opens"
        }
        "vtpm" => "it names no backend here: write `vtpm = 1` for a TPM 2.0",
        "maxmem" | "maxvcpus" => "a VM keeps the size that `memory` and `vcpus` give it",
        "cpus" | "cpus_soft" | "cpu_weight" | "cap" | "pool" => "the operator does the scheduling",
        "pci" | "usbctrl" | "usbdev" | "iomem" | "ioports" | "irqs" => {
            "the host's devices cannot be passed through"
        }
        _ => "SSC has no such setting; check its spelling, or remove it",
    }
}
