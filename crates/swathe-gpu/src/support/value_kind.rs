//! The types that the GPU has.

use datafusion::arrow::datatypes::{DataType, Schema, TimeUnit};

/// How values of a type are held on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueKind {
    /// Also the type of a bare NULL.
    Boolean,
    Integer {
        bytes: usize,
        signed: bool,
    },
    Float {
        bytes: usize,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// `zoned` means a time zone other than UTC. Such values can be compared, but have no calendar functions here.
    Timestamp {
        per_second: i64,
        zoned: bool,
    },
    /// A time or a duration: a signed integer that is only compared.
    Ticks {
        bytes: usize,
    },
    Text,
}

/// The longest text that needs no heap.
pub(crate) const SHORT_TEXT_BYTES: usize = 12;

impl ValueKind {
    pub const WORD: Self = Self::Integer { bytes: 8, signed: false };
    /// A position in a dictionary or a dense array.
    pub const CODE: Self = Self::Integer { bytes: 4, signed: false };
    pub const LONG: Self = Self::Integer { bytes: 8, signed: true };
    pub const DOUBLE: Self = Self::Float { bytes: 8 };

    pub fn of(data_type: &DataType) -> Result<Self, String> {
        let bytes = data_type.primitive_width().unwrap_or(0);
        Ok(match data_type {
            DataType::Boolean | DataType::Null => Self::Boolean,
            DataType::Float32 | DataType::Float64 => Self::Float { bytes },
            DataType::Date32 => Self::Date,
            DataType::Timestamp(unit, zone) => Self::Timestamp {
                per_second: match unit {
                    TimeUnit::Second => 1,
                    TimeUnit::Millisecond => 1_000,
                    TimeUnit::Microsecond => 1_000_000,
                    TimeUnit::Nanosecond => 1_000_000_000,
                },
                zoned: !matches!(zone.as_deref(), None | Some("UTC" | "+00:00")),
            },
            DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_) => Self::Ticks { bytes },
            &DataType::Decimal128(precision, scale @ 0..) => Self::Decimal { precision, scale: scale as u8 },
            DataType::Dictionary(_, values) if values.is_string() => Self::Text,
            text if text.is_string() => Self::Text,
            integer if integer.is_integer() => Self::Integer { bytes, signed: integer.is_signed_integer() },
            other => return Err(format!("the type {other} is not supported on the GPU")),
        })
    }

    pub fn of_each(schema: &Schema) -> Result<Vec<Self>, String> {
        schema.fields().iter().map(|field| Self::of(field.data_type())).collect()
    }

    /// A type for which [`Self::of`] gives it.
    pub fn data_type(self) -> DataType {
        let integers = |signed| match signed {
            true => [DataType::Int8, DataType::Int16, DataType::Int32, DataType::Int64],
            false => [DataType::UInt8, DataType::UInt16, DataType::UInt32, DataType::UInt64],
        };
        let units = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer { bytes, signed } => integers(signed)[bytes.ilog2() as usize].clone(),
            Self::Float { bytes: 4 } => DataType::Float32,
            Self::Float { .. } => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::Date => DataType::Date32,
            Self::Timestamp { per_second, zoned } => {
                DataType::Timestamp(units[per_second.ilog10() as usize / 3], zoned.then(|| "+01:00".into()))
            }
            Self::Ticks { bytes: 4 } => DataType::Time32(TimeUnit::Second),
            Self::Ticks { .. } => DataType::Duration(TimeUnit::Second),
            Self::Text => DataType::Utf8View,
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Boolean => 1,
            Self::Date => 4,
            Self::Timestamp { .. } => 8,
            Self::Integer { bytes, .. } | Self::Float { bytes } | Self::Ticks { bytes } => bytes,
            Self::Decimal { .. } | Self::Text => 16,
        }
    }

    pub fn is_text(self) -> bool {
        self == Self::Text
    }

    pub fn words(self) -> usize {
        self.bytes().div_ceil(8)
    }

    /// The type's name in a kernel.
    pub fn cuda(self) -> String {
        match self {
            Self::Boolean => "bool".into(),
            Self::Float { bytes: 4 } => "float".into(),
            Self::Float { .. } => "double".into(),
            Self::Integer { signed: false, .. } | Self::Text => format!("u{}", 8 * self.bytes()),
            _ => format!("i{}", 8 * self.bytes()),
        }
    }
}
