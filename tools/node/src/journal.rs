//! A log of bounded size: lines of JSON, in two files that take turns. So must its callers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::stored::{VERSION, Versioned};

pub struct Journal {
    pub current: PathBuf,
    /// The size at which the current file becomes the previous one.
    pub limit: u64,
}

/// Both files as they were at one moment.
pub struct Pages([Vec<u8>; 2]);

impl Journal {
    /// Returns the file, for a caller that wants to sync it.
    pub fn append(&self, body: impl Serialize) -> io::Result<File> {
        match fs::metadata(&self.current) {
            Ok(file) if file.len() >= self.limit => fs::rename(&self.current, self.previous())?,
            Ok(_) => {}
            Err(_) => self.current.parent().map_or(Ok(()), fs::create_dir_all)?,
        }
        // The line break comes first, so an entry that a power cut tore spoils only itself.
        let line = format!("\n{}", serde_json::to_string(&Versioned { version: VERSION, body })?);
        let mut file = File::options().create(true).append(true).open(&self.current)?;
        file.write_all(line.as_bytes()).map(|()| file)
    }

    pub fn read(&self) -> io::Result<Pages> {
        let read = |file| match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            other => other,
        };
        Ok(Pages([read(self.previous())?, read(self.current.clone())?]))
    }

    fn previous(&self) -> PathBuf {
        self.current.with_extension("1.jsonl")
    }
}

impl Pages {
    /// Oldest first.
    pub fn entries<T: DeserializeOwned>(&self) -> impl Iterator<Item = T> {
        (self.0.iter().flat_map(|file| file.split(|byte| *byte == b'\n')))
            .filter_map(|line| serde_json::from_slice::<Versioned<T>>(line).ok())
            .filter_map(|line| (line.version == VERSION).then_some(line.body))
    }
}
