//! What SQL calls each type.

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};

/// The name of `kind`, as it is written in a CAST.
pub fn sql_name(kind: &DataType) -> String {
    use DataType::*;
    let plain = match kind {
        Null => "NULL",
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INTEGER",
        Int64 => "BIGINT",
        UInt8 => "UTINYINT",
        UInt16 => "USMALLINT",
        UInt32 => "UINTEGER",
        UInt64 => "UBIGINT",
        Float16 | Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Utf8 | LargeUtf8 | Utf8View => "VARCHAR",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BLOB",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Interval(_) | Duration(_) => "INTERVAL",
        Union(..) => "UNION",
        Timestamp(unit, zone) => {
            let digits = match unit {
                TimeUnit::Second => "(0)",
                TimeUnit::Millisecond => "(3)",
                TimeUnit::Microsecond => "",
                TimeUnit::Nanosecond => "(9)",
            };
            return format!("TIMESTAMP{digits}{}", if zone.is_some() { " WITH TIME ZONE" } else { "" });
        }
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            return format!("DECIMAL({digits},{scale})");
        }
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            return format!("{}[]", sql_name(item.data_type()));
        }
        Struct(fields) => return format!("STRUCT({})", Vec::from_iter(fields.iter().map(named_field)).join(", ")),
        Map(entries, _) => {
            let parts = if let Struct(parts) = entries.data_type() { &parts[..] } else { &[] };
            return format!("MAP({})", Vec::from_iter(parts.iter().map(|part| sql_name(part.data_type()))).join(", "));
        }
        Dictionary(_, values) => return sql_name(values),
        RunEndEncoded(_, values) => return sql_name(values.data_type()),
    };
    plain.into()
}

fn named_field(field: &FieldRef) -> String {
    format!("{} {}", datafusion::common::utils::quote_identifier(field.name()), sql_name(field.data_type()))
}
