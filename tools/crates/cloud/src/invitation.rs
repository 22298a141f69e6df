//! The file with which a host joins a cloud.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ssc_attest::file::Version;
use ssc_crypto::{PublicKey, SecretKey};
use ssc_proto::{Cause, Fault, Name};

use crate::{PORT, Pool};

/// It holds a secret, and so has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    pub version: Version,
    pub host: Name,
    /// The host's own, in PEM form.
    pub key: String,
    /// The key that all the controllers share.
    pub cloud: PublicKey,
    pub controllers: Vec<Address>,
    #[serde(default)]
    pub pool: Option<Pool>,
}

impl Invitation {
    pub const MAX_BYTES: usize = 16 << 10;

    pub fn parse(file: &[u8]) -> Result<Self, Fault> {
        let json = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        let invitation: Self = serde_json::from_slice(json).map_err(malformed)?;
        if invitation.controllers.is_empty() {
            return Err(malformed("it names no controller"));
        }
        invitation.secret().map(|_| invitation)
    }

    pub(crate) fn secret(&self) -> Result<SecretKey, Fault> {
        SecretKey::from_pem(self.key.as_bytes()).map_err(malformed)
    }
}

fn malformed(why: impl fmt::Display) -> Fault {
    let detail = format!("this is not what `ssc-controller host add` writes ({why})");
    Fault::new(Cause::BadRequest, detail)
}

/// A controller's name or IP address, with its port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(String);

impl Address {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let is_name = |name: &str| {
            (1..254).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let whole = match (text.trim_matches(['[', ']']).parse::<IpAddr>(), text.rsplit_once(':')) {
            (Ok(ip), _) => SocketAddr::new(ip, PORT).to_string(),
            _ if is_name(text) => format!("{text}:{PORT}"),
            (_, Some((name, port)))
                if port.parse::<u16>().is_ok_and(|port| port != 0)
                    && (is_name(name) || text.parse::<SocketAddr>().is_ok()) =>
            {
                text.into()
            }
            _ => return Err("give a name or an IP address, with or without :PORT"),
        };
        Ok(Self(whole))
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_usual_port() {
        let parse = |text: &str| text.parse().map(|address: Address| address.0);
        assert_eq!(parse("c1.example").unwrap(), "c1.example:7444");
        assert_eq!(parse(" 192.0.2.1:9").unwrap(), "192.0.2.1:9");
        assert_eq!(parse("::1").unwrap(), "[::1]:7444");
        assert_eq!(parse("[::1]:9").unwrap(), "[::1]:9");
        for bad in ["", ":9", "a:", "a:0", "a:65536", "https://a", "a b", "a\x1b[2J"] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn an_invitation_survives_an_editor_and_a_damaged_one_is_refused() {
        let key = String::from_utf8(SecretKey::generate().to_pem()).unwrap();
        let text = format!(
            "{{\"version\": 1, \"host\": \"h1\", \"key\": {key:?},\n\
             \"cloud\": \"{}\", \"controllers\": [\"c1:7444\"]}}\n",
            "ab".repeat(32)
        );
        let parse = |text: &str| Invitation::parse(text.as_bytes());
        assert!(parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap().key == key);
        for (old, new, complaint) in [
            ("\"version\": 1", "\"version\": 2", "version 2"),
            ("BEGIN", "BEGUN", "Ed25519"),
            ("\"c1:7444\"", "", "no controller"),
        ] {
            assert!(parse(&text.replace(old, new)).err().unwrap().detail.contains(complaint));
        }
    }
}
