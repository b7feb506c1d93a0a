//! As it places shuffles and sorts, DataFusion works out the statistics of each operator's input anew, from the leaves
//! up. That takes time that grows with the square of a plan's depth. So while it runs, a deep plan keeps them at every
//! few levels.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use swathe_core::{OperatorKind, Plan};

/// Only operators with more levels than this below them keep statistics, and then those at each multiple of `STEP`.
const DEEP: usize = 48;
const STEP: usize = 8;

/// Runs `rule` on `plan`.
pub(super) fn with_kept_statistics(plan: Plan, rule: impl FnOnce(Plan) -> Result<Plan>) -> Result<Plan> {
    let (plan, depth) = keep(plan)?;
    let drop = |plan: Plan| {
        Ok(plan
            .downcast_ref::<KeptStatisticsExec>()
            .map(|kept| Arc::clone(&kept.input))
            .map_or(Transformed::no(plan), Transformed::yes))
    };
    if depth > DEEP { rule(plan)?.transform_up(drop).data() } else { rule(plan) }
}

/// Also gives the depth, which stays at a multiple of `STEP` until an operator there has kept its statistics.
fn keep(plan: Plan) -> Result<(Plan, usize)> {
    let inputs = plan.children().into_iter().cloned().map(keep).collect::<Result<Vec<_>>>()?;
    let (inputs, depths): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
    let (plan, depth) = (replace_children_if_necessary(plan, inputs)?, depths.into_iter().max().unwrap_or(0));
    if depth < DEEP || !depth.is_multiple_of(STEP) {
        return Ok((plan, depth + 1));
    }
    // The rule looks for sorts, limits and exchanges directly below other operators.
    if !matches!(OperatorKind::of(&plan), OperatorKind::HashJoin | OperatorKind::Projection) {
        return Ok((plan, depth));
    }
    let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?;
    Ok((Arc::new(KeptStatisticsExec { input: plan, statistics }), depth + 1))
}

#[derive(Debug)]
struct KeptStatisticsExec {
    input: Plan,
    statistics: Arc<Statistics>,
}

impl DisplayAs for KeptStatisticsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for KeptStatisticsExec {
    fn name(&self) -> &str {
        "KeptStatisticsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: inputs.remove(0), statistics: Arc::clone(&self.statistics) }))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&self.statistics))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("kept statistics were left in a plan")
    }
}
