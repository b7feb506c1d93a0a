//! The types of an array's elements, and how NumPy promotes them.

use std::fmt;
use std::str::FromStr;

use bytemuck::{CheckedBitPattern, NoUninit};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use num_complex::{Complex32, Complex64};
use serde::{Deserialize, Serialize};
use swathe_core::failure;

/// Promotion takes 64-bit integers to floats, which hold every one only up to this size.
pub(crate) const MAX_EXACT_INTEGER: u64 = 1 << f64::MANTISSA_DIGITS;

/// A family of types. A later one can hold the values of an earlier one, if it is wide enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Bool,
    Unsigned,
    Signed,
    Float,
    Complex,
}

/// A Rust type that an array's elements can have.
pub trait Element: NoUninit + CheckedBitPattern + Send + Sync {
    /// Its name among arrays.
    const DTYPE: DType;
}

macro_rules! dtypes {
    ($($dtype:ident $name:literal $kind:ident $rust:ty),*) => {
        /// The type of an array's elements. It displays as NumPy's name for it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($rust), "`")] #[serde(rename = $name)] $dtype),*
        }

        impl DType {
            pub(crate) const ALL: &[Self] = &[$(Self::$dtype),*];

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$dtype => $name),* }
            }

            pub(crate) fn kind(self) -> Kind {
                match self { $(Self::$dtype => Kind::$kind),* }
            }

            /// The bytes of one element.
            pub fn size(self) -> usize {
                match self { $(Self::$dtype => size_of::<$rust>()),* }
            }
        }

        $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })*
    };
}

dtypes! {
    Bool "bool" Bool bool,
    Int8 "int8" Signed i8, Int16 "int16" Signed i16, Int32 "int32" Signed i32, Int64 "int64" Signed i64,
    UInt8 "uint8" Unsigned u8, UInt16 "uint16" Unsigned u16, UInt32 "uint32" Unsigned u32, UInt64 "uint64" Unsigned u64,
    Float32 "float32" Float f32, Float64 "float64" Float f64,
    Complex64 "complex64" Complex Complex32, Complex128 "complex128" Complex Complex64
}

/// Evaluates an expression, or one of three, with `$t` as the Rust type of a [`DType`]. A boolean is a `u8` that is 0 or 1.
macro_rules! by_type {
    ($dtype:expr, $t:ident, integer => $integer:expr, float => $float:expr, complex => $complex:expr $(,)?) => {
        $crate::dtype::by_type!(@match $dtype, $t,
            Bool u8 => $integer, UInt8 u8 => $integer, UInt16 u16 => $integer, UInt32 u32 => $integer,
            UInt64 u64 => $integer, Int8 i8 => $integer, Int16 i16 => $integer, Int32 i32 => $integer,
            Int64 i64 => $integer, Float32 f32 => $float, Float64 f64 => $float,
            Complex64 num_complex::Complex32 => $complex, Complex128 num_complex::Complex64 => $complex)
    };
    ($dtype:expr, $t:ident, $any:expr) => {
        $crate::dtype::by_type!($dtype, $t, integer => $any, float => $any, complex => $any)
    };
    (@match $dtype:expr, $t:ident, $($name:ident $rust:ty => $body:expr),*) => {
        match $dtype {
            $($crate::dtype::DType::$name => {
                #[allow(dead_code)]
                type $t = $rust;
                $body
            })*
        }
    };
}
pub(crate) use by_type;

/// Evaluates `$body` with `$t` as a plain type that is `$size` bytes wide, for code that only moves elements.
macro_rules! by_size {
    ($size:expr, $t:ident, $body:expr) => {
        $crate::dtype::by_size!(@match $size, $t, $body, 1 => u8, 2 => u16, 4 => u32, 8 => u64, _ => [u64; 2])
    };
    (@match $size:expr, $t:ident, $body:expr, $($bytes:pat => $word:ty),*) => {
        match $size {
            $($bytes => {
                type $t = $word;
                $body
            })*
        }
    };
}
pub(crate) use by_size;

impl DType {
    pub(crate) fn of(kind: Kind, size: usize) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| (dtype.kind(), dtype.size()) == (kind, size))
    }

    /// Fails unless it is the type of `T`.
    #[doc(hidden)]
    pub fn expect<T: Element>(self) -> Result<()> {
        if self == T::DTYPE {
            Ok(())
        } else {
            plan_err!("the array holds {self}, and not {}; convert it with astype", T::DTYPE)
        }
    }

    pub(crate) fn is_inexact(self) -> bool {
        self.kind() >= Kind::Float
    }

    /// The type of a complex number's parts. Any other type is its own.
    pub(crate) fn part(self) -> Self {
        match self {
            Self::Complex64 => Self::Float32,
            Self::Complex128 => Self::Float64,
            real => real,
        }
    }

    /// The type in which values of both meet, as `numpy.promote_types` has it.
    pub fn promote(self, other: Self) -> Self {
        let (low, high) = if self.kind() <= other.kind() { (self, other) } else { (other, self) };
        let needed = match (low.kind(), high.kind()) {
            (Kind::Bool, _) => 1,
            (a, b) if a == b => low.size(),
            (Kind::Unsigned, Kind::Signed) | (Kind::Float, _) => 2 * low.size(),
            (_, Kind::Float) => (2 * low.size()).min(8),
            _ => (4 * low.size()).min(16),
        };
        Self::of(high.kind(), needed.max(high.size())).unwrap_or(Self::Float64)
    }

    /// The type that holds a column of `data_type`. A decimal becomes a float.
    pub(crate) fn of_column(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Float16 => Some(Self::Float32),
            decimal if decimal.is_decimal() => Some(Self::Float64),
            plain => Self::ALL.iter().copied().find(|dtype| dtype.column().as_ref() == Some(plain)),
        }
    }

    /// The type of a column of these values. Complex numbers have none.
    pub(crate) fn column(self) -> Option<DataType> {
        Some(match self {
            Self::Bool => DataType::Boolean,
            Self::Int8 => DataType::Int8,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::UInt8 => DataType::UInt8,
            Self::UInt16 => DataType::UInt16,
            Self::UInt32 => DataType::UInt32,
            Self::UInt64 => DataType::UInt64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Complex64 | Self::Complex128 => return None,
        })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = DataFusionError;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name).ok_or_else(|| {
            failure!(
                Unsupported,
                "an array holds booleans, integers, float32, float64 or complex numbers, and not {name}"
            )
        })
    }
}
