//! Functions of text that DataFusion lacks.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, Int64Array, StringViewArray};
use datafusion::arrow::compute::kernels::cast_utils::parse_decimal;
use datafusion::arrow::datatypes::DataType::{Float64, Int64};
use datafusion::arrow::datatypes::Decimal128Type;
use datafusion::common::exec_err;
use datafusion::error::Result;
use regex::Regex;
use swathe_core::builtin::{Builtin, on_arrays};
use swathe_core::failure;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::rowwise::{TEXT, builtin, map_rows, map_to_lists, takes, text_list, texts};

pub(super) const FUNCTIONS: [Builtin; 14] = [
    builtin!("strip_accents", |types| takes(types, 1, TEXT), |arguments, _| {
        let strip =
            |text: &str| text.nfd().filter(|character| !is_combining_mark(*character)).nfc().collect::<String>();
        map_rows::<1, _, StringViewArray>(arguments, |[text]| Ok(Some(strip(text))))
    }),
    builtin!("nfc_normalize", |types| takes(types, 1, TEXT), |arguments, _| {
        map_rows::<1, _, StringViewArray>(arguments, |[text]| Ok(Some(text.nfc().collect::<String>())))
    }),
    builtin!("split_text", |types| takes(types, 2, text_list()), |arguments, _| {
        map_to_lists(arguments, |[text, separator], parts| {
            let is_kept = |part: &&str| !(part.is_empty() && separator.is_empty());
            text.split(separator).filter(is_kept).for_each(|part| parts.append_value(part));
            Ok(())
        })
    }),
    builtin!("damerau_levenshtein", |types| takes(types, 2, Int64), |arguments, _| {
        map_rows::<2, _, Int64Array>(arguments, |[a, b]| Ok(Some(strsim::damerau_levenshtein(a, b) as i64)))
    }),
    builtin!("hamming", |types| takes(types, 2, Int64), |arguments, _| {
        map_rows::<2, _, Int64Array>(arguments, |[a, b]| match strsim::hamming(a, b) {
            Ok(distance) => Ok(Some(distance as i64)),
            Err(_) => exec_err!("hamming takes texts of one length, and not '{a}' and '{b}'"),
        })
    }),
    builtin!("jaro_similarity", |types| takes(types, 2, Float64), |arguments, _| {
        map_rows::<2, _, Float64Array>(arguments, |[a, b]| Ok(Some(strsim::jaro(a, b))))
    }),
    builtin!("jaro_winkler_similarity", |types| takes(types, 2, Float64), |arguments, _| {
        map_rows::<2, _, Float64Array>(arguments, |[a, b]| Ok(Some(strsim::jaro_winkler(a, b))))
    }),
    builtin!("jaccard", |types| takes(types, 2, Float64), |arguments, _| {
        map_rows::<2, _, Float64Array>(arguments, |texts| {
            let [a, b] = texts.map(|text| HashSet::<char>::from_iter(text.chars()));
            Ok(Some(a.intersection(&b).count() as f64 / a.union(&b).count() as f64))
        })
    }),
    builtin!("to_base", |types| takes(types, 2, TEXT), |arguments, _| {
        map_rows::<2, _, StringViewArray>(arguments, |[number, base]| {
            let (Ok(number), Ok(base @ 2..=36)) = (number.parse::<u64>(), base.parse::<u32>()) else {
                return exec_err!(
                    "to_base takes a whole number from 0 and a base from 2 to 36, and not {number} and {base}"
                );
            };
            let quotients =
                std::iter::successors(Some(number), |rest| Some(rest / u64::from(base)).filter(|rest| *rest > 0));
            let digits =
                Vec::from_iter(quotients.filter_map(|rest| char::from_digit((rest % u64::from(base)) as u32, base)));
            Ok(Some(digits.iter().rev().map(char::to_ascii_uppercase).collect::<String>()))
        })
    }),
    builtin!("regexp_escape", |types| takes(types, 1, TEXT), |arguments, _| {
        map_rows::<1, _, StringViewArray>(arguments, |[text]| Ok(Some(regex::escape(text))))
    }),
    builtin!("regexp_extract", |types| takes(types, 3, TEXT), |arguments, _| {
        let mut patterns = LastPattern::default();
        map_rows::<3, _, StringViewArray>(arguments, |[text, pattern, group]| {
            let found = match patterns.with_group(pattern, group)? {
                (pattern, 0) => pattern.find(text),
                (pattern, group) => pattern.captures(text).and_then(|groups| groups.get(group)),
            };
            Ok(Some(found.map_or("", |found| found.as_str()).to_string()))
        })
    }),
    builtin!("regexp_extract_all", |types| takes(types, 3, text_list()), |arguments, _| {
        let mut patterns = LastPattern::default();
        map_to_lists(arguments, |[text, pattern, group], matches| {
            let (pattern, group) = patterns.with_group(pattern, group)?;
            matches.extend(pattern.captures_iter(text).map(|groups| groups.get(group).map(|found| found.as_str())));
            Ok(())
        })
    }),
    builtin!("regexp_split_to_array", |types| takes(types, 2, text_list()), |arguments, _| {
        let mut patterns = LastPattern::default();
        map_to_lists(arguments, |[text, pattern], parts| {
            // An empty match at either end splits nothing off.
            let (pattern, mut start) = (patterns.with_group(pattern, "0")?.0, 0);
            for found in
                pattern.find_iter(text).filter(|found| !found.is_empty() || (1..text.len()).contains(&found.start()))
            {
                parts.append_value(&text[std::mem::replace(&mut start, found.end())..found.start()]);
            }
            parts.append_value(&text[start..]);
            Ok(())
        })
    }),
    WHOLE_TEXT,
];

/// Text that is to become an integer, with any fraction in it rounded.
pub(crate) const WHOLE_TEXT: Builtin = builtin!("whole_text", |types| takes(types, 1, TEXT), |arguments, _| {
    on_arrays(arguments, |arrays| Ok(Arc::new(without_fractions(texts(&arrays[0])?))))
});

pub(super) fn without_fractions(texts: StringViewArray) -> StringViewArray {
    let has_fraction = |text: &str| text.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E'));
    if !texts.iter().flatten().any(has_fraction) {
        return texts;
    }
    let rounded = |text: &str| {
        let has_digit = text.bytes().any(|byte| byte.is_ascii_digit());
        let tenths =
            parse_decimal::<Decimal128Type>(text.trim(), 38, 1).ok().filter(|_| has_digit && has_fraction(text))?;
        Some(((tenths + 5 * tenths.signum()) / 10).to_string())
    };
    texts.iter().map(|text| text.map(|text| rounded(text).unwrap_or_else(|| text.into()))).collect()
}

/// Compiles a pattern only if it differs from the last row's.
#[derive(Default)]
struct LastPattern(Option<Regex>);

impl LastPattern {
    fn with_group(&mut self, pattern: &str, group: &str) -> Result<(&Regex, usize)> {
        let compiled = match self.0.take_if(|last| last.as_str() == pattern) {
            Some(last) => last,
            None => Regex::new(pattern).map_err(|error| failure!(InvalidInput, "{error}"))?,
        };
        match group.parse().ok().filter(|group| *group < compiled.captures_len()) {
            Some(group) => Ok((self.0.insert(compiled), group)),
            None => exec_err!("the pattern '{pattern}' has no group {group}"),
        }
    }
}
