//! Which chains of SDs make sense for a device. An SD of the tenant's own may stand anywhere.

use ssc_proto::spec::MAX_CHAIN;
use ssc_proto::{Name, checkpoint};
use ssc_volume::Kind;
use ssc_xlcfg::{Serves, Stock};

pub const SWITCH: &str = "switch";
pub const INTEGRITY: &str = "integrity";

/// Gives the stock image that the SD of this name runs.
pub trait Images: Fn(&Name) -> Option<&'static Stock> {}
impl<F: Fn(&Name) -> Option<&'static Stock>> Images for F {}

pub fn runs(images: &impl Images, sd: &Name, stock: &str) -> bool {
    images(sd).is_some_and(|image| image.name == stock)
}

/// The SD in which a private network ends, unless the tenant names another.
pub fn default_switch() -> Name {
    SWITCH.parse().expect("it is a name")
}

/// Adds the switch, if a private network's chain lacks one.
pub fn end_in_switch(through: &mut Vec<Name>, images: &impl Images) {
    if !through.last().is_some_and(|last| last.as_str() == SWITCH || runs(images, last, SWITCH)) {
        through.push(default_switch());
    }
}

/// The encryption that a disk has on its way, nearest to the guest first.
pub fn kinds(through: &[Name], images: &impl Images) -> Vec<Kind> {
    through.iter().filter_map(|sd| Kind::named(images(sd)?.name)).collect()
}

/// The error says what is wrong, and what to do.
pub fn check(
    through: &[Name],
    serves: Serves,
    private: bool,
    images: &impl Images,
) -> Result<(), [String; 2]> {
    if through.len() > MAX_CHAIN {
        return Err([
            format!("it passes through over {MAX_CHAIN} SDs"),
            "shorten the chain".into(),
        ]);
    }
    for (index, sd) in through.iter().enumerate() {
        let Some(Stock { name, serves: offered, .. }) = images(sd) else { continue };
        let (nearer, is_last) = (kinds(&through[..index], images), index + 1 == through.len());
        let (why, help) = match (*name, serves) {
            (_, Serves::Disks) if *offered != serves => {
                ("serves no disks", "use sd:crypt, sd:vault, sd:integrity or sd:checkpoint")
            }
            _ if *offered != serves => {
                ("serves no vifs", "use sd:firewall, sd:ids, sd:tls or sd:switch")
            }
            (SWITCH, _) if !(private && is_last) => (
                "can only end a private network",
                "add network=NAME to the vif, and put the switch last",
            ),
            (INTEGRITY | checkpoint::IMAGE, _) if !nearer.is_empty() => {
                ("would see only ciphertext", "put it nearer to the VM than any encryption")
            }
            _ if Kind::named(name).is_some_and(|kind| nearer.contains(&kind)) => {
                ("is the second of its kind on the way", "keep one")
            }
            _ => continue,
        };
        return Err([format!("{sd} runs sd:{name}, which {why}"), help.into()]);
    }
    Ok(())
}
