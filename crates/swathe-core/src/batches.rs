//! Building, compacting, measuring and serialising record batches.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, GenericListArray, OffsetSizeTrait, RecordBatch, RecordBatchOptions,
    StructArray, UInt32Array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{ByteViewType, DataType, Schema, SchemaRef, UInt32Type};
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::error::Result;

/// A batch of `rows` rows. Unlike `RecordBatch::try_new`, it allows no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// Copies string or binary views, at any depth, if most of the bytes in their buffers are unused.
pub fn compact(column: ArrayRef) -> ArrayRef {
    compacted(column.as_ref()).unwrap_or(column)
}

fn compacted(column: &dyn Array) -> Option<ArrayRef> {
    fn views<T: ByteViewType>(views: &GenericByteViewArray<T>) -> Option<ArrayRef> {
        let held: usize = views.data_buffers().iter().map(|buffer| buffer.capacity()).sum();
        (held > 0 && held > 2 * views.total_buffer_bytes_used()).then(|| Arc::new(views.gc()) as ArrayRef)
    }
    fn lists<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> Option<ArrayRef> {
        let items = compacted(&items_of(lists))?;
        let (field, offsets, _, nulls) = lists.clone().into_parts();
        Some(Arc::new(GenericListArray::<O>::new(field, OffsetBuffer::from_lengths(offsets.lengths()), items, nulls)))
    }
    match column.data_type() {
        DataType::Utf8View => views(column.as_string_view()),
        DataType::BinaryView => views(column.as_binary_view()),
        DataType::List(_) => lists(column.as_list::<i32>()),
        DataType::LargeList(_) => lists(column.as_list::<i64>()),
        DataType::Struct(fields) if !fields.is_empty() => {
            let (fields, members, nulls) = column.as_struct().clone().into_parts();
            Some(Arc::new(StructArray::new(fields, members.into_iter().map(compact).collect(), nulls)))
        }
        _ => None,
    }
}

/// The items of these lists, which may be a slice of more.
pub fn items_of<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> ArrayRef {
    let [first, last] = [0, lists.len()].map(|row| lists.value_offsets()[row].as_usize());
    lists.values().slice(first, last - first)
}

/// Compacts every column. A few string views can keep large buffers alive, which would be spilled or shuffled too.
pub fn compact_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    batch_of(batch.schema_ref(), batch.columns().iter().cloned().map(compact).collect(), batch.num_rows())
}

/// The bytes of a compact batch's own rows, even if it is a slice of a larger one.
pub fn bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column_bytes(column, Views::Held)).sum()
}

/// The same for any batch, as if it had been compacted.
pub fn used_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column_bytes(column, Views::Used)).sum()
}

/// Which bytes of a column of views are counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Views {
    Held,
    Used,
}

pub(crate) fn column_bytes(column: &dyn Array, counted: Views) -> usize {
    fn views<T: ByteViewType>(views: &GenericByteViewArray<T>, counted: Views) -> usize {
        let held = views.data_buffers().iter().map(|buffer| buffer.len()).sum::<usize>();
        16 * views.len()
            + if held > 0 && counted == Views::Used { held.min(views.total_buffer_bytes_used()) } else { held }
    }
    match column.data_type() {
        DataType::Utf8View => views(column.as_string_view(), counted),
        DataType::BinaryView => views(column.as_binary_view(), counted),
        DataType::List(_) => 4 * column.len() + column_bytes(&items_of(column.as_list::<i32>()), counted),
        DataType::LargeList(_) => 8 * column.len() + column_bytes(&items_of(column.as_list::<i64>()), counted),
        DataType::Struct(_) => column.as_struct().columns().iter().map(|member| column_bytes(member, counted)).sum(),
        other => match other.primitive_width() {
            Some(width) => width * column.len() + column.nulls().map_or(0, |nulls| nulls.len().div_ceil(8)),
            None => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size()),
        },
    }
}

/// The schema of the parts that [`divide`] gives.
pub fn without_last_column(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().split_last().map_or(&[][..], |(_, others)| others);
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// Divides `batch` by its last column, which has each row's partition and is left out. If the rows of each partition
/// are side by side already, nothing is copied.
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
