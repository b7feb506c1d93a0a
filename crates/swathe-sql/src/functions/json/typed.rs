//! JSON as values of a given type.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ListArray, MapArray, StringViewArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use serde_json::value::RawValue;
use swathe_core::builtin::{Builtin, on_arrays};
use swathe_core::fail;
use swathe_core::type_names::sql_name;

use super::paths::{children, plain_text};
use crate::functions::rowwise::{builtin, texts};
use crate::functions::text::without_fractions;

/// `json_as(json, like)`. Text that is no JSON gives NULL, and so does each part that does not fit.
pub(super) const JSON_AS: Builtin = builtin!("json_as", second_type, |arguments, like| parsed(arguments, like, false));

/// The same, but a part that does not fit is an error.
pub(super) const JSON_CAST: Builtin =
    builtin!("json_cast", second_type, |arguments, like| parsed(arguments, like, true));

fn second_type(types: &[&DataType]) -> Option<DataType> {
    if let [_, like] = types { Some((*like).clone()) } else { None }
}

fn parsed(arguments: &[ColumnarValue], like: &DataType, is_strict: bool) -> Result<ColumnarValue> {
    on_arrays(&arguments[..1], |arrays| {
        let texts = texts(&arrays[0])?;
        convert(&Vec::from_iter(texts.iter().map(|text| serde_json::from_str(text?).ok())), like, is_strict)
    })
}

fn convert(values: &[Option<&RawValue>], kind: &DataType, is_strict: bool) -> Result<ArrayRef> {
    let converted = build(values, kind, is_strict)?;
    let is_lost = |(at, value): &(usize, &RawValue)| converted.is_null(*at) && value.get() != "null";
    let mut given = values.iter().enumerate().filter_map(|(at, value)| Some((at, (*value)?)));
    match is_strict.then(|| given.find(is_lost)).flatten() {
        Some((_, value)) => fail!(Conversion, "the JSON {:.100} cannot be cast to {}", value.get(), sql_name(kind)),
        None => Ok(converted),
    }
}

fn build(values: &[Option<&RawValue>], kind: &DataType, is_strict: bool) -> Result<ArrayRef> {
    if !kind.is_nested() {
        let texts: StringViewArray = values.iter().map(|value| plain_text((*value)?)).collect();
        return Ok(cast(&if kind.is_integer() { without_fractions(texts) } else { texts }, kind)?);
    }
    let bracket = if matches!(kind, DataType::List(_)) { '[' } else { '{' };
    let rows =
        Vec::from_iter(values.iter().map(|value| value.filter(|value| value.get().starts_with(bracket)).map(children)));
    let nulls = Some(NullBuffer::from_iter(rows.iter().map(Option::is_some)));
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.as_ref().map_or(0, Vec::len)));
    let all = || rows.iter().flatten().flatten();
    let items = |kind| convert(&Vec::from_iter(all().map(|(_, value)| Some(*value))), kind, is_strict);
    Ok(match kind {
        DataType::List(item) => {
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, items(item.data_type())?, nulls)?)
        }
        DataType::Map(entry, _) => {
            let DataType::Struct(parts) = entry.data_type() else { return not_impl_err!("JSON as {kind}") };
            let keys = cast(&StringViewArray::from_iter(all().map(|(key, _)| key.as_deref())), parts[0].data_type())?;
            let entries = StructArray::try_new(parts.clone(), vec![keys, items(parts[1].data_type())?], None)?;
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, false)?)
        }
        DataType::Struct(fields) => {
            let mut columns = Vec::new();
            for field in fields {
                let member = |row: &Option<Vec<(Option<Cow<str>>, _)>>| {
                    let (_, value) = row.as_ref()?.iter().find(|(key, _)| key.as_deref() == Some(field.name()))?;
                    Some(*value)
                };
                columns.push(convert(&Vec::from_iter(rows.iter().map(member)), field.data_type(), is_strict)?);
            }
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, rows.len())?)
        }
        other => return not_impl_err!("JSON as {other}"),
    })
}
