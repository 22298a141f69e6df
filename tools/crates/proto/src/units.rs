//! Sizes and rates as people type and read them.

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
const RATE_PREFIXES: [&str; 5] = ["", "k", "M", "G", "T"];

/// Reads `512M`, `1.5 GiB` or `10gb` as bytes. Every unit is binary, and one is required.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let spells = |name: &&str| {
        [*name, &name[..1], &name.replace('i', "")].iter().any(|s| s.eq_ignore_ascii_case(unit))
    };
    match (number.trim().parse::<f64>(), UNITS.iter().position(spells)) {
        (Ok(number), Some(power))
            if (0.0..=1e18).contains(&(number * 1024f64.powi(power as i32))) =>
        {
            Ok((number * 1024f64.powi(power as i32)) as u64)
        }
        _ => Err(format!("{text:?} is not a size: give a number and a unit, such as 512M or 10G")),
    }
}

pub fn format_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    format!("{} {}", number.trim_end_matches(".0"), UNITS[power])
}

/// Reads `10Mbit`, `10 Mb/s`, `10M` or `1.25MB/s` as bits a second. Prefixes are decimal, and a
/// unit is required. As in `xl`, a capital B means bytes.
pub fn parse_rate(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let worth = |(power, prefix): (usize, &&str)| {
        let (head, rest) = unit.split_at_checked(prefix.len())?;
        let bits = match (rest, rest.to_ascii_lowercase().as_str()) {
            ("B" | "B/s" | "Bps", _) => 8.0,
            ("b" | "b/s" | "bps", _) | (_, "bit" | "bits" | "bit/s" | "bits/s") => 1.0,
            ("", _) if power > 0 => 1.0,
            _ => return None,
        };
        head.eq_ignore_ascii_case(prefix).then_some(bits * 1000f64.powi(power as i32))
    };
    (number.trim().parse::<f64>().ok().zip(RATE_PREFIXES.iter().enumerate().find_map(worth)))
        .map(|(number, worth)| number * worth)
        .filter(|bits| (0.0..=1e18).contains(bits))
        .map(|bits| bits.round() as u64)
        .ok_or_else(|| {
            format!("{text:?} is not a rate: give a number and a unit, such as 10Mbit or 1G")
        })
}

pub fn format_rate(bits_per_second: u64) -> String {
    let power = (bits_per_second.max(1).ilog10() as usize / 3).min(RATE_PREFIXES.len() - 1);
    let number = format!("{:.1}", bits_per_second as f64 / 1000f64.powi(power as i32));
    format!("{} {}bit/s", number.trim_end_matches(".0"), RATE_PREFIXES[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes_as_typed() {
        for text in ["1.5G", "1536m", "1.5 GiB", " 1536MB", "1610612736B"] {
            assert_eq!(parse_size(text), Ok(1536 << 20), "{text}");
        }
        for text in ["10", "G", "-1G", "1X", "1e30G", "1,5G"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert_eq!(format_size(1536 << 20), "1.5 GiB");
        assert_eq!(format_size(0), "0 B");
    }

    #[test]
    fn reads_rates_as_typed_and_as_shown() {
        let shown = format_rate(10_000_000);
        assert_eq!(shown, "10 Mbit/s");
        for text in ["10Mbit", "10Mb/s", " 10 mbps", "10M", "0.01G", "10MBIT", "1.25MB/s", &shown] {
            assert_eq!(parse_rate(text), Ok(10_000_000), "{text}");
        }
        for text in ["10", "M", "-1M", "1X", "1MiB/s", "1MBPS", "1,5G", "1é", "9999999T"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
        assert_eq!(format_rate(0), "0 bit/s");
    }
}
