//! Opens frozen samples, and reports all that fail together. Other crates' tests include this file.

// No crate uses all of it.
#![allow(dead_code)]

use std::error::Error;
use std::fs;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ssc_crypto::{PublicKey, Signed, Statement};

pub type Outcome = Result<(), Box<dyn Error>>;

pub struct Samples {
    folder: &'static str,
    failures: Vec<String>,
}

impl Samples {
    pub fn new(folder: &'static str) -> Self {
        Self { folder, failures: Vec::new() }
    }

    /// With each line of a `.jsonl` file, or with the whole of any other.
    pub fn each(&mut self, file: &str, mut open: impl FnMut(&str) -> Outcome) {
        let text = fs::read_to_string(format!("{}/{file}", self.folder)).unwrap_or_default();
        if text.is_empty() {
            self.failures.push(format!("{file}: it is missing or empty"));
        }
        let parts: Vec<&str> =
            if file.ends_with(".jsonl") { text.lines().collect() } else { vec![text.as_str()] };
        for (index, part) in parts.into_iter().enumerate().filter(|(_, part)| !part.is_empty()) {
            if let Err(error) = open(part) {
                self.failures.push(format!("{file}:{}: {error}", index + 1));
            }
        }
    }

    pub fn json<T: Serialize + DeserializeOwned>(&mut self, file: &str) {
        self.each(file, |text| survives(text, &serde_json::from_str::<T>(text)?));
    }

    /// As `json`, and each variant of the enum must have a line.
    pub fn variants<T: Serialize + DeserializeOwned>(&mut self, file: &str) {
        self.json::<T>(file);
        self.covers::<T>(file, "");
    }

    /// Each variant of the enum must be at this JSON pointer in some line, alone or in an array.
    pub fn covers<T: DeserializeOwned>(&mut self, file: &str, pointer: &str) {
        let mut found: Vec<Value> = Vec::new();
        self.each(file, |text| {
            match serde_json::from_str::<Value>(text).unwrap_or_default().pointer(pointer) {
                Some(Value::Array(items)) => found.extend(items.iter().cloned()),
                other => found.extend(other.cloned()),
            }
            Ok(())
        });
        // serde names the variants only as it refuses another: "unknown variant `?`, expected `a`".
        let refusal = serde_json::from_value::<T>(json!("?")).err().map(|error| error.to_string());
        let refusal = refusal.unwrap_or_default();
        let names: Vec<&str> = refusal.split('`').skip(3).step_by(2).collect();
        if names.is_empty() {
            self.failures.push(format!("{file}: the type at {pointer:?} names no variants"));
        }
        for name in names {
            if !found.iter().any(|one| one.as_str() == Some(name) || one.get(name).is_some()) {
                self.failures.push(format!("{file}: no line has {pointer}/{name}"));
            }
        }
    }

    #[track_caller]
    pub fn finish(self) {
        assert!(self.failures.is_empty(), "in {}:\n{}", self.folder, self.failures.join("\n"));
    }
}

/// Whether what was read from a sample is written with all that the sample has. It may have more.
pub fn survives(sample: &str, read: &impl Serialize) -> Outcome {
    let losses = lost(&serde_json::from_str(sample)?, &serde_json::to_value(read)?, "");
    if losses.is_empty() { Ok(()) } else { Err(losses.join("; ").into()) }
}

pub fn verifies<T: Statement>(signed: &Value, key: &PublicKey) -> Outcome {
    let statement = serde_json::from_value::<Signed<T>>(signed.clone())?.verify(key)?;
    survives(signed["statement"].as_str().unwrap_or_default(), &statement)
}

fn lost(old: &Value, new: &Value, at: &str) -> Vec<String> {
    match (old, new) {
        (Value::Object(fields), Value::Object(_)) => (fields.iter())
            .flat_map(|(name, field)| lost(field, &new[name.as_str()], &format!("{at}/{name}")))
            .collect(),
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            let of = |index: usize| lost(&items[index], &others[index], &format!("{at}/{index}"));
            (0..items.len()).flat_map(of).collect()
        }
        _ if old == new => Vec::new(),
        _ => vec![format!("{at} was {old}, and is now {new}")],
    }
}
