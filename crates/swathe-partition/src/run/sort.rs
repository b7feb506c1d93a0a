//! Sorts one partition. Rows that tie keep their order.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt, stream};
use swathe_plan::batches::{batch_of, bytes_of, compact_batch};

use super::operators::feed;
use super::{Task, position_field};
use crate::batches::{Batches, as_one, cut, extended, listed, taken};
use crate::keys::{Key, order, values_of};

/// Beside two copies of its rows: a key and a number for each, twice over.
const BYTES_PER_ROW: usize = 32;
/// Past this, Arrow's offsets into text could overflow.
const MOST_BYTES: usize = 2 << 30;

pub(super) async fn sorted(mut rows: Batches, schema: SchemaRef, keys: Vec<Key>, task: Task) -> Result<Batches> {
    let memory = MemoryConsumer::new("a partition's sort").with_can_spill(true).register(task.context.memory_pool());
    let mut batches = Vec::new();
    while let Some(batch) = rows.try_next().await? {
        let needed = 2 * bytes_of(&compact_batch(&batch)?) + BYTES_PER_ROW * batch.num_rows();
        batches.push(batch);
        if memory.try_grow(needed).is_err() || memory.size() > MOST_BYTES {
            drop(memory);
            return on_disk(listed(batches).chain(rows).boxed(), &schema, keys, task);
        }
    }
    let all = as_one(&schema, &std::mem::take(&mut batches))?;
    let sorted = taken(&all, order(&keys, &values_of(&keys, &all))?)?;
    memory.resize(memory.size().min(bytes_of(&sorted)));
    Ok(listed(vec![sorted]).inspect(move |_| _ = &memory).boxed())
}

/// With DataFusion's sort, which spills, and has to be given each row's position to be stable.
fn on_disk(rows: Batches, schema: &SchemaRef, keys: Vec<Key>, task: Task) -> Result<Batches> {
    let (width, own) = (schema.fields().len(), keys.iter().map(|key| schema.field(key.column).clone()));
    let keyed = extended(schema, own.chain([position_field()]));
    let options = keys.iter().map(Key::options).chain([SortOptions::default()]);
    let by = options
        .zip(width..)
        .map(|(options, at)| PhysicalSortExpr::new(Arc::new(Column::new(keyed.field(at).name(), at)), options));
    let by = LexOrdering::new(by).ok_or_else(|| internal_datafusion_err!("a sort has no keys"))?;

    let (mut next, target, batch_rows) = (0, Arc::clone(&keyed), task.context.session_config().batch_size());
    let mut with_keys = move |batch: RecordBatch| {
        // A slice of a longer batch would be counted as all of it.
        let batch = compact_batch(&taken(&batch, (0..batch.num_rows() as u32).collect())?)?;
        let positions: ArrayRef = Arc::new(UInt64Array::from_iter_values(next..next + batch.num_rows() as u64));
        next += batch.num_rows() as u64;
        batch_of(&target, [batch.columns(), &values_of(&keys, &batch), &[positions]].concat(), batch.num_rows())
    };
    let rows = rows.map_ok(move |batch| stream::iter(cut(batch, batch_rows)).map(Ok)).try_flatten();
    let sort = SortExec::new(by, feed(keyed, rows.map(move |batch: Result<_>| with_keys(batch?)).boxed())?);
    let (sorted, columns) = (sort.execute(0, Arc::clone(&task.context))?, (0..width).collect::<Vec<_>>());
    let count_spills = stream::once(async move {
        task.spilled.add(sort.metrics().and_then(|metrics| metrics.spilled_bytes()).unwrap_or(0));
        None
    });
    Ok(sorted
        .map(move |batch| Ok(batch?.project(&columns)?))
        .chain(count_spills.filter_map(std::future::ready))
        .boxed())
}
