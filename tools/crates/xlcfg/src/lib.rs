//! Reads xl.cfg files, and says what each one means under SSC.
//!
//! What `xl` accepts has the same meaning here. Where SSC cannot do as the file asks, the result
//! carries a [`Remark`]; where carrying on would mislead or expose data, it is an [`Error`].

mod backend;
mod boot;
mod disk;
mod report;
mod service;
mod settings;
mod stock;
mod syntax;
mod text;
mod vif;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ssc_proto::Name;
use ssc_proto::domb::Role;
use ssc_proto::spec::{self, Action};

pub use boot::{Boot, LocalFile};
pub use disk::{Disk, Format, Source};
pub use report::{Error, Level, Place, Remark};
pub use service::{Service, stock_name};
pub use stock::{STOCK, Serves, Stock};
pub use text::plain_text;
pub use vif::Vif;

use settings::Settings;

pub const MAX_FILE: usize = 1 << 20;
/// `xl` gives 32 MiB, in which no stock kernel starts.
const DEFAULT_MEMORY_MIB: u32 = 512;
/// For the release's kernel, the agent and a small service.
pub const SERVICE_MEMORY_MIB: u32 = 128;

#[derive(Clone, Debug)]
pub struct Config {
    pub name: Name,
    pub role: Role,
    pub memory_mib: u32,
    /// Whether `memory_mib` was asked for, and is not a default.
    pub memory_is_set: bool,
    pub vcpus: u32,
    pub boot: Boot,
    pub disks: Vec<Disk>,
    pub vifs: Vec<Vif>,
    pub vtpm: bool,
    /// Whether the operator may save and restore it.
    pub parkable: bool,
    /// `config`: a file or a folder for the service.
    pub service_config: Option<LocalFile>,
    pub on_poweroff: Action,
    pub on_reboot: Action,
    pub on_crash: Action,
    pub on_watchdog: Action,
    /// In the order of their lines.
    pub remarks: Vec<Remark>,
}

/// Reads `file`, then each `key=value` of `overrides` as if it were a further line.
/// `sd:NAME` stands for a file that runs that stock image under its own name.
pub fn load(file: &Path, overrides: &[String]) -> Result<Config, Error> {
    if let Some(name) = file.to_str().and_then(service::stock_name) {
        let name = service::parse_stock(&Place::File(file.into()), name)?;
        return parse(file, format!("name = '{name}'; image = 'sd:{name}'").as_bytes(), overrides);
    }
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Place::File(file.into()).error(format!("cannot be read: {error}")))?;
    parse(file, &bytes, overrides)
}

/// As [`load`], given the file's contents. No file is opened.
pub fn parse(file: &Path, bytes: &[u8], overrides: &[String]) -> Result<Config, Error> {
    let mut settings = Settings::new(file);
    settings.apply(syntax::file(file, &text::decode(file, bytes)?)?)?;
    for argument in overrides {
        settings.apply(syntax::argument(argument)?)?;
    }
    interpret(settings)
}

fn interpret(mut settings: Settings) -> Result<Config, Error> {
    let s = &mut settings;
    // Ignoring it would show the operator what the named backend was there to hide.
    if let Some(given) = s.text("backend")?.filter(|given| !backend::is_sdom0(&given.value)) {
        let text = "a backend belongs to one device: move `backend=` into each disk or vif";
        return Err(given.place.error(text));
    }
    let service = service::read(s)?;
    let has_image = service.is_some();
    let role = service::role(s, has_image)?;
    boot::require_pvh(s, has_image)?;
    let name = s.text("name")?.ok_or_else(|| {
        s.whole_file().error("the VM has no name: add a line such as name = \"web\"")
    })?;
    let name = name.value.trim().parse().map_err(|rule| {
        name.place.error(format!("{:?} cannot be the VM's name: {rule}", name.value))
    })?;
    let memory_mib = s.number("memory", spec::MIN_MEMORY_MIB..=spec::MAX_MEMORY_MIB)?;
    let memory_is_set = memory_mib.is_some();
    if !memory_is_set && !has_image {
        s.notice(&s.whole_file(), format!("`memory` is not set: using {DEFAULT_MEMORY_MIB} MiB"));
    }
    let memory_mib = memory_mib.unwrap_or(match &service {
        Some(service) => service.stock().map_or(SERVICE_MEMORY_MIB, |stock| stock.memory_mib),
        None => DEFAULT_MEMORY_MIB,
    });
    let vcpus = s.number("vcpus", 1..=spec::MAX_VCPUS)?.unwrap_or(1);
    s.accept_if_equal("maxmem", memory_mib);
    s.accept_if_equal("maxvcpus", vcpus);
    let disks = disk::read_all(s)?;
    let (boot, on_crash) = match service {
        Some(service) => (Boot::Service(service), Action::Restart),
        None => (boot::read(s, !disks.is_empty())?, Action::Destroy),
    };
    Ok(Config {
        name,
        role,
        memory_mib,
        memory_is_set,
        vcpus,
        boot,
        disks,
        vifs: vif::read_all(s)?,
        vtpm: switch(s, "vtpm", role, "have a vTPM")?,
        parkable: switch(s, "parkable", role, "be parked")?,
        service_config: if has_image { service::config(s)? } else { None },
        on_poweroff: action(s, "on_poweroff", Action::Destroy)?,
        on_reboot: action(s, "on_reboot", Action::Restart)?,
        on_crash: action(s, "on_crash", on_crash)?,
        on_watchdog: action(s, "on_watchdog", Action::Destroy)?,
        remarks: settings.finish(),
    })
}

/// One for ordinary VMs. A list, as `xl`'s own `vtpm` is, is left unread.
fn switch(
    settings: &mut Settings,
    key: &'static str,
    role: Role,
    gives: &str,
) -> Result<bool, Error> {
    let Some(given) = settings.text_if(key, |_| true)? else { return Ok(false) };
    match given.value.trim().to_ascii_lowercase().as_str() {
        "0" | "no" | "false" => Ok(false),
        "1" | "yes" | "true" if role == Role::UdomU => Ok(true),
        "1" | "yes" | "true" => {
            Err(given.place.error(format!("a service domain cannot {gives}: remove `{key}`")))
        }
        _ => Err(given.place.error(format!("`{key}` cannot be {:?}: write 1 or 0", given.value))),
    }
}

fn action(settings: &mut Settings, key: &str, default: Action) -> Result<Action, Error> {
    let Some(given) = settings.text(key)? else { return Ok(default) };
    let (action, nearest) = match given.value.trim().to_ascii_lowercase().as_str() {
        "destroy" => return Ok(Action::Destroy),
        "restart" => return Ok(Action::Restart),
        "preserve" | "coredump-destroy" => (Action::Destroy, "destroy"),
        "rename-restart" | "coredump-restart" | "soft-reset" => (Action::Restart, "restart"),
        _ => {
            return Err(given.place.error(format!(
                "{:?} is not an action: set `{key}` to \"destroy\" or \"restart\"",
                given.value
            )));
        }
    };
    let text = format!("{key} = {:?} is not supported: using {nearest:?}", given.value);
    settings.notice(&given.place, text);
    Ok(action)
}
