//! A device's `backend`: the SDs between the VM and Sdom0, nearest first, joined by `+`.

use ssc_proto::Name;

pub fn is_sdom0(name: &str) -> bool {
    ["0", "Domain-0", "Sdom0"].iter().any(|known| known.eq_ignore_ascii_case(name.trim()))
}

pub fn chain(text: &str) -> Result<Vec<Name>, String> {
    let mut words: Vec<_> = text.split('+').map(str::trim).collect();
    if words.last().is_some_and(|last| is_sdom0(last)) {
        words.pop();
    }
    let name = |word: &str| match word.parse() {
        Ok(name) if !is_sdom0(word) => Ok(name),
        _ => Err(format!(
            "{word:?} cannot be a backend here: name your SDs, as in backend=ids+fw, nearest first"
        )),
    };
    words.into_iter().map(name).collect()
}
