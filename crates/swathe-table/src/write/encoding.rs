//! Rows as one row group of Parquet, or as text. This is most of a write's work, and touches no file, so any thread can do it.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowWriterOptions, compute_leaves};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::schema::types::ColumnPath;
use swathe_core::batch_size::BatchSize;
use swathe_core::relabel::relabel;

use super::{WriteShape, options};

/// The writer checks a page's size only after this much.
const PAGE_STEP: BatchSize = BatchSize { rows: 8192, bytes: 4 << 20 };
const SAMPLE_ROWS: usize = 2048;
/// A dictionary is built for a column whose values each come about this many times.
const LEAST_REPEATS: usize = 5;

pub(super) enum Encoded {
    RowGroup(Vec<ArrowColumnChunk>),
    Text(Vec<u8>),
}

/// `schema` is that of the files.
pub(super) fn encode(shape: &WriteShape, schema: &SchemaRef, batches: &[RecordBatch]) -> Result<Encoded> {
    match &shape.text {
        Some(text) => text.rows(batches).map(Encoded::Text),
        None => row_group(schema, batches, options::compression(shape.layout.compression.as_deref())?)
            .map(Encoded::RowGroup),
    }
}

fn row_group(schema: &SchemaRef, batches: &[RecordBatch], compression: Compression) -> Result<Vec<ArrowColumnChunk>> {
    let step = batches.iter().map(|batch| PAGE_STEP.rows_like(batch)).min().unwrap_or(PAGE_STEP.rows);
    let mut properties = WriterProperties::builder().set_compression(compression).set_write_batch_size(step);
    for column in mostly_distinct(batches)? {
        properties =
            properties.set_column_dictionary_enabled(ColumnPath::from(schema.field(column).name().as_str()), false);
    }
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let (_, factory) =
        ArrowWriter::try_new_with_options(std::io::sink(), Arc::clone(schema), options)?.into_serialized_writer()?;

    // Column by column, so that one dictionary at a time is in the processor's cache.
    let (mut writers, mut first) = (factory.create_column_writers(0)?, 0);
    for (column, field) in schema.fields().iter().enumerate() {
        let mut count = 0;
        for batch in batches {
            let values = batch.column(column);
            let relabelled = field.data_type().is_nested().then(|| relabel(values, field.data_type())).transpose()?;
            let leaves = compute_leaves(field, relabelled.as_ref().unwrap_or(values))?;
            count = leaves.len();
            leaves.iter().zip(&mut writers[first..]).try_for_each(|(leaf, writer)| writer.write(leaf))?;
        }
        first += count;
    }
    Ok(writers.into_iter().map(|writer| writer.close()).collect::<Result<_, _>>()?)
}

/// The columns for which Parquet would fill a dictionary, and then give it up or gain nothing by it.
fn mostly_distinct(batches: &[RecordBatch]) -> Result<Vec<usize>> {
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    if rows < 2 * SAMPLE_ROWS {
        return Ok(Vec::new());
    }
    // Rows are drawn at random, so that some are neighbours. Evenly spaced ones would miss every run of equal values.
    let scattered =
        |draw: u64| ((u64::from(mur3::murmurhash3_x86_32(&draw.to_le_bytes(), 0)) * rows as u64) >> 32) as usize;
    let mut drawn: Vec<_> = (0..SAMPLE_ROWS as u64).map(scattered).collect();
    drawn.sort_unstable();
    drawn.dedup();
    let (mut batch, mut before) = (0, 0);
    let locate = |row: &usize| {
        while row - before >= batches[batch].num_rows() {
            (before, batch) = (before + batches[batch].num_rows(), batch + 1);
        }
        (batch, row - before)
    };
    let sample: Vec<_> = drawn.iter().map(locate).collect();
    // If each value comes `m` times, about `s * s * (m - 1) / (2 * rows)` of `s` draws repeat an earlier one.
    let enough = (sample.len() * sample.len() * (LEAST_REPEATS - 1) / (2 * rows)).min(sample.len() / 2);

    let mut distinct = Vec::new();
    for column in (0..batches[0].num_columns()).filter(|column| !batches[0].column(*column).data_type().is_nested()) {
        let values =
            interleave(&batches.iter().map(|batch| batch.column(column).as_ref()).collect::<Vec<_>>(), &sample)?;
        let mut hashes = vec![0; sample.len()];
        create_hashes([&values], &RandomState::default(), &mut hashes)?;
        let repeats = sample.len() - hashes.into_iter().collect::<HashSet<_>>().len();
        distinct.extend((repeats < enough).then_some(column));
    }
    Ok(distinct)
}
