//! Moves a partial aggregation below the joins under it, so that those join groups in place of rows.
//!
//! The rows are grouped early by each column that is read above: the join keys, and those of the final keys that are at
//! hand. A join then repeats or drops a group's state just as it would have each of its rows, so merging the states gives
//! the same results.
//!
//! ```text
//! partial by name               merge by name
//!   join on customer      ──►     join on customer
//!     customers                     customers
//!     sales                         partial by customer
//!                                     sales
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use swathe_core::order::has_digits;
use swathe_core::wide::WIDE_COLUMNS;
use swathe_core::{Plan, column_sources, columns_of, may_fail};

use super::Expr;
use super::estimator::Estimator;
use super::graph::renumbered;

/// Functions whose states are small, and whose updates cannot fail. A sum must also have room in 128 bits.
const FUNCTIONS: [&str; 11] =
    ["count", "sum", "avg", "min", "max", "bool_and", "bool_or", "var", "var_pop", "stddev", "stddev_pop"];
const MAX_SUMMED_DIGITS: u8 = 28;

/// What a row costs, roughly in nanoseconds: in a join, for each function, and for each key of a fixed width or of text.
const JOIN_COST: f64 = 8.0;
const FUNCTION_COST: f64 = 2.0;
const KEY_COSTS: [f64; 2] = [4.0, 14.0];
/// With more groups than this, a key costs twice as much.
const CACHED_GROUPS: f64 = 1e5;
/// Estimates are rough, so the gain must be this many times the cost.
const MARGIN: f64 = 1.25;

/// An operator at or below the aggregation's input, and what the operators above need of its rows.
struct Level {
    plan: Plan,
    /// The columns that are read for anything but the functions, in ascending order.
    keys: Vec<usize>,
    /// The arguments of each function, and then its FILTER.
    operands: Vec<Expr>,
    /// Which input of the level above this is.
    side: usize,
}

fn columns_of_all<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
    Vec::from_iter(values.into_iter().flat_map(columns_of).collect::<BTreeSet<_>>())
}

fn column_at(schema: &Schema, position: usize) -> Column {
    Column::new(schema.field(position).name(), position)
}

fn side_of(source: &ColumnIndex) -> Option<usize> {
    [JoinSide::Left, JoinSide::Right].iter().position(|side| *side == source.side)
}

fn is_mergeable(function: &AggregateFunctionExpr, schema: &Schema) -> bool {
    let has_room = |value: &Expr| match value.data_type(schema) {
        Ok(DataType::Decimal128(digits, _)) => digits <= MAX_SUMMED_DIGITS,
        other => other.is_ok_and(|of| has_digits(&of) && !of.is_decimal()),
    };
    FUNCTIONS.contains(&function.fun().name())
        && function.groups_accumulator_supported()
        && !function.is_distinct()
        && function.order_bys().is_empty()
        && function.expressions().iter().all(has_room)
}

impl Level {
    fn of(aggregate: &AggregateExec) -> Option<Self> {
        let (by, functions, schema) = (aggregate.group_expr(), aggregate.aggr_expr(), aggregate.input().schema());
        let keys = by.input_exprs();
        let is_plain = *aggregate.mode() == AggregateMode::Partial
            && by.is_single()
            && (1..WIDE_COLUMNS).contains(&keys.len())
            && functions.len() < WIDE_COLUMNS
            && !keys.iter().any(is_volatile)
            && functions.iter().all(|function| is_mergeable(function, &schema));
        let each = functions.iter().zip(aggregate.filter_expr());
        let operands = each.flat_map(|(function, filter)| function.expressions().into_iter().chain(filter.clone()));
        let plan = Arc::clone(aggregate.input());
        is_plain.then(|| Self { plan, keys: columns_of_all(&keys), operands: operands.collect(), side: 0 })
    }

    /// The input that has all that the functions read. Of two such inputs, it is the larger.
    fn below(&self, estimator: &Estimator) -> Option<Self> {
        // They are about to be computed for rows that a join may drop.
        self.operands.iter().all(|operand| !may_fail(operand, &self.plan.schema())).then_some(())?;
        if let Some(projection) = self.plan.downcast_ref::<ProjectionExec>() {
            let keys = Vec::from_iter(self.keys.iter().map(|&key| &projection.expr()[key].expr));
            let unprojected = |operand: &Expr| projection.projection_expr().unproject_expr(operand).ok();
            let operands = self.operands.iter().map(unprojected).collect::<Option<_>>()?;
            let is_fixed = !keys.iter().copied().any(is_volatile);
            let plan = Arc::clone(projection.input());
            return is_fixed.then(|| Self { plan, keys: columns_of_all(keys), operands, side: 0 });
        }
        let join = self.plan.downcast_ref::<HashJoinExec>().filter(|join| join.fetch().is_none())?;
        let (sources, inputs) = (column_sources(join), join.children());
        let filter = join.filter().map(JoinFilter::expression);
        (!join.on().iter().flat_map(|(a, b)| [a, b]).chain(filter).any(is_volatile)).then_some(())?;
        // A side that is padded with NULLs would get NULLs for states.
        let unpadded: &[usize] = match join.join_type() {
            JoinType::Inner => &[0, 1],
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => &[0],
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => &[1],
            _ => &[],
        };
        let read = columns_of_all(&self.operands);
        let has_all = |side: &&usize| read.iter().all(|&column| side_of(&sources[column]) == Some(**side));
        let rows = |side: usize| estimator.of(inputs[side]).rows;
        let side = *unpadded.iter().filter(has_all).max_by(|a, b| rows(**a).total_cmp(&rows(**b)))?;

        let filtered = join.filter().into_iter().flat_map(JoinFilter::column_indices);
        let passed_on = self.keys.iter().map(|&key| &sources[key]).chain(filtered);
        let mut keys = BTreeSet::from_iter(passed_on.filter(|one| side_of(one) == Some(side)).map(|one| one.index));
        keys.extend(columns_of_all(join.on().iter().map(|(a, b)| [a, b][side])));
        let (plan, schema) = (Arc::clone(inputs[side]), inputs[side].schema());
        let own = |operand: &Expr| renumbered(operand, |column| column_at(&schema, sources[column].index)).ok();
        let operands = self.operands.iter().map(own).collect::<Option<_>>()?;
        Some(Self { plan, keys: Vec::from_iter(keys), operands, side })
    }

    /// How many states a partial aggregation by its keys would give, over all `partitions`.
    fn groups(&self, estimator: &Estimator, partitions: f64) -> f64 {
        let known = estimator.of(&self.plan);
        let distinct = |&key: &usize| estimator.distinct(&known.columns[key]).min(known.columns[key].remaining);
        let places = partitions * self.keys.iter().map(distinct).product::<f64>().min(f64::from(f32::MAX));
        places * -(-known.rows / places).exp_m1()
    }

    fn key_cost(&self, groups: f64) -> f64 {
        let schema = self.plan.schema();
        let cost = |&key: &usize| KEY_COSTS[usize::from(schema.field(key).data_type().primitive_width().is_none())];
        self.keys.iter().map(cost).sum::<f64>() * if groups > CACHED_GROUPS { 2.0 } else { 1.0 }
    }

    /// Equal floats may differ in their bits, and so in what is computed from them.
    fn can_group(&self) -> bool {
        let schema = self.plan.schema();
        let is_key = |of: &DataType| has_digits(of) && !of.is_floating();
        !self.keys.is_empty() && self.keys.iter().all(|&key| is_key(schema.field(key).data_type()))
    }

    /// A column of this level, in `states`. That has the level's keys, and then the states of the functions.
    fn key_in(&self, states: &Plan, column: usize) -> Column {
        column_at(&states.schema(), self.keys.partition_point(|key| *key < column))
    }

    fn aggregated(&self, like: &AggregateExec) -> Result<Plan> {
        let (schema, mut operands) = (self.plan.schema(), self.operands.iter().cloned());
        let (mut functions, mut filters) = (Vec::new(), Vec::new());
        for (function, filter) in like.aggr_expr().iter().zip(like.filter_expr()) {
            let arguments = operands.by_ref().take(function.expressions().len()).collect();
            let moved = function.with_new_expressions(arguments, Vec::new());
            functions.push(Arc::new(moved.ok_or_else(|| internal_datafusion_err!("a function lost an argument"))?));
            filters.push(filter.as_ref().and_then(|_| operands.next()));
        }
        let key = |&key: &usize| (Arc::new(column_at(&schema, key)) as Expr, schema.field(key).name().clone());
        let (by, rows) = (PhysicalGroupBy::new_single(self.keys.iter().map(key).collect()), Arc::clone(&self.plan));
        Ok(Arc::new(AggregateExec::try_new(AggregateMode::Partial, by, functions, filters, rows, schema)?))
    }

    /// Computes `keys` from this level's `states`, and passes on the functions' columns.
    fn projected(&self, states: Plan, keys: impl Iterator<Item = (Expr, String)>) -> Result<Plan> {
        let schema = states.schema();
        let key = |(key, name)| Ok(ProjectionExpr::new(renumbered(&key, |column| self.key_in(&states, column))?, name));
        let state = |at| Ok(ProjectionExpr::new(Arc::new(column_at(&schema, at)), schema.field(at).name()));
        let columns = keys.map(key).chain((self.keys.len()..schema.fields().len()).map(state));
        Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, states)?))
    }

    /// This level's operator, over the `states` of the level `below` it.
    fn over(&self, below: &Self, states: Plan) -> Result<Plan> {
        if let Some(projection) = self.plan.downcast_ref::<ProjectionExec>() {
            let keys = self.keys.iter().map(|&key| &projection.expr()[key]);
            return below.projected(states, keys.map(|key| (Arc::clone(&key.expr), key.alias.clone())));
        }
        let join = self.plan.downcast_ref::<HashJoinExec>();
        let join = join.ok_or_else(|| internal_datafusion_err!("states cannot pass {}", self.plan.name()))?;
        let moved = |source: &ColumnIndex| match side_of(source) == Some(below.side) {
            true => ColumnIndex { index: below.key_in(&states, source.index).index(), side: source.side },
            false => source.clone(),
        };
        let mut on = join.on().to_vec();
        for (left, right) in &mut on {
            let key = if below.side == 0 { left } else { right };
            *key = renumbered(key, |column| below.key_in(&states, column))?;
        }
        let filter = join.filter().map(|given| {
            let columns = given.column_indices().iter().map(moved).collect();
            JoinFilter::new(Arc::clone(given.expression()), columns, Arc::clone(given.schema()))
        });
        let mut inputs = [join.left(), join.right()].map(Arc::clone);
        inputs[below.side] = Arc::clone(&states);
        let ([left, right], kind, sources) = (inputs, join.join_type(), column_sources(join));
        let (_, all) = build_join_schema(&left.schema(), &right.schema(), kind);
        let side = [JoinSide::Left, JoinSide::Right][below.side];
        let functions = (below.keys.len()..states.schema().fields().len()).map(|index| ColumnIndex { index, side });
        let kept = self.keys.iter().map(|&key| moved(&sources[key])).chain(functions);
        let kept = kept.map(|source| all.iter().position(|other| *other == source)).collect();
        let (mode, nulls) = (*join.partition_mode(), join.null_equality());
        Ok(Arc::new(HashJoinExec::try_new(left, right, on, filter, kind, kept, mode, nulls, join.null_aware)?))
    }
}

/// The level at which aggregating gains most, if it gains at any.
fn best_level(levels: &[Level], functions: usize, estimator: &Estimator, partitions: f64) -> Option<usize> {
    let (rows, updates) = (|level: &Level| estimator.of(&level.plan).rows, functions as f64 * FUNCTION_COST);
    let mut above = rows(&levels[0]) * (levels[0].key_cost(0.0) + updates);
    let (mut best, mut most) = (None, 0.0);
    for (position, level) in levels.iter().enumerate().skip(1) {
        if !levels[position - 1].plan.is::<HashJoinExec>() {
            continue;
        }
        above += rows(level) * JOIN_COST;
        if level.can_group() {
            let groups = level.groups(estimator, partitions);
            let cost = (rows(level) + 2.0 * groups) * (level.key_cost(groups) + updates);
            let gain = above * (1.0 - groups / rows(level)) - MARGIN * cost;
            (best, most) = if gain > most { (Some(position), gain) } else { (best, most) };
        }
    }
    best
}

fn moved_down(aggregate: &AggregateExec, estimator: &Estimator, partitions: usize) -> Result<Option<Plan>> {
    let mut levels = Vec::from_iter(std::iter::successors(Level::of(aggregate), |level| level.below(estimator)));
    let functions = aggregate.aggr_expr().to_vec();
    let best = levels.first().and_then(|_| best_level(&levels, functions.len(), estimator, partitions as f64));
    let Some(best) = best else { return Ok(None) };
    levels.truncate(best + 1);
    let lowest = levels[best].aggregated(aggregate)?;
    let states = levels.windows(2).rev().try_fold(lowest, |states, pair| pair[0].over(&pair[1], states))?;
    let states = levels[0].projected(states, aggregate.group_expr().expr().iter().cloned())?;
    let (by, filters) = (aggregate.group_expr().as_final(), vec![None; functions.len()]);
    let merge =
        AggregateExec::try_new(AggregateMode::PartialReduce, by, functions, filters, states, aggregate.input_schema())?;
    Ok(Some(Arc::new(merge)))
}

pub(super) fn aggregate_early(plan: Plan, estimator: &Estimator, partitions: usize) -> Result<Plan> {
    let rewrite = |node: Plan| {
        let moved = node.downcast_ref().map(|aggregate| moved_down(aggregate, estimator, partitions)).transpose()?;
        Ok(moved.flatten().map_or(Transformed::no(node), Transformed::yes))
    };
    plan.transform_up(rewrite).data()
}
