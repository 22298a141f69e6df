//! `sd`: making, configuring, listing and calling service domains.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use ssc_code::{Counts, Writer};
use ssc_proto::sd::Output;
use ssc_proto::tenant::{Request, Sd};
use ssc_proto::units::format_size;
use ssc_proto::{Name, spec, wire};
use ssc_xlcfg::Stock;

use super::{rights, vm};
use crate::cli::Style;
use crate::failure::Failure;
use crate::furnish;
use crate::host::Udom0;
use crate::local::draft::Draft;
use crate::local::image::{self, Recipe};
use crate::local::{code, plan, routes};
use crate::output::{self, Defuser};

pub fn build(folder: &Path, file: Option<PathBuf>) -> Result<()> {
    let recipe = Recipe::read(folder)?;
    let file = file.map_or_else(|| beside(folder), Ok)?;
    let draft = Draft::new(&file, true)?;
    let image = image::build(recipe)?;
    draft.commit_as(&image)?;
    let (file, size) = (file.display(), format_size(image.len() as u64));
    output::say(format_args!("Built {file} ({size}). Run it with image = \"{file}\" in a .cfg."))
}

pub fn hash(sources: &[PathBuf], file: &Path) -> Result<()> {
    let is_source =
        |file| sources.iter().any(|source| source.canonicalize().is_ok_and(|it| it == file));
    ensure!(
        !file.canonicalize().is_ok_and(is_source),
        "{} is to be read: give -o another file",
        file.display()
    );
    let (draft, mut writer) = (Draft::new(file, true)?, Writer::default());
    sources.iter().try_for_each(|source| code::add(&mut writer, source))?;
    let (Counts { programs, kernels, modules }, database) = (writer.counts, writer.finish()?);
    draft.commit_as(&database)?;
    if kernels == 0 {
        output::notice("it has no kernel, so sd:patagonix will need a database with one beside it");
    }
    let (file, size) = (file.display(), format_size(database.len() as u64));
    output::say(format_args!(
        "Wrote {file} ({size}). Programs and libraries: {programs}. Kernels: {kernels}. Modules: {modules}."
    ))
}

fn beside(folder: &Path) -> Result<PathBuf> {
    let named = match folder.file_name() {
        Some(_) => folder.components().collect(),
        None => folder.canonicalize()?,
    };
    let mut file = named.into_os_string();
    file.push(".sd");
    Ok(file.into())
}

pub fn configure(udom0: &Udom0, sd: &Name, path: &Path) -> Result<()> {
    let sd = vm::find(udom0.vms()?, sd)?;
    let stock = sd.stock.as_ref().and_then(Stock::named);
    furnish::configure(udom0, &sd, &plan::configuration(path, stock)?)?;
    if stock.is_some_and(|stock| stock.name == routes::INTEGRITY) {
        output::notice("the list holds for VMs that are created from now on");
    }
    output::say(format_args!("Configured {}.", sd.name))
}

pub fn list(udom0: &Udom0, style: Style) -> Result<()> {
    let mut sds: Vec<Sd> = udom0.call(Request::Sds)?;
    sds.sort_by(|a, b| a.name.cmp(&b.name));
    let grants = rights::fetch(udom0)?;
    let held = |sd: &Sd| grants.iter().filter(|grant| grant.sd == sd.name).collect::<Vec<_>>();
    let vms = udom0.live_vms()?;
    let served = |sd: &Sd| {
        let routes = vms
            .iter()
            .flat_map(|vm| spec::routes(&vm.disks, &vm.vifs).map(move |route| (vm, route)));
        let its = routes.filter(|(_, (_, through))| through.contains(&sd.name));
        its.map(|(vm, (device, _))| format!("{}.{device}", vm.name)).collect::<Vec<_>>()
    };
    if style.json {
        let objects = sds.iter().map(|sd| {
            let targets = held(sd).into_iter().map(|to| json!({"vm": to.vm, "rights": to.rights}));
            json!({
                "name": sd.name,
                "state": sd.state,
                "stock": sd.stock,
                "verbs": sd.verbs,
                "targets": targets.collect::<Vec<_>>(),
                "serves": served(sd),
            })
        });
        return output::json(&objects.collect::<Vec<_>>());
    }
    let cell = |words: Vec<String>| if words.is_empty() { "-".into() } else { words.join(" ") };
    let rows = sds.iter().map(|sd| {
        [
            sd.name.to_string(),
            sd.state.to_string(),
            sd.stock.as_ref().map_or("own".into(), |name| format!("sd:{name}")),
            cell(sd.verbs.iter().flatten().map(Name::to_string).collect()),
            cell(
                held(sd)
                    .iter()
                    .map(|to| format!("{}({})", to.vm, to.rights))
                    .chain(served(sd))
                    .collect(),
            ),
        ]
    });
    output::table(["Name", "State", "Image", "Verbs", "Targets"], rows)
}

pub fn call(udom0: &Udom0, sd: Name, mut arguments: Vec<String>) -> Result<ExitCode> {
    let word = arguments.remove(0);
    let verb = (word.parse())
        .map_err(|_| anyhow!("{word:?} cannot be a verb: `ssc sd list` shows those of {sd}"))?;
    let sd = vm::resolve(udom0, sd)?;
    let ((), mut stream) = udom0.open(Request::Call { sd: sd.clone(), verb, arguments })?;
    // A verb may be silent for as long as it likes.
    stream.get_ref().set_read_timeout(None)?;
    let mut stdout = Defuser::new(io::stdout().is_terminal());
    let mut stderr = Defuser::new(io::stderr().is_terminal());
    loop {
        let message = wire::receive(&mut stream).map_err(Failure::from);
        match message.with_context(|| format!("{word} gave no status: see `ssc dmesg {sd}`"))? {
            Output::Stdout(bytes) => {
                if !output::write(&stdout.pass(bytes))? {
                    return Ok(ExitCode::SUCCESS);
                }
            }
            Output::Stderr(bytes) => drop(io::stderr().write_all(&stderr.pass(bytes))),
            Output::Exit(status) => return Ok(status.into()),
        }
    }
}
