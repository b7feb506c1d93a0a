//! The names of types.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::lit;
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, CastKind, ExactNumberInfo, Ident, TimezoneInfo};

use super::{Binder, normalised, stand_in};

/// Gives a plain type the name that DataFusion knows it by, and a TIMESTAMP microseconds where it would get nanoseconds.
pub(super) fn with_known_name(kind: &mut ast::DataType) {
    use ast::DataType::*;
    let timestamp = |digits| Timestamp(Some(digits), TimezoneInfo::None);
    *kind = match &*kind {
        Timestamp(None, zone) => Timestamp(Some(6), *zone),
        Datetime(digits) | TimestampNtz(digits) => timestamp(digits.unwrap_or(6)),
        JSON | JSONB | Uuid | Nvarchar(_) | Character(_) | CharacterVarying(_) | CharVarying(_) | Clob(_) => Text,
        Blob(_) | Binary(_) | Varbinary(_) | Bytes(_) => Bytea,
        HugeInt | Int128 => Decimal(ExactNumberInfo::PrecisionAndScale(38, 0)),
        Dec(digits) => Decimal(*digits),
        Int16 => SmallInt(None),
        Int32 => Int(None),
        Int64 => BigInt(None),
        UTinyInt | UInt8 => TinyIntUnsigned(None),
        USmallInt | UInt16 => SmallIntUnsigned(None),
        UInt32 => IntUnsigned(None),
        UBigInt | UInt64 => BigIntUnsigned(None),
        Float32 => Real,
        Float64 => DoublePrecision,
        Custom(name, modifiers) if modifiers.is_empty() => match name.to_string().to_ascii_lowercase().as_str() {
            "byte" | "int1" => TinyInt(None),
            "short" => SmallInt(None),
            "long" => BigInt(None),
            "uinteger" => IntUnsigned(None),
            "timestamp_s" => timestamp(0),
            "timestamp_ms" => timestamp(3),
            "timestamp_ns" => timestamp(9),
            "timestamp_ltz" => Timestamp(Some(6), TimezoneInfo::Tz),
            _ => return,
        },
        _ => return,
    };
}

impl Binder<'_> {
    pub(super) fn data_type(&self, written: &ast::DataType) -> Result<DataType> {
        self.type_with_names(written, &normalised)
    }

    /// `name` gives the fields of structs their names.
    pub(super) fn type_with_names(&self, written: &ast::DataType, name: &dyn Fn(&Ident) -> String) -> Result<DataType> {
        let inner = |written: &ast::DataType| self.type_with_names(written, name);
        match written {
            ast::DataType::Array(
                ArrayElemTypeDef::AngleBracket(item) | ArrayElemTypeDef::SquareBracket(item, None),
            ) => Ok(DataType::new_list(inner(item)?, true)),
            ast::DataType::Struct(fields, _) => {
                let field = |(position, own): (usize, &ast::StructField)| {
                    Ok(Field::new(
                        own.field_name.as_ref().map_or(format!("c{position}"), name),
                        inner(&own.field_type)?,
                        true,
                    ))
                };
                Ok(DataType::Struct(fields.iter().enumerate().map(field).collect::<Result<_>>()?))
            }
            ast::DataType::Map(key, value) => {
                let parts = vec![Field::new("key", inner(key)?, false), Field::new("value", inner(value)?, true)];
                Ok(DataType::Map(Arc::new(Field::new_struct("entries", parts, false)), false))
            }
            _ => self.plain_type(written),
        }
    }

    fn plain_type(&self, written: &ast::DataType) -> Result<DataType> {
        let mut data_type = written.clone();
        match &mut data_type {
            ast::DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) => with_known_name(item),
            plain => with_known_name(plain),
        }
        let is_zoned = matches!(data_type, ast::DataType::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone));
        let null = ast::Expr::Cast {
            kind: CastKind::Cast,
            expr: Box::new(stand_in(0)),
            data_type,
            array: false,
            format: None,
        };
        Ok(match self.columns.type_of(&self.plan_with(null, vec![lit(ScalarValue::Null)])?)? {
            DataType::Timestamp(unit, _) if is_zoned => DataType::Timestamp(unit, Some(self.zone().into())),
            other => other,
        })
    }
}
