//! Building, compacting, measuring and serialising record batches.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions, UInt32Array,
};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{ByteViewType, Schema, SchemaRef, UInt32Type};
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::error::Result;

/// A batch of `rows` rows. Unlike `RecordBatch::try_new`, it allows no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// Copies a column of string or binary views if most of the bytes in its buffers are unused.
pub fn compact(column: ArrayRef) -> ArrayRef {
    fn copied<T: ByteViewType>(views: &GenericByteViewArray<T>) -> Option<ArrayRef> {
        let held: usize = views.data_buffers().iter().map(|buffer| buffer.capacity()).sum();
        (held > 0 && held > 2 * views.total_buffer_bytes_used()).then(|| Arc::new(views.gc()) as ArrayRef)
    }
    let text = column.as_string_view_opt().and_then(copied);
    text.or_else(|| column.as_binary_view_opt().and_then(copied)).unwrap_or(column)
}

/// Compacts every column. A few string views can keep large buffers alive, which would be spilled or shuffled too.
pub fn compact_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    batch_of(batch.schema_ref(), batch.columns().iter().cloned().map(compact).collect(), batch.num_rows())
}

/// The bytes of a compact batch's own rows, even if it is a slice of a larger one.
pub fn bytes_of(batch: &RecordBatch) -> usize {
    let own = |column: &ArrayRef| column.to_data().get_slice_memory_size();
    let text = |column: &ArrayRef| {
        let text = column.as_string_view_opt().map(GenericByteViewArray::data_buffers);
        let buffers = text.or(column.as_binary_view_opt().map(GenericByteViewArray::data_buffers));
        buffers.unwrap_or_default().iter().map(|buffer| buffer.len()).sum::<usize>()
    };
    let bytes = |column| own(column).map_or_else(|_| column.get_array_memory_size(), |own| own + text(column));
    batch.columns().iter().map(bytes).sum()
}

/// The schema of the parts that [`divide`] gives.
pub fn without_last_column(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().split_last().map_or(&[][..], |(_, others)| others);
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// Divides `batch` by its last column, which has each row's partition and is left out. If the rows of each partition are
/// side by side already, nothing is copied.
pub fn divide(batch: &RecordBatch) -> Result<Vec<(usize, RecordBatch)>> {
    let Some((numbers, columns)) = batch.columns().split_last() else { return Ok(Vec::new()) };
    let (schema, numbers) = (without_last_column(batch.schema_ref()), numbers.as_primitive::<UInt32Type>().values());
    let (mut parts, mut start) = (Vec::new(), 0);
    // Two divided batches may have been joined.
    if numbers.windows(2).filter(|pair| pair[0] > pair[1]).count() > 1 {
        let mut order: Vec<_> = (0..numbers.len() as u32).collect();
        order.sort_by_key(|&row| numbers[row as usize]);
        let sorted = take_arrays(batch.columns(), &UInt32Array::from(order), None)?;
        return divide(&batch_of(batch.schema_ref(), sorted, numbers.len())?);
    }
    let rows = batch_of(&schema, columns.to_vec(), numbers.len())?;
    for run in numbers.chunk_by(|a, b| a == b) {
        parts.push((run[0] as usize, rows.slice(start, run.len())));
        start += run.len();
    }
    Ok(parts)
}

/// Appends `batch` to `bytes` as a complete Arrow IPC stream.
pub fn write_ipc(batch: &RecordBatch, bytes: &mut Vec<u8>) -> Result<()> {
    let mut writer = StreamWriter::try_new(bytes, batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.finish()?)
}
