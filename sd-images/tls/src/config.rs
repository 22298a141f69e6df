//! `tls.conf`, and the keys and certificates that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use openssl::ssl::{
    SslContext, SslContextBuilder, SslFiletype, SslMethod, SslVerifyMode, SslVersion,
};

const FILE: &str = "tls.conf";

/// Which side a connection comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    World,
    Guest,
}

pub struct Rule {
    pub onward_port: u16,
    pub context: SslContext,
    /// What the server's certificate must name, if not its address.
    pub name: Option<String>,
}

#[derive(Default)]
pub struct Config {
    /// By the port that the connection is made to.
    pub rules: BTreeMap<(Side, u16), Rule>,
    /// The guest's own ports that stay plain, each with its protocol.
    pub passed: BTreeSet<(&'static str, u16)>,
    pub dns: bool,
    pub ping: bool,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let text = fs::read_to_string(folder.join(FILE)).with_context(|| {
            format!("the configuration must be a folder with {FILE} and its certificates")
        })?;
        let mut config = Self::default();
        let errors = text.lines().zip(1..).filter_map(|(line, number)| {
            let words: Vec<_> = line.split('#').next().unwrap_or("").split_whitespace().collect();
            config.add(folder, &words).err().map(|error| format!("{FILE}:{number}: {error:#}"))
        });
        let errors: Vec<_> = errors.take(ssc_sd::MAX_ERRORS).collect();
        ensure!(errors.is_empty(), "{}", errors.join("\n"));
        ensure!(!config.rules.is_empty(), "{FILE} has no `accept` or `connect` line");
        for ((side, port), rule) in &config.rules {
            let clash = [*port, rule.onward_port]
                .into_iter()
                .find(|port| config.passed.contains(&("tcp", *port)));
            if let Some(port) = clash.filter(|_| *side == Side::World) {
                bail!("{FILE}: port {port} is both passed and protected: keep one line");
            }
        }
        Ok(config)
    }

    fn add(&mut self, folder: &Path, words: &[&str]) -> Result<()> {
        let lower: Vec<_> = words.iter().map(|word| word.to_ascii_lowercase()).collect();
        match lower.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] => {}
            ["pass", "dns"] => self.dns = true,
            ["pass", "ping"] => self.ping = true,
            ["pass", "tcp", number] => self.passed.extend([("tcp", port(number)?)]),
            ["pass", "udp", number] => self.passed.extend([("udp", port(number)?)]),
            [verb @ ("accept" | "connect"), from, to, ..] => {
                let side = if verb == "accept" { Side::World } else { Side::Guest };
                let rule = rule(folder, side, port(to)?, &words[3..])?;
                ensure!(
                    self.rules.insert((side, port(from)?), rule).is_none(),
                    "port {from} has an earlier `{verb}`"
                );
            }
            _ => bail!(
                "write `accept TLS-PORT GUEST-PORT cert=FILE`, `connect PLAIN-PORT TLS-PORT ca=FILE`, or `pass` \
                 and then `tcp PORT`, `udp PORT`, `dns` or `ping`"
            ),
        }
        Ok(())
    }
}

fn port(word: &str) -> Result<u16> {
    word.parse()
        .ok()
        .filter(|port| *port != 0)
        .with_context(|| format!("{word:?} is not a port from 1 to 65535"))
}

fn rule(folder: &Path, side: Side, onward_port: u16, options: &[&str]) -> Result<Rule> {
    let mut given = BTreeMap::new();
    for option in options {
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        let key = key.to_ascii_lowercase();
        let known =
            ["cert", "key", "ca"].contains(&key.as_str()) || (key == "name" && side == Side::Guest);
        ensure!(
            known && !value.is_empty(),
            "{option:?} is none of cert=FILE, key=FILE, ca=FILE and, to connect, name=HOST"
        );
        given.insert(key, value.trim_matches(['"', '\'']));
    }
    let mut builder = SslContextBuilder::new(SslMethod::tls())?;
    builder.set_cipher_list("ECDHE+AESGCM:ECDHE+CHACHA20")?;
    builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    let unusable =
        |file: &str, what: &str| anyhow!("{file} is not in the folder, or is not {what}");
    match given.get("cert") {
        Some(cert) => {
            let key = given.get("key").unwrap_or(cert);
            builder
                .set_certificate_chain_file(folder.join(cert))
                .map_err(|_| unusable(cert, "a PEM certificate"))?;
            (builder
                .set_private_key_file(folder.join(key), SslFiletype::PEM)
                .and_then(|()| builder.check_private_key()))
            .map_err(|_| unusable(key, "that certificate's unencrypted PEM key"))?;
        }
        None => ensure!(side == Side::Guest, "`accept` needs cert=FILE"),
    }
    match given.get("ca") {
        Some(ca) => {
            builder.set_ca_file(folder.join(ca)).map_err(|_| unusable(ca, "a PEM certificate"))?;
            builder.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
            builder.set_session_id_context(b"sd:tls")?;
        }
        None => ensure!(
            side == Side::World,
            "`connect` needs ca=FILE, or Sdom0 could pose as the server"
        ),
    }
    Ok(Rule {
        onward_port,
        context: builder.build(),
        name: given.get("name").map(|name| name.to_string()),
    })
}
