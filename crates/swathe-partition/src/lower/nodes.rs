//! Dispatches one partition step to the code that lowers its operation.

use datafusion::error::Result;

use super::Lowering;
use super::plans::is_partitioned;
use crate::node::{Operation, StepNode};
use crate::partition_set::PartitionSet;
use crate::run::NarrowOp;

impl Lowering<'_> {
    pub(super) async fn step(&self, step: &StepNode) -> Result<PartitionSet> {
        let input = match &step.operation {
            Operation::Source(source) => return self.source(source.as_ref(), step.schema.inner()).await,
            // A window sorts its input anyway, so ordinary operators may compute that.
            Operation::Window(_) if !is_partitioned(&step.input) => self.ordinary(&step.input).await?,
            _ => self.lower(&step.input).await?,
        };
        let (input, schema) = (input.select(&step.input_columns()?, step.reads.inner()), step.schema.inner());
        match &step.operation {
            Operation::Repartition(target) => self.repartition(input, target.clone()).await,
            Operation::Ordered(calls) if !calls.is_empty() => self.ordered(input, calls, schema).await,
            &Operation::Sample(fraction, seed) => Ok(input
                .then(schema, NarrowOp::Sample { fraction, seed })
                .filtered()
                .with_explain(format!("sample: {fraction}"))),
            Operation::Call(function, mode) => self.call(input, function, mode).await,
            Operation::Window(window) => self.windows(input, &step.reads, window).await,
            Operation::Ordered(_) | Operation::KeepPartitions | Operation::Source(_) => Ok(input),
        }
    }
}
