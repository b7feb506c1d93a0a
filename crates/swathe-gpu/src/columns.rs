//! Between Arrow arrays and the bytes that kernels read and write.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, BooleanArray, StringViewArray, make_array};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;

use crate::codegen::{GroupColumn, Stored};
use crate::support::Kind;

/// The values of `pieces` end to end, and their validity bitmap if any is NULL.
pub(crate) fn encode(pieces: &[&ArrayRef], kind: Kind) -> Result<(Buffer, Option<Buffer>)> {
    let plain = |piece: &&ArrayRef| match kind {
        Kind::Boolean => cast(piece, &DataType::UInt8),
        Kind::Text => cast(piece, &DataType::Utf8View),
        _ => Ok(Arc::clone(piece)),
    };
    let pieces = pieces.iter().map(plain).collect::<Result<Vec<_>, _>>()?;
    let whole = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    let data = whole.to_data();
    let values = data.buffers()[0].slice_with_length(data.offset() * kind.bytes(), data.len() * kind.bytes());
    Ok((values, whole.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| nulls.inner().sliced())))
}

/// The bytes that [`encode`] would give for `literal`.
pub(crate) fn literal_bits(literal: &ScalarValue, kind: Kind) -> Result<u128> {
    let (bytes, _) = encode(&[&literal.to_array()?], kind)?;
    Ok(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte)))
}

/// One flag for each byte.
pub(crate) fn flags(bytes: &[u8]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(bytes.len(), |row| bytes[row] != 0)
}

/// The array of `data_type` whose values, in the layout of [`encode`], are `values`.
pub(crate) fn decode(values: Buffer, valid: BooleanBuffer, data_type: &DataType) -> Result<ArrayRef> {
    let (rows, nulls) = (valid.len(), Some(NullBuffer::new(valid)));
    Ok(match Kind::of(data_type) {
        Ok(Kind::Boolean) => Arc::new(BooleanArray::new(flags(&values), nulls)),
        Ok(Kind::Text) => {
            cast(&StringViewArray::try_new(ScalarBuffer::new(values, 0, rows), Vec::new(), nulls)?, data_type)?
        }
        _ => make_array(ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls).build()?),
    })
}

/// One column of `groups`, each of which is `stride` words long.
pub(crate) fn decode_groups(
    groups: &[u64],
    stride: usize,
    column: &GroupColumn,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let width = Kind::of(data_type).map(Kind::bytes).ok().or(data_type.primitive_width()).unwrap_or(0);
    let mut values = MutableBuffer::new(groups.len() / stride * width);
    for group in groups.chunks_exact(stride) {
        match column.stored {
            Stored::Bytes => {
                for (word, done) in group[column.word..].iter().zip((0..width).step_by(8)) {
                    values.extend_from_slice(&word.to_le_bytes()[..(width - done).min(8)]);
                }
            }
            Stored::Rank { kind, inverted } => {
                let rank = if inverted { !group[column.word] } else { group[column.word] };
                values.extend_from_slice(&unrank(rank, kind).to_le_bytes()[..width]);
            }
        }
    }
    let is_valid = |group: usize| column.valid.is_none_or(|(word, bits)| groups[group * stride + word] & bits != 0);
    decode(values.into(), BooleanBuffer::collect_bool(groups.len() / stride, is_valid), data_type)
}

/// Undoes `float_rank` and `signed_rank` of `kernels/values.cu`.
fn unrank(rank: u64, kind: Kind) -> i128 {
    const SIGN: u64 = 1 << 63;
    match kind {
        Kind::Boolean | Kind::Integer { signed: false, .. } => rank.into(),
        Kind::Float { bytes } => {
            let bits = if rank & SIGN == 0 { !rank } else { rank ^ SIGN };
            if bytes == 4 { (f64::from_bits(bits) as f32).to_bits().into() } else { bits.into() }
        }
        _ => ((rank ^ SIGN) as i64).into(),
    }
}
