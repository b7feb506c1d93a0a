//! Lets an operator run one of DataFusion's over a stream of its own.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use swathe_core::Plan;

use crate::batches::Batches;
use crate::narrow::with_batches_in_bytes;
use crate::operator::OperatorTask;

struct ReadOnce {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl std::fmt::Debug for ReadOnce {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.fmt(f)
    }
}

impl PartitionStream for ReadOnce {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let twice = || stream::iter([internal_err!("a stream was read twice")]).boxed();
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            self.batches.lock().take().unwrap_or_else(twice),
        ))
    }
}

/// A plan of one partition that gives `batches`, which are in `order`.
pub(crate) fn plan_of(schema: &SchemaRef, batches: Batches, order: Option<LexOrdering>) -> Result<Plan> {
    let rows = Arc::new(ReadOnce { schema: Arc::clone(schema), batches: Mutex::new(Some(batches)) });
    Ok(Arc::new(StreamingTableExec::try_new(Arc::clone(schema), vec![rows], None, order, false, None)?))
}

impl OperatorTask {
    /// Sorts `batches` within the memory limit.
    pub fn sorted(&self, schema: &SchemaRef, batches: Batches, order: LexOrdering) -> Result<Batches> {
        let sort = with_batches_in_bytes(Arc::new(SortExec::new(order, plan_of(schema, batches, None)?)))?;
        let (sorted, spilled) = (sort.execute(0, Arc::clone(&self.context))?, self.spilled_bytes.clone());
        let count_spills = stream::once(async move {
            spilled.add(sort.metrics().and_then(|metrics| metrics.spilled_bytes()).unwrap_or(0));
        });
        Ok(sorted.chain(count_spills.filter_map(|()| std::future::ready(None))).boxed())
    }
}
