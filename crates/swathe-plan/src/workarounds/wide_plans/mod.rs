//! Several of DataFusion's rules take time that grows with the square of a plan's columns. For a wide plan, those that
//! it can do without are skipped, and the others are done with an index.

mod pruning;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, JoinType};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::analyzer::type_coercion::{TypeCoercion, TypeCoercionRewriter};
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};
use swathe_core::any_node;
use swathe_core::wide::{IndexedSchema, WIDE_COLUMNS, is_wide, with_new_schema};

pub(crate) use pruning::PruneColumns;

/// Whether `plan` is wide, and has only the nodes that this module knows, with no subquery in them.
fn is_wide_and_plain(plan: &LogicalPlan) -> bool {
    use LogicalPlan::*;
    let is_plain = |node: &LogicalPlan| match node {
        Join(join) => !matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark),
        Projection(_) | Aggregate(_) | Filter(_) | Sort(_) | Limit(_) | Window(_) | SubqueryAlias(_) | TableScan(_) => {
            true
        }
        other => matches!(other, EmptyRelation(_)),
    };
    any_node(plan, is_wide) && !any_node(plan, |node| !is_plain(node))
}

/// A rule that no plan needs, for plans that are not wide.
#[derive(Debug)]
pub struct UnlessWide<R>(pub R);

impl<R: OptimizerRule> OptimizerRule for UnlessWide<R> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        // A table's scan is quick however wide it is, and it narrows once its unread columns are dropped.
        let is_slow = |node: &LogicalPlan| {
            !matches!(node, LogicalPlan::TableScan(_)) && node.schema().fields().len() > WIDE_COLUMNS
        };
        let is_skipped = if self.apply_order().is_some() { is_slow(&plan) } else { any_node(&plan, is_slow) };
        if is_skipped { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}

/// DataFusion's `TypeCoercion`. In a wide plan, it is shown only the columns that each expression reads.
#[derive(Debug, Default)]
pub struct CoerceTypes(TypeCoercion);

fn coerce(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match &node {
        LogicalPlan::TableScan(scan) if scan.filters.is_empty() => return Ok(Transformed::no(node)),
        LogicalPlan::TableScan(scan) => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?
        }
        other => merge_schema(&other.inputs()),
    };
    if let LogicalPlan::Filter(filter) = &mut node {
        filter.predicate = std::mem::take(&mut filter.predicate).cast_to(&DataType::Boolean, &schema)?;
    }
    let (columns, names) = (IndexedSchema::new(&schema), NamePreserver::new(&node));
    let coerced = node.map_expressions(|value| {
        if matches!(value, Expr::Column(_)) {
            return Ok(Transformed::no(value));
        }
        let (name, read) = (names.save(&value), columns.of(&value)?);
        Ok(value.rewrite(&mut TypeCoercionRewriter::new(&read))?.update_data(|value| name.restore(value)))
    })?;
    with_new_schema(TypeCoercionRewriter::new(&schema).coerce_plan(coerced.data)?).map(Transformed::yes)
}

impl AnalyzerRule for CoerceTypes {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        if is_wide_and_plain(&plan) { plan.transform_up(coerce).data() } else { self.0.analyze(plan, options) }
    }
}
