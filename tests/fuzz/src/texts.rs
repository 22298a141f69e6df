//! .cfg and .ssc files.

use std::path::Path;

use crate::files;

/// As Notepad would have saved a plain file.
fn from_windows(file: &[u8]) -> Option<Vec<u8>> {
    let is_plain = |text: &&str| !text.contains(['\r', '\0', '\u{feff}']);
    let text = std::str::from_utf8(file).ok().filter(is_plain)?;
    Some(format!("\u{feff}{}", text.replace('\n', "\r\n")).into())
}

/// `read` gives all that came of a file, which must not depend on its line ends.
fn read_alike(file: &[u8], read: impl Fn(&[u8]) -> Result<String, String>) -> bool {
    let outcome = read(file);
    if let (Ok(plain), Some(twin)) = (&outcome, from_windows(file)) {
        assert_eq!(read(&twin).as_ref(), Ok(plain));
    }
    outcome.is_ok()
}

pub fn cfg(file: &[u8]) -> bool {
    let (path, argument) = (Path::new("vm.cfg"), String::from_utf8_lossy(file).into_owned());
    let _ = ssc_xlcfg::parse(path, b"name = 'vm'; kernel = 'vmlinuz'", &[argument]);
    read_alike(file, |file| {
        let config = ssc_xlcfg::parse(path, file, &[]).map_err(|error| error.to_string())?;
        Ok(format!("{config:?}"))
    })
}

pub fn cfg_seeds() -> Vec<Vec<u8>> {
    ["examples", "examples/shop", "tests/fuzz/seeds"].map(|folder| files(folder, ".cfg")).concat()
}

pub fn program(file: &[u8]) -> bool {
    read_alike(file, |file| {
        let program = ssc_language::parse(Path::new("p.ssc"), file).map_err(|it| it.to_string())?;
        Ok(program.diagram().dot() + &program.diagram().svg())
    })
}
