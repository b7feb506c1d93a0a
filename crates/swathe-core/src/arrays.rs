//! Reads arrays of many types in one form.

use datafusion::arrow::array::{Array, AsArray, BinaryViewArray};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::error::Result;

/// Whether [`as_views`] takes a column of this type.
pub fn is_text_or_bytes(data_type: &DataType) -> bool {
    data_type.is_string() || matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}

/// The values of a column of text or bytes.
pub fn as_views(column: &dyn Array) -> Result<BinaryViewArray> {
    Ok(match column.data_type().is_string() {
        true => cast(column, &DataType::Utf8View)?.as_string_view().clone().to_binary_view(),
        false => cast(column, &DataType::BinaryView)?.as_binary_view().clone(),
    })
}

/// The values of a column whose type has the width of `T`.
pub fn native_values<T: ArrowNativeType>(column: &dyn Array) -> ScalarBuffer<T> {
    let data = column.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}
