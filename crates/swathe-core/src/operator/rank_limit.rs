//! Tells a device that only the first rows of each window partition are wanted, before they are shuffled and sorted.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};

use super::{Operator, OperatorKind, Plan};

/// A row may be dropped if `rank` rows of its window partition sort strictly before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankLimit {
    /// The columns of the PARTITION BY.
    pub partition_by: Vec<usize>,
    /// The first column of the ORDER BY.
    pub order_by: usize,
    /// Its direction.
    pub descending: bool,
    /// The place of its NULLs.
    pub nulls_first: bool,
    /// The highest rank that is wanted.
    pub rank: usize,
    /// Whether rows that tie count as one, as for `dense_rank`.
    pub is_dense: bool,
}

/// Carries a [`RankLimit`]. It gives all rows, unless a device replaces it with an operator that drops some.
#[derive(Debug)]
pub struct RankLimitExec {
    /// The rows.
    pub input: Plan,
    /// Which of them are wanted.
    pub limit: RankLimit,
}

impl DisplayAs for RankLimitExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let names: Vec<_> = self.limit.partition_by.iter().map(|&key| schema.field(key).name().as_str()).collect();
        write!(f, "RankLimitExec: rank={}, partition_by=[{}]", self.limit.rank, names.join(", "))
    }
}

impl Operator for RankLimitExec {
    fn kind(&self) -> OperatorKind {
        OperatorKind::PassThrough
    }
}

crate::register_operator!(RankLimitExec);

impl ExecutionPlan for RankLimitExec {
    fn name(&self) -> &str {
        "RankLimitExec"
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), limit: self.limit.clone() }))
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

/// Serialises a [`RankLimitExec`].
#[derive(Debug)]
pub struct RankLimitCodec;

impl PhysicalExtensionCodec for RankLimitCodec {
    fn try_encode(&self, plan: Plan, bytes: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        match plan.downcast_ref::<RankLimitExec>() {
            Some(own) => serde_json::to_writer(bytes, &own.limit).map_err(|error| internal_datafusion_err!("{error}")),
            None => not_impl_err!("{} cannot be sent to a worker", plan.name()),
        }
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let ([input], Ok(limit)) = (inputs, serde_json::from_slice(bytes)) else {
            return Err(internal_datafusion_err!("a limit on ranks cannot be decoded"));
        };
        Ok(Arc::new(RankLimitExec { input: Arc::clone(input), limit }))
    }
}
