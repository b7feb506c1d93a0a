//! Formats of dates and times. One with a `%` is strftime's. PostgreSQL's and Java's are translated to that, and a
//! field that has no translation is refused, so no part of a format is ever copied to the result by mistake.

use chrono::format::{ParseErrorKind, Parsed, StrftimeItems};
use datafusion::arrow::array::{StringArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::plan_err;
use datafusion::error::Result;
use swathe_core::builtin::Builtin;
use swathe_core::failure;

use super::rowwise::{map_rows, takes};

/// A format and the name of the function that is given it, as a format of strftime's.
pub(crate) const STRFTIME_FORMAT: Builtin = Builtin {
    name: "strftime_format",
    symbol: None,
    result: |types| takes(types, 2, DataType::Utf8),
    compute: |texts, _| {
        map_rows::<2, _, StringArray>(texts, |[first, second]| strftime_format(first, second).map(Some))
    },
};

/// `parse_timestamp(text, format)`, for a format of strftime's. DataFusion's parser counts nanoseconds, and so fails after
/// 2262. A time with an offset becomes that in UTC, and a format with no time gives midnight.
pub(crate) const PARSE_TIMESTAMP: Builtin = Builtin {
    name: "parse_timestamp",
    symbol: None,
    result: |types| (types.len() == 2).then_some(DataType::Timestamp(TimeUnit::Microsecond, None)),
    compute: |texts, _| {
        map_rows::<2, _, TimestampMicrosecondArray>(texts, |[first, second]| parse_timestamp(first, second).map(Some))
    },
};

/// The same, with NULL for text that does not fit.
pub(super) const TRY_PARSE_TIMESTAMP: Builtin = Builtin {
    name: "try_parse_timestamp",
    compute: |texts, _| {
        map_rows::<2, _, TimestampMicrosecondArray>(texts, |[text, format]| Ok(parse_timestamp(text, format).ok()))
    },
    ..PARSE_TIMESTAMP
};

fn parse_timestamp(text: &str, format: &str) -> Result<i64> {
    let read = || {
        let mut fields = Parsed::new();
        chrono::format::parse(&mut fields, text, StrftimeItems::new(format))?;
        if fields.timestamp().is_none() {
            // Each of these fails, and changes nothing, if the format has given that field.
            let _ = (fields.set_minute(0), fields.hour_mod_12().is_some() || fields.set_hour(0).is_ok());
            if fields.to_naive_date().is_err_and(|error| error.kind() == ParseErrorKind::NotEnough)
                && fields.weekday().is_none()
            {
                let has_year = fields.year().or(fields.year_mod_100()).or(fields.isoyear()).is_some();
                let _ = (has_year || fields.set_year(1900).is_ok(), fields.set_month(1), fields.set_day(1));
            }
        }
        let offset = fields.offset().unwrap_or(0);
        fields
            .to_naive_datetime_with_offset(offset)
            .map(|time| time.and_utc().timestamp_micros() - i64::from(offset) * 1_000_000)
    };
    read().map_err(|error| failure!(Conversion, "'{text}' is not a date or time in the format '{format}': {error}"))
}

/// Of two fields that start alike, the longer is first. Those that give digits may be in either letter case.
#[rustfmt::skip]
const POSTGRESQL: &[(&str, &str)] = &[
    ("FMMonth", "%B"), ("FMDay", "%A"), ("Month", ""), ("Mon", "%b"), ("Dy", "%a"), ("TZH:TZM", "%:z"),
    ("AM", "%p"), ("PM", "%p"), ("am", "%P"), ("pm", "%P"),
    ("FMHH24", "%-H"), ("FMHH12", "%-I"), ("FMHH", "%-I"), ("FMMM", "%-m"), ("FMDDD", "%-j"), ("FMDD", "%-d"),
    ("YYYY", "%Y"), ("YY", "%y"), ("IYYY", "%G"), ("IW", "%V"), ("IDDD", ""), ("ID", "%u"), ("Q", "%q"), ("MM", "%m"),
    ("DDD", "%j"), ("DD", "%d"), ("HH24", "%H"), ("HH12", "%I"), ("HH", "%I"), ("MI", "%M"), ("SSSS", ""), ("SS", "%S"),
    ("MS", "%3f"), ("US", "%6f"), ("FF3", "%3f"), ("FF6", "%6f"),
];

#[rustfmt::skip]
const JAVA: &[(&str, &str)] = &[
    ("yyyy", "%Y"), ("yy", "%y"), ("y", "%Y"), ("Q", "%q"), ("MMMM", "%B"), ("MMM", "%b"), ("MM", "%m"), ("M", "%-m"),
    ("dd", "%d"), ("d", "%-d"), ("DDD", "%j"), ("EEEE", "%A"), ("EEE", "%a"), ("E", "%a"), ("a", "%p"),
    ("HH", "%H"), ("H", "%-H"), ("hh", "%I"), ("h", "%-I"), ("mm", "%M"), ("m", "%-M"), ("ss", "%S"), ("s", "%-S"),
    ("SSS", "%3f"), ("SSSSSS", "%6f"), ("SSSSSSSSS", "%9f"), ("xxx", "%:z"), ("Z", "%z"),
];

pub(crate) fn strftime_format(format: &str, function: &str) -> Result<String> {
    if format.contains('%') {
        // In these two functions, the fields for a fraction are DuckDB's.
        let fraction = |part: &str| match function {
            "strftime" => part.replace("%f", "%6f").replace("%g", "%3f").replace("%n", "%9f"),
            "strptime" => ["%f", "%g", "%n"]
                .iter()
                .fold(part.into(), |part: String, field| part.replace(&format!(".{field}"), "%.f")),
            _ => part.into(),
        };
        return Ok(Vec::from_iter(format.split("%%").map(fraction)).join("%%"));
    }
    // Both dialects could read `yyyy-MM-dd HH:mm`, but only in Java's does it make sense.
    let has = |parts: &[&str]| parts.iter().any(|part| format.contains(part));
    let looks_like_java =
        has(&[":mm", "mm:"]) || has(&["M"]) && has(&["yy", "dd"]) && !has(&["MI", "HH24", "HH12", "Mon"]);
    let is_java = function == "date_format" || looks_like_java;
    let (mut rest, mut translated, quote) = (format, String::new(), if is_java { '\'' } else { '"' });
    while let Some(first) = rest.chars().next() {
        let (length, part) = if first == quote {
            let quoted = rest[1..].split(quote).next().unwrap_or_default();
            (rest.len().min(quoted.len() + 2), if quoted.is_empty() && is_java { "'" } else { quoted })
        } else if !first.is_ascii_alphabetic() {
            (first.len_utf8(), &rest[..first.len_utf8()])
        } else {
            match if is_java { java_field(rest, first) } else { postgresql_field(rest) } {
                Some((field, part)) if !part.is_empty() => (field.len(), part),
                _ => {
                    return plan_err!(
                        "{function} does not know the field at '{rest}' in the format '{format}'; write the format as for \
                         strftime, such as '%Y-%m-%d %H:%M:%S'"
                    );
                }
            }
        };
        translated += part;
        rest = &rest[length..];
    }
    Ok(translated)
}

fn java_field(text: &str, letter: char) -> Option<(&'static str, &'static str)> {
    let run = &text[..text.len() - text.trim_start_matches(letter).len()];
    JAVA.iter().find(|(field, _)| *field == run).copied()
}

fn postgresql_field(text: &str) -> Option<(&'static str, &'static str)> {
    let starts = |(field, part): &&(&str, &str)| {
        let gives_letters = ["%B", "%A", "%b", "%a", "%p", "%P"].contains(part);
        text.get(..field.len())
            .is_some_and(|start| start == *field || !gives_letters && start.eq_ignore_ascii_case(field))
    };
    POSTGRESQL.iter().find(starts).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_is_translated() -> Result<()> {
        for format in ["YYYY-MM-DD HH24:MI:SS", "yyyy-mm-dd hh24:mi:ss", "yyyy-MM-dd HH:mm:ss", "%Y-%m-%d %H:%M:%S"] {
            assert_eq!(strftime_format(format, "to_char")?, "%Y-%m-%d %H:%M:%S", "{format}");
        }
        assert_eq!(strftime_format("FMDD \"of\" Mon", "to_char")?, "%-d of %b");
        assert_eq!(strftime_format("dd'T'HH", "date_format")?, "%dT%H");
        Ok(())
    }

    #[test]
    fn an_unknown_field_is_refused() {
        for (format, function) in
            [("Month", "to_char"), ("MON", "to_char"), ("WW", "to_char"), ("YYYY-DD", "date_format")]
        {
            assert!(strftime_format(format, function).is_err(), "{format}");
        }
    }
}
