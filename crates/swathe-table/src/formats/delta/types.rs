//! Delta has fewer types than Arrow: no unsigned integers, and timestamps in microseconds only.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use datafusion::common::plan_err;
use datafusion::error::Result;
use swathe_core::type_names::sql_name;

use crate::schema::as_read;

/// `rows`, with the types in which a Delta table holds them.
pub(super) fn storable(rows: &Schema) -> Result<Schema> {
    let mut names = HashSet::new();
    let field = |field: &FieldRef| match stored_type(field.data_type(), true) {
        _ if !names.insert(field.name().to_lowercase()) => {
            plan_err!(
                "two columns are called \"{}\", to Delta, which ignores letter case; rename one with AS",
                field.name()
            )
        }
        Some(stored) => Ok(Field::new(field.name(), stored, true)),
        None => plan_err!(
            "column \"{}\" is {}, which Delta cannot hold; cast it, or leave it out",
            field.name(),
            sql_name(field.data_type())
        ),
    };
    Ok(Schema::new(rows.fields().iter().map(field).collect::<Result<Fields>>()?))
}

/// The writer checks that a column's own values lose no nanoseconds, but not those nested in it.
fn stored_type(given: &DataType, is_column: bool) -> Option<DataType> {
    use DataType::*;
    let inner =
        |name: &str, field: &Field| Some(Arc::new(Field::new(name, stored_type(field.data_type(), false)?, true)));
    Some(match given {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 => given.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Date64 => Date32,
        Decimal32(digits, scale @ 0..) | Decimal64(digits, scale @ 0..) | Decimal128(digits, scale @ 0..) => {
            Decimal128(*digits, *scale)
        }
        Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Timestamp(unit, zone) if is_column || *unit != TimeUnit::Nanosecond => {
            Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into()))
        }
        Dictionary(_, values) => return stored_type(values, is_column),
        List(item) | LargeList(item) | FixedSizeList(item, _) => List(inner("element", item)?),
        Struct(fields) if !fields.is_empty() => {
            Struct(fields.iter().map(|field| inner(field.name(), field)).collect::<Option<_>>()?)
        }
        Map(entries, _) => {
            let Struct(parts) = entries.data_type() else { return None };
            let key = Arc::new(inner("key", parts.first()?)?.as_ref().clone().with_nullable(false));
            Map(Arc::new(Field::new_struct("key_value", [key, inner("value", parts.last()?)?], false)), false)
        }
        _ => return None,
    })
}

/// The columns of a log, as they are read. A file need not be as strict about NULL as its log is.
pub(super) fn readable(logged: &Schema) -> Schema {
    let column = |field: &FieldRef| Field::new(field.name(), as_read(&plain(field.data_type())), true);
    Schema::new(logged.fields().iter().map(column).collect::<Fields>())
}

/// `kind`, with fields that have no metadata and may be NULL.
pub(super) fn plain(kind: &DataType) -> DataType {
    let inner = |field: &FieldRef, nullable| Arc::new(Field::new(field.name(), plain(field.data_type()), nullable));
    match kind {
        DataType::List(item) => DataType::List(inner(item, true)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| inner(field, true)).collect()),
        DataType::Map(entries, sorted) => {
            let parts = if let DataType::Struct(parts) = entries.data_type() { &parts[..] } else { &[] };
            let parts: Fields = parts.iter().enumerate().map(|(position, part)| inner(part, position > 0)).collect();
            DataType::Map(Arc::new(Field::new_struct(entries.name(), parts, false)), *sorted)
        }
        other => other.clone(),
    }
}
