//! What users' functions of arrays are given. They are `swathe-partition`'s functions of rows, with a row for each array: a
//! header in JSON, and the values in C order. `python/swathe/array/_messages.py` reads and writes the same rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch, StringArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use ndarray::{ArrayD, ArrayViewD};
use serde::{Deserialize, Serialize};
use swathe_partition::{Function, FunctionError, Map};

use crate::{DType, Dense, Element};

/// Where the values of a row are in their array.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Place {
    /// The shape of the whole array.
    pub whole: Vec<usize>,
    /// For a block, the index of its first element.
    pub start: Vec<isize>,
    /// For a rank's part, the map of each axis.
    pub maps: Vec<Map>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    dtype: DType,
    shape: Vec<usize>,
    #[serde(default)]
    place: Place,
}

/// The columns of what such a function takes and returns.
pub fn message_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("header", DataType::Utf8, true),
        Field::new("values", DataType::LargeBinary, true),
    ]))
}

pub(crate) fn to_message(arrays: &[Dense], place: &Place) -> Result<RecordBatch> {
    let header = |array: &Dense| {
        serde_json::json!(Header { dtype: array.dtype, shape: array.shape.clone(), place: place.clone() }).to_string()
    };
    let bytes = Dense::chained(DType::UInt8, arrays.iter().map(Dense::own_bytes).collect()).buffer;
    let values =
        LargeBinaryArray::try_new(OffsetBuffer::from_lengths(arrays.iter().map(Dense::byte_size)), bytes, None)?;
    let columns: Vec<ArrayRef> =
        vec![Arc::new(StringArray::from_iter_values(arrays.iter().map(header))), Arc::new(values)];
    Ok(RecordBatch::try_new(message_schema(), columns)?)
}

pub(crate) fn from_message(message: &RecordBatch) -> Result<Vec<(Dense, Place)>> {
    let (headers, values) = (message.column(0).as_string::<i32>(), message.column(1).as_binary::<i64>());
    let array = |row: usize| {
        let header: Header =
            serde_json::from_str(headers.value(row)).map_err(|error| internal_datafusion_err!("{error}"))?;
        let bytes =
            values.values().slice_with_length(values.value_offsets()[row] as usize, values.value_length(row) as usize);
        Ok((Dense::new(header.dtype, header.shape, bytes)?, header.place))
    };
    (0..message.num_rows()).map(array).collect()
}

/// One block of an array.
#[derive(Debug)]
#[non_exhaustive]
pub struct Block<'a, T> {
    /// Its values. In `map_overlap` they include the overlap.
    pub values: ArrayViewD<'a, T>,
    /// The index of its first element in the array. It is negative where the overlap is beyond the array's start.
    pub start: &'a [isize],
    /// The shape of the whole array.
    pub array_shape: &'a [usize],
}

/// A function for `map_blocks` and `map_overlap`. It is given a block of each array, and returns values of that shape.
pub fn block_function<T: Element, U: Element>(
    name: &str,
    code: impl Fn(&[Block<T>]) -> Result<ArrayD<U>, FunctionError> + Send + Sync + 'static,
) -> Function {
    Function::partitions(name, message_schema(), move |partition| {
        let arrays = from_message(partition.rows())?;
        let blocks = arrays.iter().map(|(values, place)| {
            Ok(Block { values: values.view()?, start: &place.start, array_shape: &place.whole })
        });
        Ok(to_message(&[code(&blocks.collect::<Result<Vec<_>>>()?)?.into()], &Place::default())?)
    })
}
