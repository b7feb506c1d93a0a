//! Arrow's values as a kernel holds them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;

use crate::ir::ValueRange;
use crate::support::{SHORT_TEXT_BYTES, ValueKind};

pub(super) fn in_device_type(array: &ArrayRef, kind: ValueKind) -> Result<ArrayRef, ArrowError> {
    match kind {
        ValueKind::Boolean => cast(array, &DataType::UInt8),
        ValueKind::Text => cast(array, &DataType::Utf8View),
        _ => Ok(Arc::clone(array)),
    }
}

/// The values of a primitive array.
pub(super) fn raw(array: &ArrayRef, kind: ValueKind) -> Buffer {
    let data = array.to_data();
    data.buffers()[0].slice_with_length(data.offset() * kind.bytes(), data.len() * kind.bytes())
}

/// The text of `kernels/text.cu`, with an offset into `heap` for an address. A NULL is empty.
pub(super) fn view(text: &ArrayRef, row: usize, heap: &mut Vec<u8>) -> u128 {
    let text = text.as_string_view();
    let view = if text.is_valid(row) { text.views()[row] } else { 0 };
    if view as u32 as usize <= SHORT_TEXT_BYTES {
        return view;
    }
    let offset = heap.len() as u128;
    heap.extend_from_slice(text.value(row).as_bytes());
    offset << 64 | u128::from(view as u64)
}

/// The bytes of a long text are added to `heap`.
pub(crate) fn literal_bits(literal: &ScalarValue, kind: ValueKind, heap: &mut Vec<u8>) -> Result<u128, String> {
    Ok(array_bits(&literal.to_array().map_err(|error| error.to_string())?, kind, heap)?[0])
}

/// The same for each value of `array`.
pub(crate) fn array_bits(array: &ArrayRef, kind: ValueKind, heap: &mut Vec<u8>) -> Result<Vec<u128>, String> {
    let array = in_device_type(array, kind).map_err(|error| error.to_string())?;
    let values = (kind != ValueKind::Text).then(|| raw(&array, kind));
    let bits = |row: usize| match &values {
        _ if array.is_null(row) => 0,
        None => view(&array, row, heap),
        Some(values) => values[row * kind.bytes()..][..kind.bytes()]
            .iter()
            .rev()
            .fold(0, |bits, &byte| bits << 8 | u128::from(byte)),
    };
    Ok((0..array.len()).map(bits).collect())
}

/// The range of the one value that has these `bits`. It means nothing for floats and text.
pub(crate) fn literal_range(bits: u128, kind: ValueKind) -> ValueRange {
    let unused = if ValueRange::of_kind(kind).is_some_and(|all| all.least < 0) { 128 - 8 * kind.bytes() } else { 0 };
    let value = (bits << unused) as i128 >> unused;
    ValueRange::new(value, value)
}
