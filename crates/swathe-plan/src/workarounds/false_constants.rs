//! DataFusion 55 drops sort keys, and streams groups, by a column that it knows to be constant or sorted. In four places
//! that gives wrong rows or an error, so there the rows pass through an operator of which nothing is known:
//!
//! - on a side of an outer join that gets padded with NULLs, after which the column is not constant;
//! - above a union whose branches each have their own constant, since the partitions of a top-k share one bound on
//!   the keys that are left;
//! - above a window such as a running `max`, which it takes to be sorted with its NULLs at the wrong end;
//! - above a condition such as `round(x) = x`, after which it replaces `x` with `round(x)`, and that with more.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, internal_datafusion_err, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::SetMonotonicity;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{AcrossPartitions, ConstExpr, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, replace_children_if_necessary,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use swathe_core::windows::{aggregate_of, windows_of};
use swathe_core::{OperatorKind, Plan};

/// The rule that hides false constants. It runs just before DataFusion decides which sorts and shuffles are needed.
#[derive(Debug)]
pub struct ForgetFalseConstants;

impl PhysicalOptimizerRule for ForgetFalseConstants {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|plan| {
            let varies = |constant: &ConstExpr| constant.across_partitions == AcrossPartitions::Heterogeneous;
            let has_varying_constant =
                plan.is::<UnionExec>() && plan.equivalence_properties().constants().iter().any(varies);
            if has_varying_constant || seems_sorted_by_a_window(&plan) || equates_a_value_with_its_part(&plan) {
                return Ok(Transformed::yes(Arc::new(ForgetConstantsExec::new(plan)) as Plan));
            }
            let hash = plan.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type);
            let padded = match hash.or(plan.downcast_ref::<NestedLoopJoinExec>().map(NestedLoopJoinExec::join_type)) {
                Some(JoinType::Left) => [false, true],
                Some(JoinType::Right) => [true, false],
                Some(JoinType::Full) => [true, true],
                _ => return Ok(Transformed::no(plan)),
            };
            let side = |(side, padded): (&Plan, bool)| -> Plan {
                let side = Arc::clone(side);
                if padded && !survives_padding(&side) { Arc::new(ForgetConstantsExec::new(side)) } else { side }
            };
            let sides = plan.children().into_iter().zip(padded).map(side).collect();
            replace_children_if_necessary(plan, sides).map(Transformed::yes)
        })
        .data()
    }

    fn name(&self) -> &str {
        "forget_false_constants"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// DataFusion derives an order from each aggregate that only grows or only shrinks as rows are added. It is right for a
/// running count, and derives none for a whole partition.
fn seems_sorted_by_a_window(plan: &Plan) -> bool {
    windows_of(plan).iter().any(|window| {
        let Some(aggregate) = aggregate_of(window.as_ref()) else { return false };
        let frame = window.get_window_frame();
        let is_safe = frame.start_bound.is_unbounded() && (frame.end_bound.is_unbounded() || !aggregate.is_nullable());
        aggregate.set_monotonicity() != SetMonotonicity::NotMonotonic && !is_safe
    })
}

fn equates_a_value_with_its_part(plan: &Plan) -> bool {
    plan.equivalence_properties().eq_group().iter().any(|class| {
        let mut operands = class.iter().flat_map(|expr| expr.children());
        operands.any(|operand| operand.exists(|part| Ok(class.contains(part))).unwrap_or(true))
    })
}

/// Two columns that were equal become NULL together. A constant or a computed value does not.
fn survives_padding(side: &Plan) -> bool {
    let known = side.equivalence_properties();
    known.constants().is_empty()
        && known.eq_group().iter().flat_map(|class| class.iter()).all(|expr| expr.is::<Column>())
}

#[derive(Debug)]
struct ForgetConstantsExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl ForgetConstantsExec {
    fn new(input: Plan) -> Self {
        let properties =
            input.properties().as_ref().clone().with_eq_properties(EquivalenceProperties::new(input.schema()));
        Self { input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for ForgetConstantsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl swathe_core::Operator for ForgetConstantsExec {
    fn kind(&self) -> OperatorKind {
        OperatorKind::PassThrough
    }
}

swathe_core::register_operator!(ForgetConstantsExec);

impl ExecutionPlan for ForgetConstantsExec {
    fn name(&self) -> &str {
        "ForgetConstantsExec"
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
pub struct ForgetConstantsCodec;

impl PhysicalExtensionCodec for ForgetConstantsCodec {
    fn try_decode(
        &self,
        _: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let input = inputs.first().ok_or_else(|| internal_datafusion_err!("an operator has no input"))?;
        Ok(Arc::new(ForgetConstantsExec::new(Arc::clone(input))))
    }

    fn try_encode(&self, plan: Plan, _: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        if plan.is::<ForgetConstantsExec>() {
            Ok(())
        } else {
            not_impl_err!("{} cannot be sent to a worker", plan.name())
        }
    }
}
