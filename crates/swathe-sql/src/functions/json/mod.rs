//! JSON, which is kept as text. A function reads only as much of it as its path needs, so numbers keep their digits.

mod edits;
mod paths;
mod typed;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF};
use serde_json::value::RawValue;
use swathe_core::builtin::{Builtin, on_arrays};
use swathe_core::json::json_texts;

use super::rowwise::{TEXT, builtin, map_rows, map_to_lists, partial, takes, text_list, texts};
pub(crate) use paths::children;
use paths::{LastPath, parse, plain_text};

/// The functions whose results are JSON, and so are not quoted when they go into other JSON.
pub(crate) const GIVE_JSON: [&str; 7] =
    ["json_patched", "json_strip_nulls", "json_at", "json_of", "json_minified", "json_array_of", "json_object_of"];

pub(super) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    FUNCTIONS.into_iter().chain(edits::FUNCTIONS).map(partial)
}

const FUNCTIONS: [Builtin; 14] = [
    builtin!("json_at", |types| takes(types, 2, TEXT), |arguments, _| at_path(arguments, |json| Some(minified(json)))),
    builtin!("json_text_at", |types| takes(types, 2, TEXT), |arguments, _| {
        at_path(arguments, |json| {
            if json.get().starts_with(['{', '[']) { Some(minified(json)) } else { plain_text(json).map(Into::into) }
        })
    }),
    builtin!("json_at_each", |types| takes(types, 2, text_list()), |arguments, _| {
        let mut paths = LastPath::new(false);
        map_to_lists(arguments, |[json, path], found| {
            paths.find(parse(json)?, path, &mut |json| found.append_value(minified(json)))
        })
    }),
    builtin!("json_labels", |types| takes(types, 1, text_list()), |arguments, _| {
        map_to_lists(arguments, |[json], labels| {
            labels.extend(
                children(parse(json)?)
                    .into_iter()
                    .zip(0..)
                    .map(|((key, _), at)| Some(key.map_or(at.to_string(), Into::into))),
            );
            Ok(())
        })
    }),
    builtin!("json_values", |types| takes(types, 1, text_list()), |arguments, _| {
        map_to_lists(arguments, |[json], values| {
            values.extend(children(parse(json)?).into_iter().map(|(_, value)| Some(minified(value))));
            Ok(())
        })
    }),
    builtin!("json_valid", |types| takes(types, 1, DataType::Boolean), |arguments, _| {
        map_rows::<1, _, BooleanArray>(arguments, |[json]| Ok(Some(serde_json::from_str::<&RawValue>(json).is_ok())))
    }),
    builtin!("json_minified", |types| takes(types, 1, TEXT), |arguments, _| {
        map_rows::<1, _, StringViewArray>(arguments, |[json]| Ok(Some(minified(parse(json)?))))
    }),
    builtin!("json_type", |types| takes(types, 1, TEXT), |arguments, _| {
        map_rows::<1, _, StringViewArray>(arguments, |[json]| Ok(Some(type_name(parse(json)?.get()))))
    }),
    builtin!("json_path", |types| matches!(types, [DataType::List(_)]).then_some(TEXT), |arguments, _| {
        let pointer = |keys: &[StringViewArray]| {
            Ok(keys[0].iter().flatten().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect())
        };
        join_lists(arguments, pointer)
    }),
    builtin!("json_of", |types| (types.len() == 1).then_some(TEXT), |arguments, _| {
        on_arrays(arguments, |values| Ok(cast(&json_texts(&values[0])?, &TEXT)?))
    }),
    builtin!("json_array_of", |types| matches!(types, [DataType::List(_)]).then_some(TEXT), |arguments, _| {
        join_lists(arguments, |lists| {
            Ok(format!("[{}]", Vec::from_iter(lists[0].iter().map(|item| item.unwrap_or("null"))).join(",")))
        })
    }),
    builtin!(
        "json_object_of",
        |types| matches!(types, [DataType::List(_), DataType::List(_)]).then_some(TEXT),
        |arguments, _| {
            let member = |(key, value): (Option<&str>, Option<&str>)| match key {
                Some(key) => Ok(format!("{}:{}", serde_json::json!(key), value.unwrap_or("null"))),
                None => exec_err!("a key of a JSON object cannot be NULL"),
            };
            join_lists(arguments, |lists| {
                Ok(format!("{{{}}}", lists[0].iter().zip(&lists[1]).map(member).collect::<Result<Vec<_>>>()?.join(",")))
            })
        }
    ),
    typed::JSON_AS,
    typed::JSON_CAST,
];

fn at_path(arguments: &[ColumnarValue], shown: fn(&RawValue) -> Option<String>) -> Result<ColumnarValue> {
    let mut paths = LastPath::new(arguments[1].data_type().is_integer());
    map_rows::<2, _, StringViewArray>(arguments, |[json, path]| {
        let mut first = None;
        paths.find(parse(json)?, path, &mut |found| first = first.or(Some(found)))?;
        Ok(first.and_then(shown))
    })
}

/// A text for each row of lists.
fn join_lists(
    arguments: &[ColumnarValue],
    join: impl Fn(&[StringViewArray]) -> Result<String>,
) -> Result<ColumnarValue> {
    on_arrays(arguments, |arrays: &[ArrayRef]| {
        let joined = |row| {
            join(&arrays.iter().map(|lists| texts(&lists.as_list::<i32>().value(row))).collect::<Result<Vec<_>>>()?)
        };
        let rows = (0..arrays[0].len())
            .map(|row| arrays.iter().all(|lists| lists.is_valid(row)).then(|| joined(row)).transpose());
        Ok(Arc::new(rows.collect::<Result<StringViewArray>>()?))
    })
}

fn minified(json: &RawValue) -> String {
    let (mut is_in_string, mut is_escaped, mut text) = (false, false, json.get().to_string());
    text.retain(|character| {
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_in_string || !character.is_ascii_whitespace()
    });
    text
}

fn type_name(json: &str) -> &'static str {
    match json.as_bytes().first() {
        Some(b'{') => "OBJECT",
        Some(b'[') => "ARRAY",
        Some(b'"') => "VARCHAR",
        Some(b't' | b'f') => "BOOLEAN",
        Some(b'n') => "NULL",
        _ if json.parse::<u64>().is_ok() => "UBIGINT",
        _ if json.parse::<i64>().is_ok() => "BIGINT",
        _ => "DOUBLE",
    }
}
