//! The operator through which a task reads a shuffle.

use std::fmt;
use std::sync::Arc;

use ballista_core::execution_plans::ShuffleReaderExec;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use swathe_core::Plan;
use swathe_core::batch_size::{BatchSize, Coalescer};

use super::Fetcher;

/// Replaces Ballista's shuffle reader. It streams through a [`Fetcher`], and coalesces small batches.
#[derive(Debug)]
pub(crate) struct ShuffleExec {
    pub planned: ShuffleReaderExec,
    pub fetcher: Fetcher,
}

impl DisplayAs for ShuffleExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.planned.fmt_as(format, f)
    }
}

impl ExecutionPlan for ShuffleExec {
    fn name(&self) -> &str {
        self.planned.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.planned.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        self.planned.statistics_from_inputs(inputs, args)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut locations = self.planned.partition[if self.planned.broadcast { 0 } else { partition }].clone();
        // Each partition starts with another worker, so that they do not all wait for one.
        let turn = locations.first().map_or(0, |first| first.partition_id.partition_id % locations.len());
        locations.sort_by(|a, b| a.executor_meta.id.cmp(&b.executor_meta.id));
        locations.rotate_left(turn);

        let batches = Coalescer::new(self.schema(), BatchSize::of(context.session_config()))
            .all(self.fetcher.apart().read(locations));
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}
