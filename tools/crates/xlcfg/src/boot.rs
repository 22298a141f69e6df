//! What kind of guest a file describes, and how it starts.

use std::path::PathBuf;

use ssc_proto::spec::MAX_CMDLINE;

use crate::settings::Settings;
use crate::syntax::Located;
use crate::{Error, Place, Service};

#[derive(Clone, Debug)]
pub enum Boot {
    Kernel { kernel: LocalFile, ramdisk: Option<LocalFile>, cmdline: String },
    Grub,
    Service(Service),
}

/// A file on the tenant's machine, and the line that names it.
#[derive(Clone, Debug)]
pub struct LocalFile {
    pub path: PathBuf,
    pub place: Place,
}

/// With `implied`, a file that gives no type has asked for PVH.
pub fn require_pvh(settings: &mut Settings, implied: bool) -> Result<(), Error> {
    let mut asks_for_pv = None;
    let mut asks_for_pvh = implied;
    for key in ["builder", "type"] {
        let Some(Located { value, place }) = settings.text(key)? else { continue };
        match (key, value.trim().to_ascii_lowercase().as_str()) {
            (_, "hvm") => return Err(refuse_hvm(&place, &format!("`{key}`"))),
            (_, "pvh") => asks_for_pvh = true,
            ("type", "pv") | ("builder", "generic" | "linux") => {
                asks_for_pv = Some((place, format!("{key} = {value:?} asks for a PV guest")));
            }
            _ => {
                let text = format!("{value:?} is not a kind of guest: write type = \"pvh\"");
                return Err(place.error(text));
            }
        }
    }
    let untyped = || (settings.whole_file(), "with no `type`, xl would build a PV guest".into());
    if let Some((place, why)) = asks_for_pv.or_else(|| (!asks_for_pvh).then(untyped)) {
        settings.notice(&place, format!("{why}: booting it as PVH instead"));
    }
    Ok(())
}

fn refuse_hvm(place: &Place, setting: &str) -> Error {
    place.error(format!(
        "only PVH guests are supported, and this one is HVM. To boot an installed Linux disk as \
         PVH, replace {setting} with type = \"pvh\" and give no `kernel`: PVH GRUB then starts \
         the disk's own kernel, which sees its disks as xvda, xvdb and so on"
    ))
}

pub fn read(settings: &mut Settings, has_disk: bool) -> Result<Boot, Error> {
    let mut given = |key| Ok(settings.text(key)?.filter(|text| !text.value.is_empty()));
    let [bootloader, firmware, kernel, ramdisk, root, extra] =
        ["bootloader", "firmware", "kernel", "ramdisk", "root", "extra"].map(&mut given);
    let (bootloader, mut kernel, ramdisk) = (bootloader?, kernel?, ramdisk?);
    let words = [("cmdline", settings.text("cmdline")?), ("root", root?), ("extra", extra?)];

    if let Some(kernel) = kernel.as_ref().filter(|kernel| file_name(kernel) == "hvmloader") {
        return Err(refuse_hvm(&kernel.place, "this line"));
    }
    if let Some(other) = bootloader.as_ref().filter(|loader| !is_grub(loader)) {
        return Err(other.place.error(format!(
            "the boot loader {:?} cannot run here: remove `bootloader` to boot the disk with PVH \
             GRUB, or name a `kernel`",
            other.value
        )));
    }
    let mut firmware: Option<_> = firmware?;
    if let Some(other) = firmware.take_if(|firmware| !is_grub(firmware)) {
        settings.dismiss(&other.place, "`firmware`".into(), "a PVH guest starts without any");
    }
    let loader = bootloader.or(firmware).or(kernel.take_if(|kernel| is_grub(kernel)));

    if let (None, Some(kernel)) = (&loader, &kernel) {
        let local = |file: &Located<String>| LocalFile {
            path: settings.path(&file.value),
            place: file.place.clone(),
        };
        let (kernel, ramdisk) = (local(kernel), ramdisk.as_ref().map(local));
        return Ok(Boot::Kernel { kernel, ramdisk, cmdline: command_line(settings, words)? });
    }

    let (place, why) = match loader {
        Some(loader) => (loader.place.clone(), format!("in place of {}", file_name(&loader))),
        None => (settings.whole_file(), "as no `kernel` is given".into()),
    };
    if !has_disk {
        return Err(
            place.error("there is nothing to boot: add a `kernel`, or a `disk` that has one")
        );
    }
    settings.notice(&place, format!("PVH GRUB boots the disk's own kernel, {why}"));
    for (key, file) in [("kernel", kernel), ("ramdisk", ramdisk)] {
        if let Some(file) = file {
            settings.dismiss(&file.place, format!("`{key}`"), "the disk's GRUB menu chooses it");
        }
    }
    for (key, text) in words {
        if let Some(text) = text {
            let fix = "the kernel's arguments come from the GRUB menu on the disk";
            settings.notice(&text.place, format!("`{key}` cannot be passed on by PVH GRUB: {fix}"));
        }
    }
    Ok(Boot::Grub)
}

fn command_line(
    settings: &mut Settings,
    [(_, cmdline), root, extra]: [(&str, Option<Located<String>>); 3],
) -> Result<String, Error> {
    let mut place = settings.whole_file();
    let mut words = Vec::new();
    for (key, given) in [root, extra] {
        let Some(given) = given else { continue };
        if cmdline.is_some() {
            settings.dismiss(&given.place, format!("`{key}`"), "`cmdline` replaces it, as in xl");
        }
        words.push(if key == "root" { format!("root={}", given.value) } else { given.value });
        place = given.place;
    }
    let Located { value, place } = cmdline.unwrap_or(Located { value: words.join(" "), place });
    if value.len() > MAX_CMDLINE {
        return Err(place.error(format!(
            "the kernel's command line has {} bytes: shorten it to {MAX_CMDLINE}",
            value.len()
        )));
    }
    Ok(value)
}

fn file_name(path: &Located<String>) -> &str {
    path.value.rsplit('/').next().unwrap_or_default()
}

/// Whether this is one of the loaders that read a GRUB menu from the guest's disk.
fn is_grub(path: &Located<String>) -> bool {
    let name = file_name(path).to_ascii_lowercase();
    ["pygrub", "pvgrub", "pv-grub", "pvhgrub", "grub-x86_64-xen", "grub-i386-xen"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}
