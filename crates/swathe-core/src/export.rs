//! Rows in the types that other programs read.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use datafusion::error::Result;

use crate::batches::batch_of;

fn retyped(field: &FieldRef, change: fn(&DataType) -> DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(change(field.data_type())))
}

/// `kind`, with `change` applied to the types of its items or fields.
pub fn with_child_types(kind: &DataType, change: fn(&DataType) -> DataType) -> DataType {
    match kind {
        DataType::List(item) | DataType::ListView(item) => DataType::List(retyped(item, change)),
        DataType::LargeList(item) | DataType::LargeListView(item) => DataType::LargeList(retyped(item, change)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(retyped(item, change), *length),
        DataType::Map(entries, sorted) => DataType::Map(retyped(entries, change), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| retyped(field, change)).collect()),
        DataType::Dictionary(keys, values) => DataType::Dictionary(keys.clone(), Box::new(change(values))),
        other => other.clone(),
    }
}

fn type_without_views(kind: &DataType) -> DataType {
    match kind {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        other => with_child_types(other, type_without_views),
    }
}

/// `schema` with plain text and bytes in place of views, which most of pyarrow's functions refuse. The planner and the
/// operators need not agree on which columns may be NULL, so all may. A file's metadata describes that file, and is dropped.
pub fn without_views(schema: &Schema) -> SchemaRef {
    let field = |field: &FieldRef| Arc::unwrap_or_clone(retyped(field, type_without_views)).with_nullable(true);
    Arc::new(Schema::new(schema.fields().iter().map(field).collect::<Fields>()))
}

/// `batch` with the types of `schema`. A column that has its type already is not copied.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let pairs = batch.columns().iter().zip(schema.fields());
    let columns = pairs.map(|(column, field)| cast_with_options(column, field.data_type(), &strictly));
    batch_of(schema, columns.collect::<Result<_, _>>()?, batch.num_rows())
}
