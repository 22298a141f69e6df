//! Sizes as people type and read them.

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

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
}
