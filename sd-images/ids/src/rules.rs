//! Snort 2.9's text, made into one rule a line with no variables.
//!
//! Suricata knows neither `ipvar` nor `include`, and silently skips a rule that is indented.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const ACTIONS: [&str; 4] = ["alert", "drop", "pass", "reject"];
const MAX_RULE: usize = 8000;
/// As in Snort's own configuration, until the tenant sets them.
const DEFAULTS: [(&str, &str); 14] = [
    ("HOME_NET", "any"),
    ("EXTERNAL_NET", "any"),
    ("DNS_SERVERS", "$HOME_NET"),
    ("SMTP_SERVERS", "$HOME_NET"),
    ("HTTP_SERVERS", "$HOME_NET"),
    ("SQL_SERVERS", "$HOME_NET"),
    ("TELNET_SERVERS", "$HOME_NET"),
    ("SSH_SERVERS", "$HOME_NET"),
    ("HTTP_PORTS", "[80,8000,8080]"),
    ("FILE_DATA_PORTS", "[$HTTP_PORTS,110,143]"),
    ("SHELLCODE_PORTS", "!80"),
    ("SSH_PORTS", "22"),
    ("FTP_PORTS", "21"),
    ("RULE_PATH", "."),
];

pub struct Rule {
    /// `FILE:LINE`.
    pub place: String,
    pub text: String,
}

#[derive(Default)]
struct Reader {
    folder: PathBuf,
    variables: BTreeMap<String, String>,
    read: BTreeSet<PathBuf>,
    rules: Vec<Rule>,
    errors: Vec<String>,
}

/// Reads a lone file, or else `snort.conf`, or else every `.conf` and then every `.rules`. Returns the
/// rules, and what is wrong with any other line.
pub fn read(folder: &Path) -> (Vec<Rule>, Vec<String>) {
    let variables = DEFAULTS.map(|(name, value)| (name.into(), value.into())).into();
    let mut reader = Reader { folder: folder.into(), variables, ..Reader::default() };
    let mut names: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| PathBuf::from(entry.file_name()))
        .collect();
    let is = |name: &Path, kind: &str| {
        name.extension().is_some_and(|own| own.eq_ignore_ascii_case(kind))
    };
    names.sort_by_key(|name| (!is(name, "conf"), name.clone()));
    match folder.join("snort.conf").exists() {
        true => names = vec!["snort.conf".into()],
        false if names.len() > 1 => names.retain(|name| is(name, "conf") || is(name, "rules")),
        false => {}
    }
    for name in names {
        let outcome = reader.file(&name);
        reader.errors.extend(outcome.err());
    }
    if reader.rules.is_empty() && reader.errors.is_empty() {
        reader.errors.push("there is no rule in the configuration".into());
    }
    (reader.rules, reader.errors)
}

impl Reader {
    fn file(&mut self, name: &Path) -> Result<(), String> {
        let absent = || format!("{} is not a file in the configuration", name.display());
        let stays =
            |path: &PathBuf| self.folder.canonicalize().is_ok_and(|it| path.starts_with(it));
        let path = self.folder.join(name).canonicalize().ok().filter(stays).ok_or_else(absent)?;
        let bytes = fs::read(&path).map_err(|_| absent())?;
        if !self.read.insert(path) {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.lines().map(str::trim).zip(1..);
        while let Some((line, number)) =
            lines.next().filter(|_| self.errors.len() < ssc_sd::MAX_ERRORS)
        {
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            let mut whole = line.to_string();
            while whole.ends_with('\\') {
                whole.pop();
                whole += lines.next().map_or("", |(more, _)| more);
            }
            let place = format!("{}:{number}", name.strip_prefix(".").unwrap_or(name).display());
            if let Err(why) = self.statement(&place, &whole) {
                self.errors.push(format!("{place}: {why}"));
            }
        }
        Ok(())
    }

    fn statement(&mut self, place: &str, line: &str) -> Result<(), String> {
        let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let uncommented = rest.split('#').next().unwrap_or("").trim();
        match first.to_ascii_lowercase().as_str() {
            "var" | "ipvar" | "portvar" => {
                let (name, value) = uncommented
                    .split_once(char::is_whitespace)
                    .ok_or("write a name and a value")?;
                let value = self.expand(&value.split_whitespace().collect::<String>(), 0)?;
                self.variables.insert(name.into(), value);
            }
            // Suricata has its own of these.
            "include" if ["classification.config", "reference.config"].contains(&uncommented) => {}
            "include" => self.file(Path::new(&self.expand(uncommented, 0)?))?,
            action if ACTIONS.contains(&action) || action == "sdrop" => {
                let (header, options) =
                    rest.split_once('(').ok_or("a rule needs options, in brackets")?;
                let (action, silence) =
                    if action == "sdrop" { ("drop", "noalert; ") } else { (action, "") };
                let header =
                    self.expand(&header.split_whitespace().collect::<Vec<_>>().join(" "), 0)?;
                let text = format!("{action} {header} ({silence}{options}");
                if text.len() > MAX_RULE {
                    return Err(format!(
                        "the rule is over {MAX_RULE} bytes, with its variables' values"
                    ));
                }
                self.rules.push(Rule { place: place.into(), text });
            }
            _ => {
                return Err(format!(
                    "`{first}` is not supported: write alert, drop, sdrop, pass or reject rules, and var, ipvar, portvar or include"
                ));
            }
        }
        Ok(())
    }

    fn expand(&self, text: &str, depth: u32) -> Result<String, String> {
        let mut pieces = text.split('$');
        let mut whole = pieces.next().unwrap_or("").to_string();
        for piece in pieces {
            let end =
                piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
            let (name, after) = piece.split_at(end);
            let value = self.variables.get(name).filter(|_| depth < 8);
            let value = value
                .ok_or_else(|| format!("${name} is not set: add an ipvar or portvar line above"))?;
            whole += &(self.expand(value, depth + 1)? + after);
            if whole.len() > MAX_RULE {
                return Err(format!("${name} makes this line over {MAX_RULE} bytes"));
            }
        }
        Ok(whole.replace("!!", ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_files(files: &[(&str, &str)]) -> (Vec<String>, Vec<String>) {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        let (rules, errors) = read(folder.path());
        (rules.iter().map(|rule| format!("{} {}", rule.place, rule.text)).collect(), errors)
    }

    #[test]
    fn variables_includes_and_continued_lines_are_resolved() {
        let main = "ipvar HOME_NET [10.0.0.0/8, 192.0.2.0/24] # ours\nportvar WEB 81\ninclude $RULE_PATH/a.rules\n";
        let rules = "# One\n  sdrop tcp !$HOME_NET any -> $HTTP_SERVERS $WEB (pcre:\"/a$/\"; \\\n  sid:1;)\n";
        let net = "[10.0.0.0/8,192.0.2.0/24]";
        let expected =
            format!("a.rules:2 drop tcp !{net} any -> {net} 81 (noalert; pcre:\"/a$/\"; sid:1;)");
        assert_eq!(
            read_files(&[("snort.conf", main), ("a.rules", rules), ("b.rules", "x")]),
            (vec![expected], vec![])
        );
    }

    #[test]
    fn neither_an_include_nor_a_wrong_file_is_read_without_end() {
        let (_, errors) = read_files(&[("r", "include /dev/zero\n")]);
        assert_eq!(errors, ["r:1: /dev/zero is not a file in the configuration"]);
        assert_eq!(read_files(&[("r", &"x\n".repeat(999))]).1.len(), ssc_sd::MAX_ERRORS);
    }

    #[test]
    fn no_line_is_skipped_in_silence() {
        let text = "alrt tcp any any -> any any (sid:1;)\nalert tcp $NOPE any -> any any (sid:2;)\n\npreprocessor x\ninclude y\n";
        let places: Vec<_> =
            read_files(&[("r", text)]).1.iter().map(|error| error[..3].to_string()).collect();
        assert_eq!(places, ["r:1", "r:2", "r:4", "r:5"]);
        assert_eq!(read_files(&[("r", "# none\n")]).1, ["there is no rule in the configuration"]);
    }
}
