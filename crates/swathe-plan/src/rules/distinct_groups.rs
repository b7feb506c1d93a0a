//! Computes `count(DISTINCT x)` and its like by two groupings: first by the keys and `x`, then by the keys alone.
//!
//! The distinct values are then groups like any others, which are shuffled evenly and can spill. If several values are
//! counted, each has a pair of groupings of its own, and the results are joined.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Case, Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use swathe_core::order::has_digits;
use swathe_core::{TwoLevels, wide};

use super::lookups::{Names, is_plain_scan, is_repeatable, look_up, name};

/// Each value beyond the first costs another scan.
const MAX_VALUES: usize = 8;

/// It runs before types are coerced, so that its own expressions are coerced and checked like the user's.
#[derive(Debug)]
pub(crate) struct GroupDistinctValues;

enum Call {
    /// The function, and the position of its value among the distinct ones.
    Distinct(Arc<AggregateUDF>, usize),
    Other(TwoLevels),
}

/// Adds the value that `call` counts to `values`, unless it is there.
fn classify(call: &Expr, values: &mut Vec<Expr>, input: &LogicalPlan) -> Option<Call> {
    let call = call.clone().unalias_nested().data;
    let Expr::AggregateFunction(given) = &call else { return None };
    let ([value], true) = (&given.params.args[..], given.params.distinct) else {
        return TwoLevels::of(&call, input.schema()).map(Call::Other);
    };
    let skips_nulls = ["count", "sum", "avg"].contains(&given.func.name()) && given.params.order_by.is_empty();
    let is_key = value.any_column_refs() && has_digits(&value.get_type(input.schema()).ok()?);
    (skips_nulls && is_key && is_repeatable(&call)).then_some(())?;
    let value = match given.params.filter.clone() {
        Some(filter) => Expr::Case(Case::new(None, vec![(filter, Box::new(value.clone()))], None)),
        None => value.clone(),
    };
    let position = values.iter().position(|known| *known == value).unwrap_or(values.len());
    values.extend((position == values.len()).then_some(value));
    Some(Call::Distinct(Arc::clone(&given.func), position))
}

fn regrouped(aggregate: &Aggregate, names: Names) -> Result<Option<LogicalPlan>> {
    let (Aggregate { input, group_expr, aggr_expr, schema, .. }, mut values) = (aggregate, Vec::new());
    let is_distinct = |call: &Expr| matches!(call.clone().unalias_nested().data, Expr::AggregateFunction(call) if call.params.distinct);
    if !aggr_expr.iter().any(is_distinct) || group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
        return Ok(None);
    }
    let calls: Option<Vec<_>> = aggr_expr.iter().map(|call| classify(call, &mut values, input)).collect();
    let is_join_key = |key: &Expr| is_repeatable(key) && key.get_type(input.schema()).is_ok_and(|of| has_digits(&of));
    let may_join = || values.len() <= MAX_VALUES && is_plain_scan(input) && group_expr.iter().all(is_join_key);
    let Some(calls) = calls.filter(|_| values.len() == 1 || may_join()) else { return Ok(None) };

    let (mut joined, mut results) = (None::<(LogicalPlan, Vec<Expr>)>, vec![Vec::new(); calls.len()]);
    for (position, value) in values.into_iter().enumerate() {
        let (mut fine_keys, mut fine_calls, mut merges) = (Vec::new(), Vec::new(), Vec::new());
        let keys: Vec<_> = group_expr.iter().map(|key| name(key.clone(), &mut fine_keys, names)).collect();
        let value = name(value, &mut fine_keys, names);
        for (call, merged) in calls.iter().zip(&mut results) {
            match call {
                Call::Distinct(function, own) if *own == position => {
                    merged.push(name(function.call(vec![value.clone()]), &mut merges, names))
                }
                Call::Other(levels) if position == 0 => {
                    for (part, merge) in &levels.parts {
                        let fine = name(part.clone(), &mut fine_calls, names);
                        merged.push(name(merge.call(vec![fine]), &mut merges, names));
                    }
                }
                _ => {}
            }
        }
        let fine = wide::aggregate(Arc::clone(input), fine_keys, fine_calls)?;
        let groups = wide::aggregate(Arc::new(fine), keys.clone(), merges)?;
        joined = Some(match joined {
            Some((rows, first)) => (look_up(Arc::new(rows), groups, first.iter().cloned().zip(keys))?, first),
            None => (groups, keys),
        });
    }
    let Some((plan, mut columns)) = joined else { return Ok(None) };
    for (call, mut merged) in calls.iter().zip(results) {
        columns.push(match call {
            Call::Distinct(..) => merged.swap_remove(0),
            Call::Other(levels) => levels.finish(merged, plan.schema())?,
        });
    }
    let named = columns.into_iter().zip(schema.iter());
    let named = named.map(|(value, (table, field))| value.alias_qualified(table.cloned(), field.name()));
    wide::projection(named.collect(), Arc::new(plan)).map(Some)
}

impl AnalyzerRule for GroupDistinctValues {
    fn name(&self) -> &str {
        "group_distinct_values"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let numbers = AliasGenerator::new();
        let regroup = |node: LogicalPlan| {
            let LogicalPlan::Aggregate(aggregate) = &node else { return Ok(Transformed::no(node)) };
            Ok(regrouped(aggregate, Names("__distinct", &numbers))?.map_or(Transformed::no(node), Transformed::yes))
        };
        plan.transform_up_with_subqueries(regroup).data()
    }
}
