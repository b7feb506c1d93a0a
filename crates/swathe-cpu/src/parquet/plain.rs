//! Decodes selected values of a data page or a dictionary, in Parquet's plain encoding, into an Arrow array.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    ArrayData, ArrayRef, BinaryViewArray, BooleanArray, MAX_INLINE_VIEW_LEN, StringViewArray, make_array, make_view,
};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::error::Result;
use datafusion::parquet::basic::Type;
use datafusion::parquet::schema::types::ColumnDescriptor;

use super::damaged;
use super::hybrid::RowSelection;
use crate::simd::with_simd;

/// How a column is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// Booleans.
    Bit,
    /// Little-endian numbers.
    FourBytes,
    /// Little-endian numbers.
    EightBytes,
    /// Decimals of this many bytes.
    BigEndian(usize),
    /// Each value after its length.
    Text,
}

impl Storage {
    /// The bytes of a value, or for text those of its length.
    pub fn bytes(self) -> usize {
        match self {
            Self::Bit => 0,
            Self::FourBytes | Self::Text => 4,
            Self::EightBytes => 8,
            Self::BigEndian(width) => width,
        }
    }

    /// Returns `None` unless this reader can read the column as `wanted`. `stored` is its Arrow type in the file.
    pub(super) fn of(column: &ColumnDescriptor, stored: &DataType, wanted: &DataType) -> Option<Self> {
        use DataType::*;
        let stored = if let Dictionary(_, values) = stored { values } else { stored };
        Some(match (column.physical_type(), stored, wanted) {
            (Type::BYTE_ARRAY, Utf8 | LargeUtf8 | Utf8View, Utf8View) => Self::Text,
            (Type::BYTE_ARRAY, Binary | LargeBinary | BinaryView, BinaryView) => Self::Text,
            _ if stored != wanted => return None,
            (Type::BOOLEAN, Boolean, _) => Self::Bit,
            (Type::INT32, Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 | Date32 | Time32(_) | Decimal128(..), _)
            | (Type::FLOAT, Float32, _) => Self::FourBytes,
            (Type::INT64, Int64 | UInt64 | Timestamp(..) | Time64(_) | Duration(_) | Decimal128(..), _)
            | (Type::DOUBLE, Float64, _) => Self::EightBytes,
            (Type::FIXED_LEN_BYTE_ARRAY, Decimal128(..), _) if (1..=16).contains(&column.type_length()) => {
                Self::BigEndian(column.type_length() as usize)
            }
            _ => return None,
        })
    }
}

pub(super) struct Plain {
    storage: Storage,
    bytes: Bytes,
    pub count: u32,
    /// For text, where each value's length starts, and where the last value ends.
    starts: Vec<u32>,
    is_ascii: bool,
    /// The Arrow string views of a small dictionary, computed once. It is empty for anything else.
    views: Vec<u128>,
}

#[inline(always)]
fn pick<const N: usize, T: ArrowNativeType>(
    bytes: &[u8],
    rows: &RowSelection,
    base: u32,
    value: impl Fn([u8; N]) -> T,
) -> Buffer {
    let values = bytes.as_chunks::<N>().0;
    Buffer::from_vec(match rows {
        RowSelection::All(range) => {
            values[(range.start - base) as usize..(range.end - base) as usize].iter().map(|v| value(*v)).collect()
        }
        RowSelection::Listed(rows) => rows.iter().map(|row| value(values[(row - base) as usize])).collect::<Vec<T>>(),
    })
}

impl Plain {
    /// [`Storage::Bit`] has no bytes: its two values are false and true.
    pub fn new(storage: Storage, bytes: Bytes, count: u32) -> Result<Self> {
        if bytes.len() < storage.bytes() * count as usize {
            return Err(damaged("a page"));
        }
        let (mut starts, mut at) = (Vec::new(), 0);
        if storage == Storage::Text {
            starts.reserve(count as usize + 1);
            for _ in 0..count {
                starts.push(at as u32);
                let length = bytes.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(|| damaged("a text"))?;
                at += 4 + u32::from_le_bytes(*length) as usize;
            }
            starts.push(at as u32);
        }
        let is_ascii = storage == Storage::Text && bytes.is_ascii();
        let plain = Self { storage, bytes, count, starts, is_ascii, views: Vec::new() };
        if at <= plain.bytes.len() { Ok(plain) } else { Err(damaged("a text")) }
    }

    /// Prepares for the same values to be asked for again and again.
    pub fn for_dictionary(mut self, data_type: &DataType) -> Result<Self> {
        if self.storage == Storage::Text && self.count <= 1 << 12 {
            let all = RowSelection::All(0..self.count);
            self.check_text(&all, 0, data_type)?;
            self.views = all.map(|row| make_view(self.text(row), 0, self.starts[row as usize] + 4));
        }
        Ok(self)
    }

    /// Returns the values at `rows`. `base` is the row of the first value, and each `row - base` must be below
    /// [`Self::count`].
    pub fn get(
        &self,
        rows: &RowSelection,
        base: u32,
        data_type: &DataType,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let bytes = &self.bytes[..];
        let values = match (self.storage, data_type.primitive_width()) {
            (Storage::Text, _) => return self.get_text(rows, base, data_type, nulls),
            (Storage::Bit, _) => return Ok(Arc::new(BooleanArray::new(rows.map(|row| row == 1).into(), nulls))),
            (Storage::FourBytes, Some(1)) => pick(bytes, rows, base, |v| i32::from_le_bytes(v) as i8),
            (Storage::FourBytes, Some(2)) => pick(bytes, rows, base, |v| i32::from_le_bytes(v) as i16),
            (Storage::FourBytes, Some(4)) => pick(bytes, rows, base, i32::from_le_bytes),
            (Storage::FourBytes, _) => with_simd(|| pick(bytes, rows, base, |v| i128::from(i32::from_le_bytes(v)))),
            (Storage::EightBytes, Some(8)) => pick(bytes, rows, base, i64::from_le_bytes),
            (Storage::EightBytes, _) => with_simd(|| pick(bytes, rows, base, |v| i128::from(i64::from_le_bytes(v)))),
            (Storage::BigEndian(width), _) => Buffer::from_vec(rows.map(|row| {
                let rest = &bytes[(row - base) as usize * width..];
                let padded = rest
                    .first_chunk()
                    .copied()
                    .unwrap_or_else(|| std::array::from_fn(|byte| rest.get(byte).copied().unwrap_or(0)));
                i128::from_be_bytes(padded) >> (128 - 8 * width)
            })),
        };
        Ok(make_array(ArrayData::builder(data_type.clone()).len(rows.len()).add_buffer(values).nulls(nulls).build()?))
    }

    #[inline(always)]
    fn text(&self, value: u32) -> &[u8] {
        &self.bytes[self.starts[value as usize] as usize + 4..self.starts[value as usize + 1] as usize]
    }

    fn check_text(&self, rows: &RowSelection, base: u32, data_type: &DataType) -> Result<()> {
        let is_wrong = |row| simdutf8::basic::from_utf8(self.text(row - base)).is_err();
        match !self.is_ascii && *data_type == DataType::Utf8View && rows.map(is_wrong).contains(&true) {
            true => Err(damaged("the UTF-8 of a text")),
            false => Ok(()),
        }
    }

    #[allow(unsafe_code)]
    fn get_text(
        &self,
        rows: &RowSelection,
        base: u32,
        data_type: &DataType,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let whole = || Buffer::from(self.bytes.clone());
        let (views, buffer) = if self.views.is_empty() {
            self.check_text(rows, base, data_type)?;
            let lengths = rows.map(|row| self.text(row - base).len());
            let needed: usize = lengths.into_iter().filter(|length| *length > MAX_INLINE_VIEW_LEN as usize).sum();
            if needed * 2 > self.bytes.len() {
                (rows.map(|row| make_view(self.text(row - base), 0, self.starts[(row - base) as usize] + 4)), whole())
            } else {
                // The strings are copied, so that a few rows do not keep a whole page in memory.
                let mut copied = Vec::with_capacity(needed);
                let views = rows.map(|row| {
                    let (text, offset) = (self.text(row - base), copied.len() as u32);
                    if text.len() > MAX_INLINE_VIEW_LEN as usize {
                        copied.extend_from_slice(text);
                    }
                    make_view(text, 0, offset)
                });
                (views, Buffer::from_vec(copied))
            }
        } else {
            let has_long = self.views.iter().any(|view| *view as u32 > MAX_INLINE_VIEW_LEN);
            (rows.map(|row| self.views[row as usize]), if has_long { whole() } else { Buffer::default() })
        };
        let buffers: Vec<_> = Some(buffer).into_iter().filter(|buffer| !buffer.is_empty()).collect();
        // SAFETY: each view was made from bytes at its offset in the one buffer, and those of text were checked.
        Ok(unsafe {
            match data_type {
                DataType::Utf8View => Arc::new(StringViewArray::new_unchecked(views.into(), buffers, nulls)),
                _ => Arc::new(BinaryViewArray::new_unchecked(views.into(), buffers, nulls)),
            }
        })
    }
}
