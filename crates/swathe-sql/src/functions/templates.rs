//! `format(template, values…)`, with fields as Python and DuckDB have them: `{}`, `{1}` and `{:>10,.2f}`. Also numbers in
//! PostgreSQL's formats, such as `FM9,990.00`.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::cast_utils::parse_decimal;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use datafusion::common::exec_err;
use datafusion::error::Result;
use regex::{Captures, Regex};
use swathe_core::builtin::{Builtin, on_arrays};

use super::rowwise::{TEXT, builtin, map_rows, takes, texts};

pub(super) const FORMAT: Builtin =
    builtin!("format", |types| types.first().map(|_| TEXT), |arguments, _| on_arrays(arguments, format_all));

/// `number_text(number, format)`.
pub(super) const NUMBER_TEXT: Builtin = builtin!("number_text", |types| takes(types, 2, TEXT), |arguments, _| {
    map_rows::<2, _, StringViewArray>(arguments, |[number, format]| number_text(number, format).map(Some))
});

fn number_text(number: &str, format: &str) -> Result<String> {
    let (is_padded, picture) =
        (!format.starts_with("FM"), format.trim_start_matches("FM").replace('G', ",").replace('D', "."));
    let (whole, fraction) = picture.split_once('.').unwrap_or((&picture, ""));
    if whole.contains(|digit| !"90,".contains(digit))
        || fraction.contains(|digit| !"90".contains(digit))
        || fraction.len() > 30
    {
        return exec_err!(
            "to_char does not know the format '{format}' for a number; use 9, 0, commas and a point, or format"
        );
    }
    let scaled = parse_decimal::<Decimal128Type>(number, 38, fraction.len() as i8 + 1)
        .ok()
        .map(|scaled| (scaled + 5 * scaled.signum()) / 10);
    let padded =
        whole.find('0').map_or(usize::from(fraction.is_empty()), |first| whole[first..].replace(',', "").len());
    let digits = format!("{:01$}", scaled.unwrap_or(0).unsigned_abs(), padded + fraction.len());
    let (before, mut after) = digits.split_at(digits.len() - fraction.len());
    if scaled.is_none() || before.len() > whole.replace(',', "").len() {
        return Ok(" ".repeat(is_padded.into()) + &picture.replace(['9', '0'], "#"));
    }
    let (mut left, mut shown) = (before.to_string(), Vec::new());
    for place in whole.chars().rev().take_while(|_| !before.is_empty()) {
        shown.extend(if place == ',' { (!left.is_empty()).then_some(',') } else { left.pop() });
    }
    shown.extend((scaled < Some(0)).then_some('-'));
    if !is_padded {
        after = &after[..after.trim_end_matches('0').len().max(fraction.trim_end_matches('9').len())];
    }
    let (shown, width) = (String::from_iter(shown.into_iter().rev()), if is_padded { whole.len() + 1 } else { 0 });
    Ok(format!("{shown:>width$}{}{after}", if picture.contains('.') { "." } else { "" }))
}

/// A doubled brace, a field, or a brace that is neither.
static FIELD: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(
        r"(?x) \{\{ | \}\} | \{ (?<position>\d{0,4}) (: ((?<fill>[^{}])? (?<align>[<>^]))? (?<plus>\+)? (?<zero>0)?
          (?<width>\d{0,4}) (?<commas>,)? (\.(?<places>\d{1,2}))? (?<kind>[dfsxb])? )? \} | (?<stray>[{}])",
    )
});

fn format_all(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let Ok(field) = &*FIELD else { return exec_err!("the pattern for a field is not valid") };
    let all = arrays.iter().map(|array| texts(array)).collect::<Result<Vec<_>>>()?;
    let number = |array: &ArrayRef| array.data_type().is_numeric().then(|| cast(array, &DataType::Float64)).transpose();
    let numbers = arrays.iter().map(number).collect::<Result<Vec<_>, _>>()?;
    let format_row = |row: usize| {
        // PostgreSQL's templates have `%s`.
        let template = all[0].value(row);
        let template = if template.contains('{') { template.into() } else { template.replace("%s", "{}") };
        let (mut text, mut end, mut unnumbered) = (String::new(), 0, 0..);
        for found in field.captures_iter(&template) {
            let whole = found.get_match();
            text += &template[std::mem::replace(&mut end, whole.end())..whole.start()];
            let Some(position) = found.name("position") else {
                if found.name("stray").is_some() {
                    return exec_err!("format cannot read the field at '{}'", &template[whole.start()..]);
                }
                text += &whole.as_str()[1..];
                continue;
            };
            let position = 1 + position.as_str().parse().ok().or_else(|| unnumbered.next()).unwrap_or(0_usize);
            let Some(value) = all.get(position) else {
                return exec_err!("'{template}' has more fields than there are values");
            };
            let number = numbers[position].as_ref().map(|numbers| numbers.as_primitive::<Float64Type>().value(row));
            text += &shown(&found, value.value(row), number);
        }
        Ok(text + &template[end..])
    };
    let rows =
        (0..all[0].len()).map(|row| all.iter().all(|array| array.is_valid(row)).then(|| format_row(row)).transpose());
    Ok(Arc::new(rows.collect::<Result<StringViewArray>>()?))
}

fn shown(field: &Captures, value: &str, number: Option<f64>) -> String {
    let part = |name| field.name(name).map(|found| found.as_str());
    let [width, places] = ["width", "places"].map(|name| part(name).and_then(|digits| digits.parse::<usize>().ok()));
    let mut text = match (number, part("kind"), value.parse::<u64>()) {
        (Some(_), Some("x"), Ok(whole)) => format!("{whole:x}"),
        (Some(_), Some("b"), Ok(whole)) => format!("{whole:b}"),
        (Some(number), kind, _) if kind == Some("f") || places.is_some() => format!("{number:.*}", places.unwrap_or(6)),
        _ => value.chars().take(places.unwrap_or(usize::MAX)).collect(),
    };
    if number.is_some() && part("plus").is_some() && !text.starts_with('-') {
        text.insert(0, '+');
    }
    let sign = usize::from(number.is_some() && text.starts_with(['-', '+']));
    if number.is_some() && part("commas").is_some() {
        let digits = text[sign..].bytes().take_while(u8::is_ascii_digit).count();
        (1..digits).rev().skip(2).step_by(3).for_each(|at| text.insert(sign + at, ','));
    }
    let (missing, fill) = (width.unwrap_or(0).saturating_sub(text.chars().count()), part("fill").unwrap_or(" "));
    let before = match part("align") {
        None if part("zero").is_some() => return [&text[..sign], &text[sign..]].join(&"0".repeat(missing)),
        Some("^") => missing / 2,
        Some(">") => missing,
        None if number.is_some() => missing,
        _ => 0,
    };
    fill.repeat(before) + &text + &fill.repeat(missing - before)
}
