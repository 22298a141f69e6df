//! What a misspelt word was meant to be.

use crate::report::{Report, shown};
use crate::syntax::Word;

/// Comparing two words costs the product of their lengths.
const MAX_WORD: usize = 80;

/// The first of the choices closest to `word`, whatever their case, if any is close. Failing that,
/// the first that `word` abbreviates.
pub fn nearest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_WORD {
        return None;
    }
    let word = word.to_lowercase();
    let length = word.chars().count();
    let tolerance = if length < 2 { 0 } else { (length / 3).max(1) };
    let distance = |choice: &str| {
        let choice = choice.to_lowercase();
        (choice.chars().count().abs_diff(length) <= tolerance)
            .then(|| strsim::osa_distance(&word, &choice))
            .filter(|distance| *distance <= tolerance)
            .or((length >= 3 && choice.starts_with(&word)).then_some(usize::MAX))
    };
    (choices.into_iter().filter(|choice| choice.len() <= MAX_WORD))
        .filter_map(|choice| Some((distance(choice)?, choice)))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, choice)| choice)
}

/// The words that may stand in some place, in any letter case and with `-` for `_`.
pub struct Vocabulary<T: 'static> {
    pub noun: &'static str,
    pub words: &'static [(&'static str, T)],
}

impl<T: Copy> Vocabulary<T> {
    pub fn exact(&self, word: &str) -> Option<T> {
        let is_word = |known: &str| {
            known.len() == word.len() && known.eq_ignore_ascii_case(&word.replace('-', "_"))
        };
        self.words.iter().find(|(known, _)| is_word(known)).map(|(_, meaning)| *meaning)
    }

    pub fn guess(&self, word: &str) -> Option<T> {
        self.exact(nearest(word, self.spellings())?)
    }

    /// As `exact`, but a word that is not known is reported.
    pub fn read(&self, word: Word, report: &mut Report) -> Option<T> {
        let meaning = self.exact(word.value);
        if meaning.is_none() {
            let help = match nearest(word.value, self.spellings()) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("use one of {}", self.spellings().collect::<Vec<_>>().join(", ")),
            };
            report.add(word.span, format!("unknown {} `{}`", self.noun, shown(word.value)), help);
        }
        meaning
    }

    fn spellings(&self) -> impl Iterator<Item = &'static str> {
        self.words.iter().map(|(known, _)| *known)
    }
}
