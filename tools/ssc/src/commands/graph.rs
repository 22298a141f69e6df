//! `graph`: a program as a drawing.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::cli::Drawing;
use crate::output;

pub fn graph(file: &Path, format: Option<Drawing>, to: Option<&Path>) -> Result<()> {
    let diagram = ssc_language::load(file)?.diagram();
    let extension = to.and_then(Path::extension).unwrap_or_default().to_ascii_lowercase();
    let implied = if extension == "dot" || extension == "gv" { Drawing::Dot } else { Drawing::Svg };
    let text = match format.unwrap_or(implied) {
        Drawing::Svg => diagram.svg(),
        Drawing::Dot => diagram.dot(),
    };
    let Some(to) = to else { return output::write(text.as_bytes()).map(drop) };
    ensure!(extension != "ssc", "{} would be overwritten: name a .svg or .dot file", to.display());
    fs::write(to, text).with_context(|| format!("cannot write {}", to.display()))
}
