//! Each VM's `image` and `config`. A file is read once, however many VMs name it.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use ssc_language::{Vm, nearest};
use ssc_xlcfg::{Boot, STOCK, Stock, stock_name};

use super::Findings;
use crate::local::plan::{self, Plan};

const IMAGES: &str = "an image is a .cfg file, sd:NAME, a .sd file, or a disk (.img, .raw or .qcow2), \
    relative to this file's folder";

/// One for each of the program's VMs, unless it has an error.
pub fn read(file: &Path, findings: &mut Findings) -> Vec<Option<Plan>> {
    let (program, folder) = (findings.program, file.parent().unwrap_or(Path::new("")));
    let providers = program.grants.iter().map(|rule| rule.sd);
    let providers: HashSet<_> =
        providers.chain(program.backends.iter().map(|rule| rule.sd)).collect();
    let (mut images, mut bundles) = (HashMap::new(), HashMap::new());
    let member = |(index, vm): (usize, &Vm)| {
        let is_provider = providers.contains(&index);
        let read = || read_image(folder, vm, is_provider, findings);
        let mut plan =
            images.entry((vm.image.value.clone(), is_provider)).or_insert_with(read).clone()?;
        plan.config.name = vm.name.clone();
        match (&vm.config, plan.stock()) {
            (Some(config), _) if !matches!(plan.config.boot, Boot::Service(_)) => {
                let text = format!("{} has no agent to take a configuration", vm.variable);
                findings.add(config.span, text, "remove `config`, or run an sd: or .sd image");
            }
            (Some(config), stock) => {
                let read = || {
                    let bundle = plan::configuration(&folder.join(&config.value), stock);
                    let help = "`config` is a file or a folder, relative to this file's folder";
                    bundle
                        .map(Rc::new)
                        .map_err(|error| findings.add(config.span, format!("{error:#}"), help))
                        .ok()
                };
                let key = (config.value.clone(), stock.map(|stock| stock.name));
                plan.bundle = bundles.entry(key).or_insert_with(read).clone();
            }
            (None, Some(Stock { name, config: Some(wanted), .. })) if plan.bundle.is_none() => {
                let help = format!("add `{}.config = \"...\";`, naming {wanted}", vm.variable);
                findings.add(
                    vm.image.span,
                    format!("sd:{name} passes nothing without a configuration"),
                    help,
                );
            }
            (None, _) => {}
        }
        Some(plan)
    };
    program.vms.iter().enumerate().map(member).collect()
}

fn read_image(folder: &Path, vm: &Vm, is_provider: bool, findings: &mut Findings) -> Option<Plan> {
    let names = || STOCK.iter().map(|stock| stock.name);
    let unknown = |given: &&str| !names().any(|name| name.eq_ignore_ascii_case(given));
    if let Some(given) = stock_name(&vm.image.value).filter(unknown) {
        let all = || format!("the stock images are {}", names().collect::<Vec<_>>().join(", "));
        let help =
            nearest(given, names()).map_or_else(all, |name| format!("did you mean `sd:{name}`?"));
        findings.add(vm.image.span, format!("there is no stock image sd:{given}"), help);
        return None;
    }
    let plan = plan_of(folder, vm, is_provider);
    plan.map_err(|error| {
        findings.add(vm.image.span, format!("{error:#}").replace('\n', ". "), IMAGES)
    })
    .ok()
}

fn plan_of(folder: &Path, vm: &Vm, is_provider: bool) -> Result<Plan> {
    let image = vm.image.value.trim();
    let (path, mut settings) = (folder.join(image), vec![format!("name='{}'", vm.name)]);
    let file = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace('\\', "\\\\")
        .replace('"', "\\\"");
    let config = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        _ if stock_name(image).is_some() => ssc_xlcfg::load(Path::new(image), &settings),
        Some("sd") => ssc_xlcfg::parse(&path, format!("image = \"{file}\"").as_bytes(), &settings),
        Some("img" | "raw" | "qcow2") => {
            settings.extend(is_provider.then(|| "role='sd'".into()));
            let text = format!("type = 'pvh'; vif = ['']; disk = [\"vdev=xvda, target={file}\"]");
            ssc_xlcfg::parse(&path, text.as_bytes(), &settings)
        }
        _ => ssc_xlcfg::load(&path, &settings),
    };
    Plan::new(config?)
}
