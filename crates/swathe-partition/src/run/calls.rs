//! Hands partitions and groups to a user's function.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{exec_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use swathe_core::batches::{bytes_of, compact_batch};

use super::{PartitionPlan, TaskEnv};
use crate::Partition;
use crate::batches::{Batches, coalesced, concat_all, deferred, stream_of};
use crate::functions::{FunctionBody, FunctionCode, FunctionSpec};
use crate::keys::{SortKey, ties, values_of};
use crate::map::SizedMap;
use crate::wire::Shared;

/// The results of groups are passed on in batches of about this size.
const GROUPS_BYTES: usize = 256 << 10;
const GROUPS_AT_ONCE: usize = 1024;

/// A user's function, with the plans of the rows that it is given.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FunctionInput {
    pub function: FunctionSpec,
    pub rows: Shared<PartitionPlan>,
    pub mapped: Option<SizedMap>,
    pub overlap_rows: Option<Shared<PartitionPlan>>,
}

impl FunctionInput {
    pub async fn load(&self, index: usize, task: &TaskEnv) -> Result<(Partition, MemoryReservation)> {
        let memory = MemoryConsumer::new("a function's partition").register(task.context.memory_pool());
        let rows = whole(PartitionPlan::partition(&self.rows, index, task), self.rows.schema(), &memory).await?;
        let mut partition =
            Partition { mapped: self.mapped, ..partition(&self.function, rows, (index, self.rows.count)) };
        if let Some(overlap_rows) = &self.overlap_rows {
            partition.set_overlap_rows(
                &whole(PartitionPlan::partition(overlap_rows, index, task), overlap_rows.schema(), &memory).await?,
            )?;
        }
        Ok((partition, memory))
    }

    pub(super) fn call(input: &Shared<Self>, index: usize, task: &TaskEnv) -> Batches {
        let (input, task) = (input.clone(), task.clone());
        deferred(async move {
            let (partition, _memory) = input.load(index, &task).await?;
            Ok(stream_of(vec![call(&input.function, &*input.function.body()?, &partition, input.function.keeps_rows)?]))
        })
    }
}

/// Concatenates `rows` into one batch, reserving memory for it. A single batch is neither copied nor reserved.
pub(super) async fn whole(mut rows: Batches, schema: &SchemaRef, memory: &MemoryReservation) -> Result<RecordBatch> {
    let (mut batches, mut uncounted) = (Vec::new(), 0);
    while let Some(batch) = rows.try_next().await? {
        let batch = compact_batch(&batch)?;
        uncounted += bytes_of(&batch);
        batches.push(batch);
        if batches.len() > 1 && memory.try_grow(std::mem::take(&mut uncounted)).is_err() {
            return Err(exec_datafusion_err!(
                "out of memory: a function is given a whole partition at once; repartition into smaller ones, or raise the memory limit"
            ));
        }
    }
    concat_all(schema, &batches)
}

pub(super) fn partition(function: &FunctionSpec, rows: RecordBatch, (index, count): (usize, usize)) -> Partition {
    let argument = function.argument.as_deref().map(|rows| rows.0.clone());
    Partition {
        rows,
        index,
        count,
        argument,
        overlap: (0, 0),
        group_rows: Vec::new(),
        mapped: None,
        overlap_rows: None,
    }
}

pub(super) fn call(
    function: &FunctionSpec,
    body: &FunctionBody,
    partition: &Partition,
    keeps_rows: bool,
) -> Result<RecordBatch> {
    call_at(function, body, partition, keeps_rows, &format!(", in partition {},", partition.index))
}

/// Calls `function` on rows that are no frame's partition.
pub(crate) fn call_on_rows(function: &FunctionSpec, rows: RecordBatch, place: &str) -> Result<RecordBatch> {
    call_at(function, &*function.body()?, &partition(function, rows, (0, 1)), false, place)
}

fn call_at(
    function: &FunctionSpec,
    body: &FunctionBody,
    partition: &Partition,
    keeps_rows: bool,
    place: &str,
) -> Result<RecordBatch> {
    let FunctionCode::Partitions(code) = &body.code else {
        return internal_err!("'{}' takes no partitions", function.name);
    };
    let result = function.guard(&place, || code(partition))?;
    function.checked(&place, result, keeps_rows.then_some(partition.rows.num_rows()))
}

/// Calls `function` on each run of equal `keys`. `rows` must be sorted by them.
pub(super) fn by_group(
    rows: Batches,
    function: &FunctionSpec,
    keys: Vec<SortKey>,
    place: (usize, usize),
) -> Result<Batches> {
    let (function, body, mut open) = (function.clone(), function.body()?, Vec::<RecordBatch>::new());
    // The last group of a batch stays open, since it may continue in the next batch.
    let groups = move |batch: Option<Result<RecordBatch>>| {
        let mut closed = Vec::new();
        let Some(batch) = batch.transpose()? else { return Ok(vec![std::mem::take(&mut open)]) };
        for (run, position) in ties(&values_of(&keys, &batch))?.into_iter().zip(0..) {
            let group = batch.slice(run.start, run.len());
            let goes_on = match open.last().filter(|_| position == 0) {
                Some(last) => {
                    let pair = concat_all(last.schema_ref(), &[last.slice(0, 1), group.slice(0, 1)])?;
                    ties(&values_of(&keys, &pair))?.len() == 1
                }
                None => false,
            };
            if !goes_on {
                closed.push(std::mem::take(&mut open));
            }
            open.push(group);
        }
        Result::<_>::Ok(closed)
    };
    let groups = rows.map(Some).chain(stream::iter([None])).map(groups);
    // A Python function gets many groups in one message, since each message takes longer than a small group.
    let at_once = if function.pickle.is_some() { GROUPS_AT_ONCE } else { 1 };
    let calls = groups.map_ok(move |mut closed| {
        closed.retain(|group| !group.is_empty());
        stream::iter(closed).chunks(at_once).map(Ok)
    });
    let one = move |groups: Result<Vec<Vec<RecordBatch>>>| {
        let groups = groups?;
        let group_rows = groups.iter().map(|group| group.iter().map(RecordBatch::num_rows).sum()).collect();
        let rows = concat_all(groups[0][0].schema_ref(), &groups.concat())?;
        call(&function, &body, &Partition { group_rows, ..partition(&function, rows, place) }, function.keeps_rows)
    };
    Ok(coalesced(calls.try_flatten().map(one).boxed(), GROUPS_BYTES))
}
