//! The case tables of `kernels/strings.cu`. They come from the libraries that the CPU uses, so both have one Unicode version.

use std::sync::LazyLock;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

/// A character, and the up to three that it becomes.
pub(super) type CaseTable = LazyLock<Vec<[u32; 4]>>;

pub(super) static UPPER: CaseTable = LazyLock::new(|| table(char::to_uppercase));
pub(super) static LOWER: CaseTable = LazyLock::new(|| table(char::to_lowercase));
/// Each character becomes the first of those that ILIKE takes to be the same.
pub(super) static FOLDED: CaseTable = LazyLock::new(|| {
    table(|character| {
        let has_case = character.to_uppercase().ne([character]) || character.to_lowercase().ne([character]);
        let first = has_case.then(|| {
            let mut same = ClassUnicode::new([ClassUnicodeRange::new(character, character)]);
            same.case_fold_simple();
            same.ranges()[0].start()
        });
        std::iter::once(first.unwrap_or(character))
    })
});

/// A kernel needs no table for ASCII, and no letter beyond the first two planes has a case.
fn table<Changed: Iterator<Item = char>>(change: impl Fn(char) -> Changed) -> Vec<[u32; 4]> {
    let entry = |character: char| {
        let mut entry = [character.into(), 0, 0, 0];
        entry[1..].iter_mut().zip(change(character)).for_each(|(to, changed)| *to = changed.into());
        (entry[1] != entry[0] || entry[2] != 0).then_some(entry)
    };
    ('\u{80}'..'\u{20000}').filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_have_unicodes_special_cases() {
        let changed = |table: &CaseTable, from: char| {
            let entry = table.iter().find(|entry| entry[0] == u32::from(from))?;
            entry[1..].iter().filter(|to| **to > 0).map(|to| char::from_u32(*to)).collect::<Option<String>>()
        };
        assert_eq!(changed(&UPPER, 'ß').as_deref(), Some("SS"));
        assert_eq!(changed(&LOWER, 'İ').as_deref(), Some("i\u{307}"));
        assert_eq!(changed(&FOLDED, '\u{212A}').as_deref(), Some("K"));
        assert_eq!(changed(&FOLDED, 'ı'), None);
    }
}
