//! What a pass does with each partition, and the report that the client gets for it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::internal_err;
use datafusion::error::Result;
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use swathe_core::batches::{batch_of, bytes_of, compact_batch};

use super::PlannedKernel;
use super::{Partitioner, TaskEnv};
use crate::batches::{Batches, coalesced, concat_all, concat_arrays, rows_in, take_rows, unnamed_batch};
use crate::keys::{SortKey, values_of};
use crate::ordered::Running;
use crate::reach::ticks;
use crate::scramble;
use crate::wire::{IpcBatch, pack, unpack};

/// A job that consumes each partition and sends the client a report on it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Pass {
    /// Stores the rows, in batches of `piece_bytes` where memory allows, and reports their slices.
    Materialise { lease: u64, piece_bytes: usize },
    /// Stores the rows by target partition, and reports each slice with its target.
    ShuffleWrite { lease: u64, count: usize, partitioner: Partitioner },
    /// Reports the keys and position of one row in every `step`, or `None` if no row was drawn.
    Sample { keys: Vec<SortKey>, step: u64, starts: Vec<u64> },
    /// Reports one row, with the total of each running operation over its column. The partition must not be empty.
    Totals(Vec<(Running, usize)>),
    /// Reports the [`TimeBounds`] of a column.
    TimeBounds(usize),
    /// Reports the number of rows and bytes.
    Measure,
    /// Runs a task of a kernel, and reports what that has stored.
    Kernel(PlannedKernel),
}

/// The range of a time column in one partition, and whether it has NULLs or is out of order.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TimeBounds {
    /// The least and greatest value.
    pub bounds: Option<(i64, i64)>,
    pub has_null: bool,
    pub is_unsorted: bool,
}

pub(super) fn report_schema() -> SchemaRef {
    let fields =
        vec![Field::new("partition", DataType::UInt64, true), Field::new("report", DataType::LargeBinary, false)];
    Arc::new(Schema::new(fields))
}

/// Decodes the reports in partition order. Reports without a partition number arrive in that order already.
pub(crate) fn read_reports<T: DeserializeOwned>(batches: &[RecordBatch], count: usize) -> Result<Vec<T>> {
    let mut reports = Vec::new();
    for batch in batches {
        let numbers: &UInt64Array = batch.column(0).as_primitive();
        reports.extend(numbers.iter().zip(batch.column(1).as_binary::<i64>().iter().flatten()));
    }
    if reports.len() != count {
        return internal_err!("a pass over {count} partitions gave {} reports", reports.len());
    }
    reports.sort_by_key(|(number, _)| *number);
    reports.into_iter().map(|(_, report)| unpack(report)).collect()
}

impl Pass {
    pub async fn report(&self, rows: Batches, index: Option<usize>, task: &TaskEnv) -> Result<RecordBatch> {
        let report = self.run(rows, index.unwrap_or(0), task).await?;
        let columns: Vec<ArrayRef> = vec![
            Arc::new(UInt64Array::from(vec![index.map(|index| index as u64)])),
            Arc::new(LargeBinaryArray::from_iter_values([report])),
        ];
        batch_of(&report_schema(), columns, 1)
    }

    async fn run(&self, mut rows: Batches, index: usize, task: &TaskEnv) -> Result<Vec<u8>> {
        match self {
            Self::Materialise { lease, piece_bytes } => {
                let (mut rows, mut slices) = (coalesced(rows, task.store.buffer_bytes.min(*piece_bytes)), Vec::new());
                while let Some(batch) = rows.try_next().await? {
                    slices.extend(task.store.keep(*lease, &batch, &task.spilled)?);
                }
                pack(&slices)
            }
            Self::ShuffleWrite { lease, count, partitioner } => {
                pack(&partitioner.scatter((rows, index), (*lease, *count), task).await?)
            }
            Self::Sample { keys, step, starts } => pack(&sample(rows, keys, *step, starts[index]).await?),
            Self::Totals(totals) => {
                let batches: Vec<_> = rows.try_collect().await?;
                let total = |(running, column): &(Running, usize)| {
                    let each = batches.iter().map(|batch| running.total(batch.column(*column)));
                    running.total(&concat_arrays(&each.collect::<Result<Vec<_>>>()?)?)
                };
                pack(&Some(IpcBatch(unnamed_batch(totals.iter().map(total).collect::<Result<_>>()?, 1)?)))
            }
            Self::TimeBounds(column) => {
                let mut times = TimeBounds::default();
                while let Some(batch) = rows.try_next().await? {
                    let ticks = ticks(batch.column(*column))?;
                    times.has_null |= ticks.null_count() > 0;
                    for tick in ticks.iter().flatten() {
                        let (least, most) = times.bounds.unwrap_or((tick, tick));
                        times.is_unsorted |= tick < most;
                        times.bounds = Some((least.min(tick), most.max(tick)));
                    }
                }
                pack(&times)
            }
            Self::Kernel(kernel) => pack(&kernel.run(index, task).await?),
            Self::Measure => {
                let (mut count, mut bytes) = (0, 0);
                while let Some(batch) = rows.try_next().await? {
                    (count, bytes) = (count + batch.num_rows(), bytes + bytes_of(&compact_batch(&batch)?));
                }
                pack(&(count as u64, bytes as u64))
            }
        }
    }
}

/// Draws one row at random from each run of `step` rows, so that keys with that period do not bias the sample.
async fn sample(mut rows: Batches, keys: &[SortKey], step: u64, mut start: u64) -> Result<Option<IpcBatch>> {
    let mut samples = Vec::new();
    while let Some(batch) = rows.try_next().await? {
        let end = start + batch.num_rows() as u64;
        let drawn = (start / step..end.div_ceil(step)).map(|stratum| stratum * step + scramble(stratum) % step);
        let drawn: Vec<_> = drawn.filter(|position| (start..end).contains(position)).collect();
        let values = unnamed_batch(values_of(keys, &batch), batch.num_rows())?;
        let (_, mut columns, count) =
            take_rows(&values, drawn.iter().map(|at| (at - start) as u32).collect())?.into_parts();
        columns.push(Arc::new(UInt64Array::from(drawn)));
        samples.push(compact_batch(&unnamed_batch(columns, count)?)?);
        start = end;
    }
    (rows_in(&samples) > 0).then(|| concat_all(&samples[0].schema(), &samples).map(IpcBatch)).transpose()
}
