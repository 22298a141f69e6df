//! An SD's configuration in transit: for each file, a frame with its path and one with its bytes.

use std::collections::BTreeMap;
use std::io;

use crate::sd::MAX_PARCEL;
use crate::wire::{invalid, read_frame, write_frame};

pub const MAX_FILES: usize = 1024;
const MAX_PATH: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bundle(pub BTreeMap<String, Vec<u8>>);

impl Bundle {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for part in self.0.iter().flat_map(|(path, body)| [path.as_bytes(), body]) {
            write_frame(&mut bytes, part).expect("a file is far below a frame's limit");
        }
        bytes
    }

    /// Each path stays within the folder that it is joined to.
    pub fn decode(mut bytes: &[u8]) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        while !bytes.is_empty() {
            let path = String::from_utf8(read_frame(&mut bytes, MAX_PATH)?).ok();
            let stays =
                |path: &String| path.split('/').all(|part| !["", ".", ".."].contains(&part));
            let path = path.filter(stays).ok_or_else(|| invalid("a file's path leads outside"))?;
            files.insert(path, read_frame(&mut bytes, MAX_PARCEL)?);
            if files.len() > MAX_FILES {
                return Err(invalid(format!("there are over {MAX_FILES} files")));
            }
        }
        Ok(Self(files))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_leave_the_folder() {
        let with = |path: &str| Bundle([(path.into(), b"x".into())].into());
        assert_eq!(Bundle::decode(&with("a/b.rules").encode()).unwrap(), with("a/b.rules"));
        for path in ["", "/init", "../init", "a/../../b"] {
            assert!(Bundle::decode(&with(path).encode()).is_err(), "{path}");
        }
    }
}
