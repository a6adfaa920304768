//! Guessing what a mistyped word was meant to be.

/// How much of a word is compared with the known ones.
const MAX_LEN: usize = 60;
/// More slips than this make another word.
const MAX_SLIPS: usize = 2;

/// The one of `known` that `typed` is most likely a typo for, or the start of.
pub(crate) fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = shortened(typed);
    let is_near = |name: &&str| {
        distance(&typed, name) <= typed.len().div_ceil(3)
            || typed.len() > 2 && name.starts_with(&typed)
    };
    known.filter(is_near).min_by_key(|name| distance(&typed, name))
}

/// The same, but only if there is little doubt. For a place where unknown words are in order.
pub(crate) fn misspelled<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = shortened(typed).replace('_', "-");
    let slips = |name: &&str| distance(&typed, &name.replace('_', "-"));
    known.min_by_key(slips).filter(|name| slips(name) <= MAX_SLIPS.min(typed.len() / 4))
}

fn shortened(typed: &str) -> String {
    typed.chars().take(MAX_LEN).collect::<String>().to_lowercase()
}

fn distance(typed: &str, name: &str) -> usize {
    strsim::osa_distance(typed, &name.to_lowercase())
}
