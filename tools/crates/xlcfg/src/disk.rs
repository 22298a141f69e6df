//! One item of `disk`: `target, format, vdev, access` by position or by name, or the older
//! `prefix:target,vdev[:cdrom],access`.

use std::path::PathBuf;

use ssc_proto::spec::MAX_DISKS;
use ssc_proto::{Name, Vdev};

use crate::settings::{Settings, integer};
use crate::syntax::Located;
use crate::{Error, Place, backend};

#[derive(Clone, Debug)]
pub struct Disk {
    pub vdev: Vdev,
    pub source: Source,
    pub writable: bool,
    pub cdrom: bool,
    pub through: Vec<Name>,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Volume(Name),
    Image { path: PathBuf, format: Option<Format> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Raw,
    Qcow2,
}

const FORMATS: &[&str] = &["raw", "qcow", "qcow2", "vhd", "qed", "empty"];
const PLAIN_PREFIXES: &[&str] = &["file", "phy", "tap", "tap2", "tapdisk", "aio", "ioemu"];
const NETWORK_PREFIXES: &[&str] = &["iscsi", "nbd", "enbd", "drbd"];
const IGNORED_FLAGS: &[&str] =
    &["direct-io-safe", "discard", "no-discard", "colo", "no-colo", "trusted"];
const IGNORED_KEYS: &[&str] = &[
    "backendtype",
    "specification",
    "script",
    "grant_usage",
    "colo-host",
    "colo-port",
    "colo-export",
    "active-disk",
    "hidden-disk",
];

pub fn read_all(settings: &mut Settings) -> Result<Vec<Disk>, Error> {
    let mut disks = Vec::<Disk>::new();
    for item in settings.list("disk", MAX_DISKS)? {
        let Some(disk) = read(settings, &item)? else { continue };
        if let Some(other) = disks.iter().find(|other| other.vdev.overlaps(disk.vdev)) {
            return Err(item.place.error(format!(
                "disk {} clashes with {} at {}: give it another letter",
                disk.vdev, other.vdev, other.place
            )));
        }
        disks.push(disk);
    }
    Ok(disks)
}

/// None for a CD-ROM drive with nothing in it.
fn read(settings: &mut Settings, item: &Located<String>) -> Result<Option<Disk>, Error> {
    let place = &item.place;
    let bad = |why: String| place.error(format!("disk {:?}: {why}", item.value));
    let fields = Fields::split(&item.value).map_err(bad)?;
    let through = fields.backend.map_or(Ok(Vec::new()), backend::chain).map_err(bad)?;
    for option in &fields.ignored {
        let why = "the host decides how it serves a volume";
        settings.dismiss(place, format!("the disk option `{option}`"), why);
    }

    let given = fields.vdev.ok_or_else(|| bad("it has no device name: add vdev=xvda".into()))?;
    let (given, cdrom) = match given.trim_start_matches("ioemu:").split_once(':') {
        None => (given.trim_start_matches("ioemu:"), fields.cdrom),
        Some((given, kind)) => (given, is_cdrom(kind).map_err(bad)?),
    };
    let vdev = vdev(given).map_err(|rule| bad(format!("{given:?} is no device name: {rule}")))?;
    let writable = match fields.access.unwrap_or_default().to_ascii_lowercase().as_str() {
        "r" | "ro" => false,
        "" | "w" | "rw" => !cdrom,
        other => return Err(bad(format!("{other:?} is no kind of access: write rw or ro"))),
    };
    let format = match fields.format.unwrap_or_default().to_ascii_lowercase().as_str() {
        "" | "empty" => None,
        "raw" => Some(Format::Raw),
        "qcow2" => Some(Format::Qcow2),
        other => {
            let fix = "use raw or qcow2, to which `qemu-img convert` can change an image";
            return Err(bad(format!("the format {other:?} is not supported: {fix}")));
        }
    };
    let source = match fields.target.unwrap_or_default() {
        "" if cdrom => {
            let what = format!("the empty CD-ROM drive {given}");
            settings.dismiss(place, what, "nothing can be inserted later");
            return Ok(None);
        }
        "" => return Err(bad("it has no target: end it with target=FILE".into())),
        target => match target.strip_prefix("volume:") {
            None => Source::Image { path: settings.path(target), format },
            Some(_) if format == Some(Format::Qcow2) => {
                return Err(bad("a volume is always raw: remove qcow2".into()));
            }
            Some(name) => Source::Volume(name.parse().map_err(|rule: &str| bad(rule.into()))?),
        },
    };
    if given.starts_with(['h', 's']) {
        settings.notice(place, format!("disk {given} is {vdev} here: PVH has no IDE or SCSI"));
    }
    Ok(Some(Disk { vdev, source, writable, cdrom, through, place: place.clone() }))
}

#[derive(Default)]
struct Fields<'a> {
    target: Option<&'a str>,
    format: Option<&'a str>,
    vdev: Option<&'a str>,
    access: Option<&'a str>,
    backend: Option<&'a str>,
    cdrom: bool,
    /// After a prefix, the format has no position.
    prefixed: bool,
    ignored: Vec<String>,
}

impl<'a> Fields<'a> {
    fn split(mut rest: &'a str) -> Result<Self, String> {
        let mut fields = Self::default();
        while !rest.trim().is_empty() {
            rest = fields.prefixes(rest.trim_start())?;
            let (field, after) = rest.split_once(',').unwrap_or((rest, ""));
            match field.split_once('=') {
                None => fields.bare(field.trim())?,
                Some((key, _)) if key.trim().eq_ignore_ascii_case("target") => {
                    let target = rest[key.len() + 1..].trim().trim_end_matches(',');
                    if target.split(',').skip(1).any(|part| part.contains('=')) {
                        return Err("target= takes all that follows it: put it last".into());
                    }
                    set(&mut fields.target, "target", target)?;
                    break;
                }
                Some((key, value)) => {
                    fields.named(key.trim().to_ascii_lowercase(), value.trim())?
                }
            }
            rest = after;
        }
        Ok(fields)
    }

    fn prefixes(&mut self, mut rest: &'a str) -> Result<&'a str, String> {
        while let (None, Some((prefix, after))) = (self.target, rest.split_once(':')) {
            if NETWORK_PREFIXES.contains(&prefix) {
                return Err(format!(
                    "{prefix} storage is not supported: use a file or volume:NAME"
                ));
            } else if FORMATS.contains(&prefix) {
                set(&mut self.format, "format", prefix)?;
            } else if !PLAIN_PREFIXES.contains(&prefix) {
                break;
            }
            self.prefixed = true;
            rest = after;
        }
        Ok(rest)
    }

    fn named(&mut self, key: String, value: &'a str) -> Result<(), String> {
        match key.as_str() {
            _ if value.contains('=') => return Err("put a comma between its options".into()),
            "format" => set(&mut self.format, &key, value)?,
            "vdev" => set(&mut self.vdev, &key, value)?,
            "access" => set(&mut self.access, &key, value)?,
            "backend" => set(&mut self.backend, &key, value)?,
            "devtype" => self.cdrom = is_cdrom(value)?,
            _ if IGNORED_KEYS.contains(&key.as_str()) => self.ignored.push(key),
            _ => {
                return Err(format!(
                    "`{key}` is unknown: use format, vdev, access, backend and target"
                ));
            }
        }
        Ok(())
    }

    fn bare(&mut self, word: &'a str) -> Result<(), String> {
        // `xl` would refuse `FILE,xvda,w` and `volume:NAME,xvda,w`, but they can mean only one thing.
        let names_device = || vdev(word.split(':').next().unwrap_or(word)).is_ok();
        match word {
            "cdrom" => self.cdrom = true,
            // Every frontend that faces Sdom0 is untrusted already.
            "untrusted" => {}
            _ if IGNORED_FLAGS.contains(&word) => self.ignored.push(word.into()),
            _ if self.target.is_none() => self.target = Some(word),
            _ if self.format.is_none() && !self.prefixed && !names_device() => {
                self.format = Some(word);
            }
            _ if self.vdev.is_none() => (self.vdev, self.prefixed) = (Some(word), true),
            _ if self.access.is_none() => self.access = Some(word),
            _ => {
                return Err(format!("{word:?} is one too many: give target, format, vdev, access"));
            }
        }
        Ok(())
    }
}

fn set<'a>(field: &mut Option<&'a str>, key: &str, value: &'a str) -> Result<(), String> {
    match field.replace(value) {
        Some(old) if !old.is_empty() && old != value => {
            Err(format!("its {key} is both {old:?} and {value:?}: keep one"))
        }
        _ => Ok(()),
    }
}

fn is_cdrom(kind: &str) -> Result<bool, String> {
    match kind {
        "cdrom" => Ok(true),
        "disk" => Ok(false),
        _ => Err(format!("{kind:?} is no kind of device: write disk or cdrom")),
    }
}

/// Reads `xvda1`, `hda1`, `sda1`, `d0p1`, or the number that xenstore has for `xvda1`.
fn vdev(given: &str) -> Result<Vdev, &'static str> {
    let given = given.trim_start_matches("/dev/").to_ascii_lowercase();
    let numbered = || -> Option<(u8, u8)> {
        if let Some(numbers) = given.strip_prefix('d') {
            let (disk, partition) = numbers.split_once('p').unwrap_or((numbers, "0"));
            return Some((disk.parse().ok()?, partition.parse().ok()?));
        }
        let minor = u8::try_from(integer(&given)?.checked_sub(202 << 8)?).ok()?;
        Some((minor >> 4, minor & 15))
    };
    let letter = |disk: u8| char::from(b'a'.saturating_add(disk));
    match (numbered(), given.strip_prefix("hd").or(given.strip_prefix("sd"))) {
        (Some((disk, 0)), _) => format!("xvd{}", letter(disk)).parse(),
        (Some((disk, partition)), _) => format!("xvd{}{partition}", letter(disk)).parse(),
        (None, Some(rest)) => format!("xvd{rest}").parse(),
        (None, None) => given.parse(),
    }
}
