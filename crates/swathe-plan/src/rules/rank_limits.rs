//! Finds filters such as `row_number() OVER (…) <= 3`, and puts a [`RankLimitExec`] below the window's sort and shuffle.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, split_conjunction};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use swathe_core::order::has_digits;
use swathe_core::windows::{Function, WindowCall, windows_of};
use swathe_core::{OperatorKind, Plan, RankLimit, RankLimitExec, as_column, floats};

type Expr = Arc<dyn PhysicalExpr>;

pub(crate) fn limit_ranks(plan: Plan) -> Result<Plan> {
    let limit = |plan: Plan| {
        let Some(filter) = plan.downcast_ref::<FilterExec>() else { return Ok(Transformed::no(plan)) };
        for (column, rank) in split_conjunction(filter.predicate()).into_iter().filter_map(upper_bound) {
            if let Some(input) = below_window(filter.input(), column, rank)? {
                return replace_children_if_necessary(plan, vec![input]).map(Transformed::yes);
            }
        }
        Ok(Transformed::no(plan))
    };
    plan.transform_up(limit).data()
}

/// The column of a rank, which is unsigned until it is cast to BIGINT.
fn rank_column(expr: &Expr) -> Option<usize> {
    let cast = expr.downcast_ref::<CastExpr>().filter(|cast| *cast.cast_type() == DataType::Int64);
    as_column(cast.map_or(expr, CastExpr::expr))
}

/// A column, and a positive number that `condition` keeps it from exceeding.
fn upper_bound(condition: &Expr) -> Option<(usize, usize)> {
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let bound = comparison.right().downcast_ref::<Literal>()?.value();
    let bound =
        u64::try_from(bound.cast_to(&DataType::UInt64).ok().filter(|_| bound.data_type().is_integer())?).ok()?;
    let most = match comparison.op() {
        Operator::Eq | Operator::LtEq => bound,
        Operator::Lt => bound.checked_sub(1)?,
        _ => return None,
    };
    Some((rank_column(comparison.left())?, most as usize)).filter(|_| most > 0)
}

fn with_input(plan: &Plan, input: Option<Plan>) -> Result<Option<Plan>> {
    input.map(|input| replace_children_if_necessary(Arc::clone(plan), vec![input])).transpose()
}

/// `plan` with a limit below the window that computes `column`, if that is a rank.
fn below_window(plan: &Plan, column: usize, rank: usize) -> Result<Option<Plan>> {
    let ([input], None) = (&plan.children()[..], plan.fetch()) else { return Ok(None) };
    let limited = match (plan.downcast_ref::<ProjectionExec>(), OperatorKind::of(plan)) {
        (Some(projection), _) => match rank_column(&projection.expr()[column].expr) {
            Some(column) => below_window(input, column, rank)?,
            None => None,
        },
        (_, OperatorKind::StreamingWindow) => match limit_of(plan, input, column, rank) {
            Some(limit) => below_sort(input, limit, false)?,
            None => None,
        },
        (_, kind) if kind.only_moves_rows() => below_window(input, column, rank)?,
        _ => None,
    };
    with_input(plan, limited)
}

/// `None` unless every function of `window` is a rank in one order. Any other may need the rows that come later.
fn limit_of(window: &Plan, input: &Plan, result: usize, rank: usize) -> Option<RankLimit> {
    let (schema, all) = (input.schema(), windows_of(window));
    let own = all.get(result.checked_sub(schema.fields().len())?)?;
    let function = |window: &Arc<_>| WindowCall::physical(Arc::as_ref(window)).map(|call| call.function);
    let is_alike = all.iter().all(|other| {
        matches!(function(other), Some(Function::RowNumber | Function::Rank | Function::DenseRank))
            && (other.partition_by(), other.order_by()) == (own.partition_by(), own.order_by())
    });
    let first = own.order_by().first().filter(|_| is_alike)?;
    let float = first.expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.name() == floats::KEY);
    let order_by = as_column(float.map_or(&first.expr, |call| &call.args()[0]))?;
    let partition_by = own.partition_by().iter().map(as_column).collect::<Option<Vec<_>>>()?;
    partition_by.iter().chain([&order_by]).all(|&key| has_digits(schema.field(key).data_type())).then_some(())?;
    let (SortOptions { descending, nulls_first }, is_dense) =
        (first.options, function(own) == Some(Function::DenseRank));
    Some(RankLimit { partition_by, order_by, descending, nulls_first, rank, is_dense })
}

/// `plan` with `limit` below the operators that only move its rows, if one of those is a sort.
fn below_sort(plan: &Plan, limit: RankLimit, is_below: bool) -> Result<Option<Plan>> {
    let kind = OperatorKind::of(plan);
    match &plan.children()[..] {
        [input] if kind.only_moves_rows() && plan.fetch().is_none() => {
            with_input(plan, below_sort(input, limit, is_below || kind == OperatorKind::Sort)?)
        }
        _ => Ok(is_below.then(|| Arc::new(RankLimitExec { input: Arc::clone(plan), limit }) as Plan)),
    }
}
