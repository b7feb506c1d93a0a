//! From a table that a kernel wrote to an Arrow batch.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayData, ArrayRef, BooleanArray, Int64Array, NullArray, RecordBatch, RecordBatchOptions, StringViewArray,
    make_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, SchemaRef};

use super::table::Table;
use crate::cuda::{Column, Stream};
use crate::error::{GpuError, GpuResult};
use crate::support::{SHORT_TEXT_BYTES, ValueKind};

pub(crate) fn download(stream: &Stream, table: &Table, schema: &SchemaRef) -> GpuResult<RecordBatch> {
    let heap = table.export_text(stream)?;
    // Arrow's offsets would not reach its end. Fewer rows at a time will do.
    if heap.as_ref().is_some_and(|heap| heap.bytes() > i32::MAX as usize) {
        return Err(GpuError::OutOfMemory);
    }
    let mut parts: Vec<_> = heap.iter().map(|heap| (heap, heap.bytes())).collect();
    for column in table.columns.values() {
        parts.push((&column.values, table.rows * column.width));
        parts.extend(column.valid.iter().map(|valid| (valid, table.rows)));
    }
    let mut parts = stream.download(&parts)?.into_iter();
    let (heap, mut arrays) = (heap.and_then(|_| parts.next()), Vec::new());
    for (column, field) in table.columns.values().zip(schema.fields()) {
        let Some(values) = parts.next() else { break };
        let valid = column.valid.as_ref().and_then(|_| parts.next());
        let nulls = valid.map(|valid| NullBuffer::new(flags(&valid))).filter(|nulls| nulls.null_count() > 0);
        arrays.push(array(values, nulls, table.rows, field.data_type(), heap.as_ref())?);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(table.rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), arrays, &options)?)
}

/// The first `rows` of a stored column of integers, dates or timestamps. A NULL becomes some number.
pub(crate) fn download_integers(stream: &Stream, column: &Column, kind: ValueKind, rows: usize) -> GpuResult<ArrayRef> {
    let bytes = stream.download(&[(&column.values, rows * column.width)])?.pop().unwrap_or_default();
    // A packed column has no negative value.
    let is_signed = column.width == kind.bytes() && !matches!(kind, ValueKind::Integer { signed: false, .. });
    let number = |value: &[u8]| {
        let sign = -i64::from(is_signed && value[value.len() - 1] >= 0x80);
        value.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte))
    };
    Ok(Arc::new(bytes.chunks(column.width).map(number).collect::<Int64Array>()))
}

fn flags(bytes: &[u8]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(bytes.len(), |row| bytes[row] != 0)
}

fn array(
    values: Buffer,
    nulls: Option<NullBuffer>,
    rows: usize,
    data_type: &DataType,
    heap: Option<&Buffer>,
) -> GpuResult<ArrayRef> {
    Ok(match ValueKind::of(data_type) {
        _ if data_type.is_null() => Arc::new(NullArray::new(rows)),
        Ok(ValueKind::Boolean) => Arc::new(BooleanArray::new(flags(&values), nulls)),
        Ok(ValueKind::Text) => {
            let in_arrow = |&text: &u128| match text as u32 as usize {
                ..=SHORT_TEXT_BYTES => text,
                _ => text >> 64 << 96 | u128::from(text as u64),
            };
            let views = values.typed_data::<u128>().iter().map(in_arrow).collect();
            let buffers: Vec<_> = heap.into_iter().cloned().collect();
            cast(&StringViewArray::try_new(views, buffers, nulls)?, data_type)?
        }
        _ => make_array(ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls).build()?),
    })
}
