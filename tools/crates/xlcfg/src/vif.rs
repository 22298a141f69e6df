//! One item of `vif`: `key=value` options with commas between them.

use std::net::Ipv4Addr;

use ssc_proto::spec::MAX_VIFS;
use ssc_proto::{Mac, Name};

use crate::settings::Settings;
use crate::syntax::Located;
use crate::{Error, backend};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vif {
    pub mac: Option<Mac>,
    pub ip: Option<Ipv4Addr>,
    pub through: Vec<Name>,
    pub network: Option<Name>,
}

pub fn read_all(settings: &mut Settings) -> Result<Vec<Vif>, Error> {
    let mut vifs = Vec::<Vif>::new();
    for item in settings.list("vif", MAX_VIFS)? {
        let vif = read(settings, &item)?;
        if let Some(mac) = vif.mac.filter(|_| vifs.iter().any(|other| other.mac == vif.mac)) {
            let text = format!("two interfaces have the MAC address {mac}: change or remove one");
            return Err(item.place.error(text));
        }
        vifs.push(vif);
    }
    Ok(vifs)
}

fn read(settings: &mut Settings, item: &Located<String>) -> Result<Vif, Error> {
    let place = &item.place;
    let bad = |why: &str| place.error(format!("vif {:?}: {why}", item.value));
    let mut vif = Vif::default();
    for option in item.value.split(',').map(str::trim).filter(|option| !option.is_empty()) {
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
        let mut dismiss = |what: &str, why| {
            settings.dismiss(place, format!("the vif option `{what}`"), why);
        };
        match (key.as_str(), value) {
            // A lost comma must not hide `backend=` inside an option that is ignored.
            _ if value.contains('=') || key.contains(char::is_whitespace) => {
                return Err(bad("write each option as key=value, with commas between them"));
            }
            ("backend", _) if !vif.through.is_empty() => {
                return Err(bad("it has two backends: chain them, as in backend=ids+fw"));
            }
            ("backend", _) => vif.through = backend::chain(value).map_err(|why| bad(&why))?,
            ("network", _) => vif.network = Some(value.parse().map_err(bad)?),
            ("mac", _) => vif.mac = Some(value.parse().map_err(bad)?),
            ("ip", _) => {
                // Xen's scripts take several addresses, each with an optional prefix length.
                vif.ip = None;
                for word in value.split_whitespace() {
                    match word.split('/').next().unwrap_or(word).parse() {
                        Ok(std::net::IpAddr::V4(ip)) if vif.ip.is_none() => vif.ip = Some(ip),
                        Ok(_) => {
                            dismiss(&format!("ip={word}"), "an interface has one IPv4 address")
                        }
                        Err(_) => return Err(bad("write its address like ip=192.0.2.10")),
                    }
                }
            }
            ("type", "vif") | ("untrusted", "") => {}
            ("bridge" | "script" | "gatewaydev" | "netdev" | "vifname" | "vlan" | "rate", _) => {
                dismiss(&key, "the operator connects each interface to your own network");
            }
            ("type" | "model", _) => dismiss(&key, "a PVH guest has no emulated network card"),
            _ => dismiss(&key, "an interface takes `mac`, `ip`, `backend` and `network`"),
        }
    }
    if vif.network.is_some() && vif.ip.take().is_some() {
        let why = "a private network has no DHCP server, so set the address in the guest";
        settings.dismiss(place, "the vif option `ip` beside `network`".into(), why);
    }
    Ok(vif)
}
