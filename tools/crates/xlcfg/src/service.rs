//! Service domains: `role`, and the `image` that runs under the release's kernel and agent.

use ssc_proto::Name;
use ssc_proto::domb::Role;

use crate::settings::Settings;
use crate::syntax::Located;
use crate::{Error, LocalFile, Place, Stock};

#[derive(Clone, Debug)]
pub enum Service {
    Stock(Name),
    Own(LocalFile),
}

impl Service {
    pub fn stock(&self) -> Option<&'static Stock> {
        match self {
            Self::Stock(name) => Stock::named(name),
            Self::Own(_) => None,
        }
    }
}

/// The NAME of `sd:NAME`.
pub fn stock_name(text: &str) -> Option<&str> {
    let (prefix, name) = text.trim().split_once(':')?;
    prefix.eq_ignore_ascii_case("sd").then_some(name.trim())
}

pub fn parse_stock(place: &Place, name: &str) -> Result<Name, Error> {
    name.to_ascii_lowercase().parse().map_err(|_| {
        place.error(format!("{name:?} cannot be a stock image: write one such as sd:memscan"))
    })
}

/// Takes the keys that an image leaves no room for, too.
pub fn read(settings: &mut Settings) -> Result<Option<Service>, Error> {
    let image = match settings.text("image")?.filter(|image| !image.value.is_empty()) {
        Some(image) => Some(image),
        None => settings.text_if("kernel", |kernel| stock_name(kernel).is_some())?,
    };
    let Some(Located { value, place }) = image else { return Ok(None) };
    for key in ["kernel", "ramdisk", "bootloader"] {
        if let Some(other) = settings.text(key)?.filter(|other| !other.value.is_empty()) {
            return Err(other.place.error(format!(
                "the image {value} boots the release's kernel: remove `{key}`, or else the image"
            )));
        }
    }
    for key in ["disk", "vif"] {
        if let Some(device) = settings.list(key, usize::MAX)?.first() {
            return Err(device.place.error(format!(
                "the image {value} has no disks or network of its own: remove `{key}`, or give the SD \
                 its own `kernel` instead"
            )));
        }
    }
    for key in ["cmdline", "root", "extra"] {
        if let Some(text) = settings.text(key)? {
            settings.dismiss(&text.place, format!("`{key}`"), "the release sets an image's own");
        }
    }
    Ok(Some(match stock_name(&value) {
        Some(name) => Service::Stock(parse_stock(&place, name)?),
        None => Service::Own(LocalFile { path: settings.path(&value), place }),
    }))
}

pub fn config(settings: &mut Settings) -> Result<Option<LocalFile>, Error> {
    let given = settings.text("config")?.filter(|given| !given.value.is_empty());
    Ok(given.map(|Located { value, place }| LocalFile { path: settings.path(&value), place }))
}

pub fn role(settings: &mut Settings, has_image: bool) -> Result<Role, Error> {
    let Some(Located { value, place }) = settings.text("role")? else {
        return Ok(if has_image { Role::Sd } else { Role::UdomU });
    };
    match value.trim().to_ascii_lowercase().as_str() {
        "sd" => Ok(Role::Sd),
        "udomu" if has_image => Err(place.error("only an SD runs an image: remove `role`")),
        "udomu" => Ok(Role::UdomU),
        _ => Err(place.error(format!(
            "{value:?} is not a role: write \"sd\" for a service domain, or remove `role`"
        ))),
    }
}
