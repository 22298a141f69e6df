//! The folder that describes an image, as people type it. All is read before anything is fetched.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ssc_proto::Name;
use ssc_xlcfg::plain_text;

use super::tree::Node;
use crate::local::files::{BOM, children, is_litter, read, unix_text, unreadable};
use crate::output::warning;

const ELF: &[u8] = b"\x7fELF";

#[derive(Default)]
pub struct Recipe {
    pub(super) packages: Vec<String>,
    pub(super) files: Vec<(PathBuf, Node)>,
    pub(super) programs: Vec<Program>,
}

/// `run`, a hook or a verb.
pub(super) struct Program {
    pub source: PathBuf,
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl Recipe {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut recipe = Self::default();
        for (name, source) in children(folder)? {
            match name.as_str() {
                "packages.txt" => recipe.packages = packages(&source)?,
                "files" => recipe.add_files(&source, Path::new(""))?,
                "run" | "plug" | "configure" | "export" | "import" => {
                    recipe.add_program(source, Path::new("sd").join(&name))?;
                }
                "verbs" => recipe.add_verbs(&source)?,
                _ if is_litter(&name) || name.starts_with("README") => {}
                _ if name.ends_with(".cfg") || name.ends_with(".sd") => {}
                _ => warning(format_args!(
                    "{} is left out: only run, plug, configure, export, import, verbs/, packages.txt and files/ are read",
                    source.display()
                )),
            }
        }
        ensure!(
            !recipe.programs.is_empty(),
            "{} has nothing to run: add a program named run or plug, or one in verbs/",
            folder.display()
        );
        Ok(recipe)
    }

    fn add_verbs(&mut self, folder: &Path) -> Result<()> {
        for (name, source) in children(folder)?.into_iter().filter(|(name, _)| !is_litter(name)) {
            if let Err(rule) = name.parse::<Name>() {
                bail!("rename {}: {rule}", source.display());
            }
            self.add_program(source, Path::new("sd/verbs").join(name))?;
        }
        Ok(())
    }

    fn add_program(&mut self, source: PathBuf, path: PathBuf) -> Result<()> {
        let mut bytes = read(&source)?;
        if !bytes.starts_with(ELF) {
            let text = script(&bytes).with_context(|| {
                format!("{} is neither a program nor text: save it as UTF-8", source.display())
            })?;
            bytes = if text.starts_with("#!") { text } else { format!("#!/bin/sh\n{text}") }.into();
        }
        self.programs.push(Program { source, path, bytes });
        Ok(())
    }

    fn add_files(&mut self, folder: &Path, inside: &Path) -> Result<()> {
        for (_, source) in children(folder)? {
            let path = inside.join(source.strip_prefix(folder)?);
            ensure!(
                path != Path::new("init"),
                "{} would be replaced by the agent: name it `run`, beside files/",
                source.display()
            );
            let metadata = source.symlink_metadata().with_context(|| unreadable(&source))?;
            let mode = metadata.permissions().mode() & 0o777;
            if metadata.is_dir() {
                self.files.push((path.clone(), Node::Folder { mode }));
                self.add_files(&source, &path)?;
            } else if metadata.is_symlink() {
                self.files.push((path, Node::Link(source.read_link()?)));
            } else {
                self.files.push((path, plain_file(mode, read(&source)?)));
            }
        }
        Ok(())
    }
}

/// Data stays byte for byte. What is plainly a program is made able to run.
fn plain_file(mode: u32, bytes: Vec<u8>) -> Node {
    let marked = [&b"#!"[..], "\u{feff}#!".as_bytes()].iter().any(|mark| bytes.starts_with(mark));
    let mode = if marked || bytes.starts_with(ELF) { mode | 0o111 } else { mode };
    let mended = marked.then(|| script(&bytes)).flatten();
    Node::File { mode, bytes: mended.map_or(bytes, String::into_bytes) }
}

/// With nothing before any `#!`.
fn script(bytes: &[u8]) -> Option<String> {
    let text = unix_text(bytes)?;
    let trimmed = Some(text.trim_start()).filter(|text| text.starts_with("#!"));
    Some(trimmed.unwrap_or(&text).into())
}

fn packages(file: &Path) -> Result<Vec<String>> {
    let shown = file.display();
    let text = plain_text(&read(file)?).with_context(|| format!("{shown} is not text"))?;
    let mut packages = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let words = line.split('#').next().unwrap_or_default();
        let words = words.split(|c: char| c.is_whitespace() || [',', BOM].contains(&c));
        for word in words.filter(|word| !word.is_empty()) {
            // Anything else, mmdebstrap could take for a path or a pattern.
            let is_name = word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            ensure!(
                is_name,
                "{shown}:{number}: {word:?} is not a package: give only Debian's names"
            );
            packages.push(word.to_ascii_lowercase());
        }
    }
    Ok(packages)
}
