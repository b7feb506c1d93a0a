//! Patterns of LIKE with an ESCAPE, and of SIMILAR TO, in the forms that Arrow matches.

use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use swathe_core::builtin::Builtin;

use super::rowwise::{map_rows, takes};

/// A LIKE pattern and its escape character, as a pattern whose escape is a backslash.
pub(crate) const LIKE_PATTERN: Builtin = Builtin {
    name: "like_pattern",
    symbol: None,
    result: |types| takes(types, 2, DataType::Utf8),
    compute: |texts, _| map_rows::<2, _, StringArray>(texts, |[first, second]| like_pattern(first, second).map(Some)),
};

/// A SIMILAR TO pattern and its escape character, as a regular expression.
pub(crate) const SIMILAR_REGEX: Builtin = Builtin {
    name: "similar_regex",
    symbol: None,
    result: |types| takes(types, 2, DataType::Utf8),
    compute: |texts, _| map_rows::<2, _, StringArray>(texts, |[first, second]| similar_regex(first, second).map(Some)),
};

/// Each character of `pattern`, and whether it was escaped.
fn characters(pattern: &str, escape: &str) -> Result<Vec<(char, bool)>> {
    if escape.chars().count() > 1 {
        return plan_err!("ESCAPE takes one character, and '{escape}' has more");
    }
    let (mut rest, mut found) = (pattern.chars(), Vec::new());
    while let Some(next) = rest.next() {
        if !escape.starts_with(next) {
            found.push((next, false));
        } else if let Some(escaped) = rest.next() {
            found.push((escaped, true));
        } else {
            return plan_err!("the pattern '{pattern}' ends with its escape character");
        }
    }
    Ok(found)
}

fn like_pattern(pattern: &str, escape: &str) -> Result<String> {
    let mut translated = String::new();
    for (character, is_escaped) in characters(pattern, escape)? {
        if character == '\\' || is_escaped && "%_".contains(character) {
            translated.push('\\');
        }
        translated.push(character);
    }
    Ok(translated)
}

fn similar_regex(pattern: &str, escape: &str) -> Result<String> {
    let (mut regex, mut brackets) = (String::from("(?s)^(?:"), 0);
    for (character, is_escaped) in characters(pattern, escape)? {
        match character {
            // As in PostgreSQL, `\d` and its like keep the meaning that they have in a regular expression.
            _ if is_escaped && character.is_ascii() && !"<>".contains(character) => regex.extend(['\\', character]),
            '\\' => regex.push_str(r"\\"),
            '[' | ']' => {
                brackets = if character == '[' { brackets + 1 } else { 0.max(brackets - 1) };
                regex.push(character);
            }
            _ if brackets > 0 => regex.push(character),
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '.' | '^' | '$' => regex.extend(['\\', character]),
            _ => regex.push(character),
        }
    }
    Ok(regex + ")$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_becomes_a_backslash_and_a_backslash_a_plain_character() -> Result<()> {
        assert_eq!(like_pattern(r"5!%\_!!", "!")?, r"5\%\\_!");
        assert!(like_pattern("5!", "!").is_err());
        Ok(())
    }

    #[test]
    fn similar_to_has_the_wildcards_of_like_outside_brackets() -> Result<()> {
        assert_eq!(similar_regex(r"(a|b)%._[%_]\%", r"\")?, r"(?s)^(?:(a|b).*\..[%_]\%)$");
        Ok(())
    }
}
