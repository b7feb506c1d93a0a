//! DataFusion 55 takes a column that is constant on one side of an outer join to be constant after it, though the
//! join pads that side with NULLs. It then drops sorts, and streams groups, by that column. So such a side is first
//! passed through an operator of which nothing is known.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, internal_datafusion_err, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, replace_children_if_necessary,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use crate::Plan;

/// The rule. It runs just before DataFusion decides which sorts and shuffles are needed.
#[derive(Debug)]
pub struct ForgetPaddedConstants;

impl PhysicalOptimizerRule for ForgetPaddedConstants {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|plan| {
            let hash = plan.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type);
            let padded = match hash.or(plan.downcast_ref::<NestedLoopJoinExec>().map(NestedLoopJoinExec::join_type)) {
                Some(JoinType::Left) => [false, true],
                Some(JoinType::Right) => [true, false],
                Some(JoinType::Full) => [true, true],
                _ => return Ok(Transformed::no(plan)),
            };
            let side = |(side, padded): (&Plan, bool)| -> Plan {
                let side = Arc::clone(side);
                if padded && !survives_padding(&side) { Arc::new(PaddedSideExec::new(side)) } else { side }
            };
            let sides = plan.children().into_iter().zip(padded).map(side).collect();
            replace_children_if_necessary(plan, sides).map(Transformed::yes)
        })
        .data()
    }

    fn name(&self) -> &str {
        "forget_padded_constants"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Two columns that were equal become NULL together. A constant or a computed value does not.
fn survives_padding(side: &Plan) -> bool {
    let known = side.equivalence_properties();
    known.constants().is_empty()
        && known.eq_group().iter().flat_map(|class| class.iter()).all(|expr| expr.is::<Column>())
}

#[derive(Debug)]
struct PaddedSideExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl PaddedSideExec {
    fn new(input: Plan) -> Self {
        let properties =
            input.properties().as_ref().clone().with_eq_properties(EquivalenceProperties::new(input.schema()));
        Self { input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for PaddedSideExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for PaddedSideExec {
    fn name(&self) -> &str {
        "PaddedSideExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}

/// Carries the rule's operator to workers, which would otherwise come to the same wrong conclusion.
#[derive(Debug)]
pub struct PaddedSideCodec;

impl PhysicalExtensionCodec for PaddedSideCodec {
    fn try_decode(
        &self,
        _: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let input = inputs.first().ok_or_else(|| internal_datafusion_err!("a join's side has no input"))?;
        Ok(Arc::new(PaddedSideExec::new(Arc::clone(input))))
    }

    fn try_encode(&self, plan: Plan, _: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        if plan.is::<PaddedSideExec>() { Ok(()) } else { not_impl_err!("{} cannot be sent to a worker", plan.name()) }
    }
}
