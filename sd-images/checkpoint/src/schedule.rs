//! The configuration: how often, and how many.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ssc_sd_monitor::policy::{self, File};

const MAX_COUNT: u32 = 100;
const PERIODS: std::ops::RangeInclusive<f64> = 10.0..=366.0 * 86400.0;
const UNITS: [(&str, f64); 4] =
    [("seconds", 1.0), ("minutes", 60.0), ("hours", 3600.0), ("days", 86400.0)];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Schedule {
    every: Option<Duration>,
    keep: Option<u32>,
    full_every: Option<u32>,
}

impl Schedule {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut schedule = Self::default();
        policy::read(folder, |file| schedule.add(file)).map(|()| schedule)
    }

    pub fn every(&self) -> Duration {
        self.every.unwrap_or(Duration::from_secs(600))
    }

    pub fn keep(&self) -> u32 {
        self.keep.unwrap_or(6)
    }

    pub fn full_every(&self) -> u32 {
        self.full_every.unwrap_or(self.keep())
    }

    fn add(&mut self, file: &File) -> Result<()> {
        file.lines(|word, rest| {
            let line = format!("{word} {rest}").to_ascii_lowercase();
            let is_between = |c: char| c.is_whitespace() || "=:\"'".contains(c);
            let (keyword, value) = line.split_once(is_between).unwrap_or_default();
            let value = value.trim_matches(is_between);
            let was_given = match keyword {
                "every" => self.every.replace(period(value)?).is_some(),
                "keep" => self.keep.replace(count(value)?).is_some(),
                "full-every" => self.full_every.replace(count(value)?).is_some(),
                _ => bail!("{keyword:?} is unknown: a line starts with every, keep or full-every"),
            };
            ensure!(!was_given, "`{keyword}` is given twice: keep one");
            Ok(())
        })
    }
}

fn count(text: &str) -> Result<u32> {
    (text.parse().ok().filter(|count| (1..=MAX_COUNT).contains(count)))
        .with_context(|| format!("{text:?} is not a number of checkpoints from 1 to {MAX_COUNT}"))
}

fn period(text: &str) -> Result<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let short = if ["secs", "mins", "hr", "hrs"].contains(&unit) { &unit[..1] } else { unit };
    let unit = UNITS.iter().find(|(name, _)| !short.is_empty() && name.starts_with(short));
    let seconds = number.trim().parse::<f64>().ok().zip(unit).map(|(n, (_, each))| n * each);
    (seconds.filter(|seconds| PERIODS.contains(seconds)).map(Duration::from_secs_f64))
        .with_context(|| format!("{text:?} is not a time from 10s to 366d, such as 15m or 2h"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Schedule> {
        let mut schedule = Schedule::default();
        schedule.add(&File { name: "plan".into(), bytes: text.into() }).map(|()| schedule)
    }

    #[test]
    fn it_is_read_as_typed() {
        let clean = read("every 90m\nkeep 3\nfull-every 12\n").unwrap();
        assert_eq!((clean.every().as_secs(), clean.keep(), clean.full_every()), (5400, 3, 12));
        for text in [
            "Every 1.5 Hours\r\n\r\n  KEEP\t3 # a day\r\nfull_every 12",
            "every=5400s\nkeep = 3\nfull-every: 12",
            "every = \"90 mins\"\nkeep '3'\nFull-Every=12",
        ] {
            assert_eq!(read(text).unwrap(), clean, "{text}");
        }
        assert_eq!(read("keep 4").unwrap().full_every(), 4);
    }

    #[test]
    fn a_slip_is_named_by_its_line() {
        for (text, why) in [
            ("every 10", "plan:1: \"10\" is not a time"),
            ("every 50ms", "not a time"),
            ("every 1 month", "not a time"),
            ("every 9s", "not a time"),
            ("\nkeep 0", "plan:2: \"0\" is not a number"),
            ("keep", "not a number"),
            ("keep 1\nkeep 2", "plan:2: `keep` is given twice"),
            ("retain 3", "\"retain\" is unknown"),
        ] {
            let said = read(text).unwrap_err().to_string();
            assert!(said.contains(why), "{text}: {said}");
        }
    }
}
