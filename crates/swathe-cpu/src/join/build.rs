//! Loads a join's build side. It is indexed in memory if it fits, and is otherwise spilled into buckets.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array, new_empty_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use swathe_core::buffer::Buffered;

use super::JoinSpec;
use super::index::{self, Index};
use super::ranges::RangeIndex;
use crate::batches::{batch_of, bytes_of, compact_batch, evaluate};
use crate::buckets::Buckets;
use crate::keys::{KeyFilter, KeySet};
use crate::operator::OperatorTask;

/// Row numbers have 32 bits, and Arrow's offsets into lists and plain strings have 31.
const MAX_ROWS: usize = 1 << 31;
const MAX_OFFSET_BYTES: usize = 1 << 31;
/// A larger runtime filter would miss the cache as often as the join itself.
const MAX_FILTER_BYTES: usize = 32 << 20;

/// Build rows in memory, with an index on their keys.
pub(super) struct BuildTable {
    pub rows: RecordBatch,
    /// Their mean size.
    pub row_bytes: usize,
    pub index: Index,
    pub ranges: Option<RangeIndex>,
    memory: MemoryReservation,
}

/// Collects batches for a [`BuildTable`], within the memory limit.
pub(super) struct BuildLoader {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    rows: usize,
    offset_bytes: usize,
    memory: MemoryReservation,
}

impl BuildLoader {
    pub fn new(schema: SchemaRef, memory: MemoryReservation) -> Self {
        Self { schema, batches: Vec::new(), rows: 0, offset_bytes: 0, memory }
    }

    /// The peak memory needed to concatenate and index `rows` rows that take `bytes` in all.
    pub fn peak(bytes: usize, rows: usize) -> usize {
        bytes + (bytes / 2).max(rows * index::BYTES_PER_ROW)
    }

    /// Adds `batch` and returns true if there is room. The first batch always fits, so a join progresses under any
    /// limit.
    pub fn add(&mut self, batch: &RecordBatch) -> bool {
        let has_offsets = |column: &&ArrayRef| {
            column.data_type().is_nested() || matches!(column.data_type(), DataType::Utf8 | DataType::Binary)
        };
        let offset_bytes = batch.columns().iter().filter(has_offsets).map(|column| column.to_data());
        let offset_bytes = offset_bytes.filter_map(|data| data.get_slice_memory_size().ok()).sum::<usize>();
        let bytes = Self::peak(bytes_of(batch), batch.num_rows());
        if self.batches.is_empty() {
            self.memory.grow(bytes);
        } else if self.rows + batch.num_rows() >= MAX_ROWS
            || self.offset_bytes + offset_bytes >= MAX_OFFSET_BYTES
            || self.memory.try_grow(bytes).is_err()
        {
            return false;
        }
        self.rows += batch.num_rows();
        self.offset_bytes += offset_bytes;
        self.batches.push(batch.clone());
        true
    }

    pub fn finish(self, spec: &JoinSpec) -> Result<BuildTable> {
        let mut parts = vec![Vec::new(); self.schema.fields().len()];
        for batch in self.batches {
            parts.iter_mut().zip(batch.columns()).for_each(|(parts, column)| parts.push(Arc::clone(column)));
        }
        let whole = |(parts, field): (Vec<ArrayRef>, &Arc<Field>)| match parts.is_empty() {
            true => Ok(new_empty_array(field.data_type())),
            false => concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>()),
        };
        let columns = parts.into_iter().zip(self.schema.fields()).map(whole).collect::<Result<_, _>>()?;
        let rows = batch_of(&self.schema, columns, self.rows)?;
        let mut index = Index::new(evaluate(&spec.build_keys, &rows)?, spec.nulls_match)?;
        let ranges = spec.inequalities.as_ref().and_then(|conditions| RangeIndex::new(conditions, &rows, &mut index));
        self.memory.resize(bytes_of(&rows) + index.bytes() + ranges.as_ref().map_or(0, RangeIndex::bytes));
        Ok(BuildTable { row_bytes: bytes_of(&rows) / self.rows.max(1), rows, index, ranges, memory: self.memory })
    }
}

/// Which build rows have found a match, in any partition.
pub(super) struct MatchedRows(Vec<AtomicU64>);

impl MatchedRows {
    #[inline(always)]
    pub fn has(&self, row: usize) -> bool {
        self.0[row / 64].load(Relaxed) >> (row % 64) & 1 == 1
    }

    #[inline(always)]
    pub fn set(&self, row: usize) {
        if !self.has(row) {
            self.0[row / 64].fetch_or(1 << (row % 64), Relaxed);
        }
    }
}

pub(super) enum BuildRows {
    InMemory(Box<BuildTable>),
    /// The batches of each bucket. If matches are recorded, an extra last column holds each row's number.
    Spilled(Vec<Vec<Buffered>>),
}

pub(super) struct BuildSide {
    pub rows: BuildRows,
    pub marks: Option<MatchedRows>,
}

impl BuildSide {
    /// Reads one partition of the build side, and fills `filters`, which has an entry for each key.
    pub async fn read(
        spec: &JoinSpec,
        task: &OperatorTask,
        partition: usize,
        filters: &[Option<KeyFilter>],
    ) -> Result<Self> {
        let mut input = task.read(0, partition)?;
        let mut loader = BuildLoader::new(task.inputs[0].schema(), task.memory("a join"));
        let mut next = None;
        while let Some(batch) = input.try_next().await? {
            let batch = compact_batch(&batch)?;
            if !loader.add(&batch) {
                next = Some(batch);
                break;
            }
        }
        let marks = |rows: usize| {
            spec.marks_build().then(|| MatchedRows((0..rows.div_ceil(64)).map(|_| AtomicU64::new(0)).collect()))
        };
        if next.is_none() {
            let table = loader.finish(spec)?;
            for (filter, key) in filters.iter().zip(table.index.keys()) {
                let set = filter.as_ref().and_then(|filter| Some((filter, KeySet::new(key, MAX_FILTER_BYTES)?)));
                if let Some((filter, set)) = set.filter(|(_, set)| table.memory.try_grow(set.bytes()).is_ok()) {
                    filter.get_or_init(|| set);
                }
            }
            return Ok(Self { marks: marks(table.rows.num_rows()), rows: BuildRows::InMemory(Box::new(table)) });
        }

        let (mut buckets, mut count) = (Buckets::new(task, &spec.build_keys, 0, 0), 0);
        let mut spill = |batch: RecordBatch| {
            let first = count;
            count += batch.num_rows();
            buckets.push(&if spec.marks_build() { numbered(&batch, first as u64)? } else { batch })
        };
        loader.batches.into_iter().chain(next).try_for_each(&mut spill)?;
        drop(loader.memory);
        while let Some(batch) = input.try_next().await? {
            spill(batch)?;
        }
        Ok(Self { marks: marks(count), rows: BuildRows::Spilled(buckets.finish()?) })
    }
}

fn numbered(batch: &RecordBatch, first: u64) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (batch.schema().fields().to_vec(), batch.columns().to_vec());
    fields.push(Arc::new(Field::new("row", DataType::UInt64, false)));
    columns.push(Arc::new(UInt64Array::from_iter_values(first..first + batch.num_rows() as u64)));
    batch_of(&Arc::new(Schema::new(fields)), columns, batch.num_rows())
}
