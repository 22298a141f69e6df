//! The tenant's list: which program may have which flows.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use ssc_sd_monitor::policy::{self, ANY};

use crate::flow::{Direction, Flow};

/// An empty list takes any.
#[derive(Default)]
struct Rule {
    program: String,
    directions: Vec<Direction>,
    protocols: Vec<&'static str>,
    ports: Vec<RangeInclusive<u16>>,
    peers: Vec<IpNet>,
}

#[derive(Default)]
pub struct Rules {
    pub allows_ping: bool,
    rules: Vec<Rule>,
}

impl Rules {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut new = Self::default();
        policy::read(folder, |file| file.lines(|keyword, rest| new.add(keyword, rest)))?;
        Ok(new)
    }

    fn add(&mut self, keyword: &str, rest: &str) -> Result<()> {
        ensure!(keyword == "allow", "write a line such as `allow /usr/bin/curl out tcp 443`");
        if rest.eq_ignore_ascii_case("ping") {
            self.allows_ping = true;
        } else {
            self.rules.push(Rule::parse(rest)?);
        }
        Ok(())
    }

    pub fn allow(&self, program: &str, flow: &Flow) -> bool {
        self.rules.iter().any(|rule| [program, ANY].contains(&&*rule.program) && rule.covers(flow))
    }

    pub fn allow_some_program(&self, flow: &Flow) -> bool {
        self.rules.iter().any(|rule| rule.covers(flow))
    }
}

impl Rule {
    fn parse(text: &str) -> Result<Self> {
        let (program, rest) = match text.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                text[1..].split_once(quote).context("close the quotes")?
            }
            _ => text.split_once(char::is_whitespace).unwrap_or((text, "")),
        };
        let mut rule = Self { program: policy::program(program)?, ..Self::default() };
        for word in policy::words(&rest.to_ascii_lowercase()) {
            match word {
                "in" => rule.directions.push(Direction::In),
                "out" => rule.directions.push(Direction::Out),
                "tcp" => rule.protocols.push("tcp"),
                "udp" => rule.protocols.push("udp"),
                "to" => rule.directions.push(Direction::Out),
                "from" => rule.directions.push(Direction::In),
                "port" => {}
                _ => match (ports(word), network(word)) {
                    (Some(ports), _) => rule.ports.push(ports),
                    (_, Some(network)) => rule.peers.push(network),
                    _ => bail!("{word:?} is not in, out, tcp, udp, a port, or an address"),
                },
            }
        }
        let last = policy::words(rest).last().unwrap_or_default().to_ascii_lowercase();
        ensure!(!["to", "from", "port"].contains(&&*last), "something must follow {last:?}");
        Ok(rule)
    }

    fn covers(&self, flow: &Flow) -> bool {
        fn any<T>(list: &[T], test: impl Fn(&T) -> bool) -> bool {
            list.is_empty() || list.iter().any(test)
        }
        any(&self.directions, |direction| *direction == flow.direction)
            && any(&self.protocols, |protocol| *protocol == flow.protocol)
            && any(&self.ports, |ports| ports.contains(&flow.port()))
            && any(&self.peers, |peers| peers.contains(&flow.remote.ip()))
    }
}

fn ports(word: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|ports| !ports.is_empty())
}

fn network(word: &str) -> Option<IpNet> {
    word.parse().ok().or_else(|| word.parse::<IpAddr>().ok().map(IpNet::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Rules> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("p"), text)?;
        Rules::read(folder.path())
    }

    fn flow(direction: Direction, protocol: &'static str, remote: &str) -> Flow {
        let (local, remote) = ("10.0.0.2:80".parse().unwrap(), remote.parse().unwrap());
        Flow { direction, protocol, local, remote, is_old: false }
    }

    #[test]
    fn each_word_narrows_a_rule() {
        let text = "ALLOW '/opt/my curl'\tOut TCP 443, 8000-8080 to 192.0.2.0/24 # web\r\n\
                    allow /bin/httpd in port 80\nallow * udp 53 to 2001:db8::1";
        let rules = read(text).unwrap();
        let out = |program, protocol, to| rules.allow(program, &flow(Direction::Out, protocol, to));
        assert!(out("/opt/my curl", "tcp", "192.0.2.1:443"));
        assert!(out("/opt/my curl", "tcp", "192.0.2.1:8080"));
        assert!(!out("/opt/my", "tcp", "192.0.2.1:443"));
        assert!(!out("/opt/my curl", "udp", "192.0.2.1:443"));
        assert!(!out("/opt/my curl", "tcp", "192.0.2.1:80"));
        assert!(!out("/opt/my curl", "tcp", "192.0.3.1:443"));
        assert!(out("/any", "udp", "[2001:db8::1]:53") && !out("/any", "udp", "192.0.2.1:53"));
        assert!(!out("/bin/httpd", "tcp", "192.0.2.1:80") && !rules.allows_ping);
        assert!(rules.allow("/bin/httpd", &flow(Direction::In, "tcp", "192.0.2.1:5555")));
    }

    #[test]
    fn every_mistake_is_named_by_its_line() {
        let text =
            "deny /a\nallow curl\nallow /a 70000\nallow /a 9-1\nallow \"/a\nallow /a to\nallow";
        let errors = read(text).err().unwrap().to_string();
        assert_eq!(errors.lines().count(), 7, "{errors}");
        assert!(errors.lines().zip(1..).all(|(line, n)| line.starts_with(&format!("p:{n}: "))));
    }
}
