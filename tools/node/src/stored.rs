//! JSON files that carry a version and are replaced whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: u32,
    #[serde(flatten)]
    pub body: T,
}

#[derive(Serialize, Deserialize)]
pub struct Empty {}

/// None if there is no such file. A damaged one is an error, so that it is never overwritten.
pub fn load<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.map_err(about(path))?,
    };
    let damaged = |error| {
        let path = path.display();
        io::Error::other(format!("{path} is damaged ({error}); repair it or restore a copy"))
    };
    let Versioned::<Empty> { version, .. } = serde_json::from_slice(&bytes).map_err(damaged)?;
    if version != VERSION {
        return Err(io::Error::other(format!(
            "{} has version {version}, and this release reads {VERSION}; run the one that wrote it",
            path.display()
        )));
    }
    serde_json::from_slice(&bytes).map(Some).map_err(damaged)
}

/// Callers take turns, since the draft has a fixed name.
pub fn save(path: &Path, body: &impl Serialize) -> io::Result<()> {
    let write = || {
        let mut text = serde_json::to_vec_pretty(&Versioned { version: VERSION, body })?;
        text.push(b'\n');
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&text)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_name(path)
    };
    write().map_err(about(path))
}

/// Makes the creation, renaming or removal of `path` durable.
pub fn sync_name(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Adds a file's name to an error.
pub fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_or_later_file_is_an_error_and_a_missing_one_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file.json");
        assert!(load::<Empty>(&path).unwrap().is_none());
        save(&path, &Empty {}).unwrap();
        assert!(load::<Empty>(&path).unwrap().is_some());
        for (text, complaint) in [(r#"{"version": 2}"#, "version 2"), (r#"{"vers"#, "damaged")] {
            fs::write(&path, text).unwrap();
            assert!(load::<Empty>(&path).err().unwrap().to_string().contains(complaint));
        }
    }
}
