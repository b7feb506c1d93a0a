//! Runs ordered operations, windows and `map_overlap` over materialised rows, one chunk at a time.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use swathe_core::batches::batch_of;
use swathe_core::{Demand, Device};

use super::{TaskEnv, calls, operators};
use crate::Partition;
use crate::batches::{Batches, deferred, renamed, stream_of};
use crate::chunk::{Chunk, LoadedChunk, between};
use crate::functions::FunctionSpec;
use crate::ordered::{OnGpu, OrderedCall};
use crate::reach::Reach;
use crate::subplan::Subplan;
use crate::wire::{IpcBatch, Shared};

/// What is computed on each chunk.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ChunkWork {
    /// Ordered operations, each of which adds a column.
    Ordered(Vec<OrderedCall>),
    /// DataFusion's window operators, over a placeholder leaf.
    Windows(Subplan),
    Call(FunctionSpec, Reach),
}

/// The chunks of each partition, and the work to do on them.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Chunked {
    pub input: IpcBatch,
    pub columns: Shared<Vec<usize>>,
    pub partitions: Vec<Vec<Chunk>>,
    pub work: ChunkWork,
    pub demand: Demand,
}

impl Chunked {
    pub(super) fn partition(chunked: &Shared<Self>, schema: &SchemaRef, index: usize, task: &TaskEnv) -> Batches {
        let (chunks, chunked, schema, task) =
            (0..chunked.partitions[index].len(), chunked.clone(), Arc::clone(schema), task.clone());
        let one = move |chunk| {
            let (chunked, schema, task) = (chunked.clone(), Arc::clone(&schema), task.clone());
            deferred(async move { chunked.work_on(index, chunk, &schema, &task).await.map(stream_of) })
        };
        stream::iter(chunks).flat_map(one).boxed()
    }

    async fn work_on(
        &self,
        index: usize,
        chunk: usize,
        schema: &SchemaRef,
        task: &TaskEnv,
    ) -> Result<Vec<RecordBatch>> {
        let (chunk, input) = (&self.partitions[index][chunk], self.input.schema_ref());
        let [before, own] =
            [&chunk.before, &chunk.own].map(|slices| slices.iter().map(|slice| slice.rows).sum::<usize>());
        let slices = [&chunk.before[..], &chunk.own, &chunk.after].concat();
        let batches = task.store.read(&slices, &self.columns).map(|batch| renamed(input, batch?)).try_collect().await?;
        let loaded = LoadedChunk { chunk, schema: input, batches, own: before..before + own };
        match &self.work {
            ChunkWork::Ordered(calls) => {
                let (placement, demand) = (task.store.placement.as_ref(), self.demand);
                let (gpu, mut added) =
                    (OnGpu { placement, demand, context: &task.context, usage: &task.usage }, Vec::new());
                for call in calls {
                    // The copies cost more than the work, so `auto` never chooses it.
                    let on_gpu = if demand.device == Device::Gpu { gpu.evaluate(call, &loaded).await? } else { None };
                    added.push(on_gpu.map_or_else(|| call.evaluate(&loaded), Ok)?);
                }
                let mut start = 0;
                let extend = |batch: RecordBatch| {
                    let (_, mut columns, rows) = batch.into_parts();
                    columns.extend(added.iter().map(|column| column.slice(start, rows)));
                    start += rows;
                    batch_of(schema, columns, rows)
                };
                loaded.batches((0, 0)).into_iter().map(extend).collect()
            }
            ChunkWork::Windows(plan) => {
                let all = operators::apply(plan.plan(&task.context)?, stream_of(loaded.batches), task)?;
                Ok(between(&all.try_collect::<Vec<_>>().await?, loaded.own))
            }
            ChunkWork::Call(function, reach) => {
                let memory = MemoryConsumer::new("a function's partition").register(task.context.memory_pool());
                let overlap = loaded.within(*reach)?;
                let rows = calls::whole(stream_of(loaded.batches(overlap)), input, &memory).await?;
                let partition =
                    Partition { overlap, ..calls::partition(function, rows, (index, self.partitions.len())) };
                Ok(vec![calls::call(function, &*function.body()?, &partition, true)?.slice(overlap.0, own)])
            }
        }
    }
}
