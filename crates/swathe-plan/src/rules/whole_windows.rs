//! Turns an aggregate over whole window partitions, such as `sum(x) OVER (PARTITION BY k)`, into a grouping and a join.
//! The rows then need no sort, and no shuffle if the groups are few.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunctionParams};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Window, WindowFunctionDefinition};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use swathe_core::order::has_digits;
use swathe_core::wide;

use super::filtered_arguments::guarded_by_filter;
use super::lookups::{Names, is_plain_scan, is_repeatable, look_up, name};

#[derive(Debug)]
pub(crate) struct LookUpWholeWindows;

/// The PARTITION BY of `call` and the same call as an aggregate, if its frame is the whole window partition.
fn as_aggregate(call: &Expr) -> Option<(Vec<Expr>, Expr)> {
    let Expr::WindowFunction(window) = call.clone().unalias_nested().data else { return None };
    let WindowFunctionDefinition::AggregateUDF(function) = window.fun else { return None };
    let WindowFunctionParams { args, partition_by, order_by, window_frame, filter, null_treatment, distinct } =
        window.params;
    let is_whole = window_frame.start_bound.is_unbounded() && window_frame.end_bound.is_unbounded();
    let aggregate = AggregateFunction::new_udf(function, args, distinct, filter, Vec::new(), null_treatment);
    (is_whole && order_by.is_empty() && is_repeatable(call))
        .then(|| (partition_by, Expr::AggregateFunction(guarded_by_filter(aggregate))))
}

/// A plain scan that has the rows of `plan`, and its `columns`. `None` also if the rows are sorted by `keys` anyway.
fn scan_below<'a>(
    plan: &'a Arc<LogicalPlan>,
    columns: &HashSet<&Column>,
    keys: &[Expr],
) -> Option<&'a Arc<LogicalPlan>> {
    let sorts = |call: &Expr| match call.clone().unalias_nested().data {
        Expr::WindowFunction(window) => !keys.is_empty() && window.params.partition_by.starts_with(keys),
        _ => false,
    };
    let is_passed_on = |values: &[Expr], column: &Column| values.iter().any(|value| value.try_as_col() == Some(column));
    match plan.as_ref() {
        _ if !columns.iter().all(|column| plan.schema().has_column(column)) => None,
        _ if is_plain_scan(plan) => Some(plan),
        LogicalPlan::Window(lower)
            if !lower.window_expr.iter().any(|call| sorts(call) && as_aggregate(call).is_none()) =>
        {
            scan_below(&lower.input, columns, keys)
        }
        LogicalPlan::Projection(picks) if columns.iter().all(|column| is_passed_on(&picks.expr, column)) => {
            scan_below(&picks.input, columns, keys)
        }
        _ => None,
    }
}

fn as_lookup(window: &Window, config: &dyn OptimizerConfig) -> Result<Option<LogicalPlan>> {
    let Some(calls) = window.window_expr.iter().map(as_aggregate).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let Some((keys, _)) = calls.first().filter(|(keys, _)| calls.iter().all(|(own, _)| own == keys)) else {
        return Ok(None);
    };
    let is_key =
        |key: &Expr| key.any_column_refs() && key.get_type(window.input.schema()).is_ok_and(|of| has_digits(&of));
    let columns = window.window_expr.iter().flat_map(Expr::column_refs).collect();
    let Some(scan) = scan_below(&window.input, &columns, keys).filter(|_| keys.iter().all(is_key)) else {
        return Ok(None);
    };
    let (mut by, mut aggregates, names) = (Vec::new(), Vec::new(), Names("__window", config.alias_generator()));
    let pairs: Vec<_> = keys.iter().map(|key| (key.clone(), name(key.clone(), &mut by, names))).collect();
    let mut results = Vec::from_iter(window.input.schema().columns().into_iter().map(Expr::from));
    for ((_, call), (table, field)) in calls.iter().zip(window.schema.iter().skip(results.len())) {
        results.push(name(call.clone(), &mut aggregates, names).alias_qualified(table.cloned(), field.name()));
    }
    let groups = wide::aggregate(Arc::clone(scan), by, aggregates)?;
    let joined = look_up(Arc::clone(&window.input), groups, pairs.into_iter())?;
    wide::projection(results, Arc::new(joined)).map(Some)
}

impl OptimizerRule for LookUpWholeWindows {
    fn name(&self) -> &str {
        "look_up_whole_windows"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Window(window) = &plan else { return Ok(Transformed::no(plan)) };
        Ok(as_lookup(window, config)?.map_or(Transformed::no(plan), Transformed::yes))
    }
}
