//! Makes an [`Estimate`] for each operator, from statistics and samples.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use super::Expr;
use super::estimate::{ColumnEstimate, Estimate, Origin, number};
use super::selectivity::{self, UNKNOWN_FILTER};
use swathe_core::cache::CachedExec;
use swathe_core::{OperatorKind, Plan, Sampler, joined_columns};

/// The rows assumed for a scan that has no row count.
const UNKNOWN_ROWS: f64 = 1e6;

pub(super) struct Estimator<'a> {
    pub sampler: &'a dyn Sampler,
    /// Estimates by plan address. The plan is kept alive, so that its address is not reused.
    known: RefCell<HashMap<*const (), (Plan, Rc<Estimate>)>>,
    sampled: RefCell<HashMap<(*const (), usize), Option<f64>>>,
}

impl<'a> Estimator<'a> {
    pub fn new(sampler: &'a dyn Sampler) -> Self {
        Self { sampler, known: RefCell::default(), sampled: RefCell::default() }
    }

    pub fn of(&self, plan: &Plan) -> Rc<Estimate> {
        if let Some((_, known)) = self.known.borrow().get(&Arc::as_ptr(plan).cast()) {
            return Rc::clone(known);
        }
        let mut estimate = self.compute(plan);
        estimate.rows = estimate.rows.min(plan.fetch().map_or(f64::MAX, |rows| rows as f64)).max(1.0);
        self.remember(plan, estimate)
    }

    /// Replaces the count of `plan`'s rows with a better one.
    pub fn correct(&self, plan: &Plan, rows: f64) {
        self.remember(plan, Estimate { rows, ..self.of(plan).as_ref().clone() });
    }

    fn remember(&self, plan: &Plan, estimate: Estimate) -> Rc<Estimate> {
        let estimate = Rc::new(estimate);
        self.known.borrow_mut().insert(Arc::as_ptr(plan).cast(), (Arc::clone(plan), Rc::clone(&estimate)));
        estimate
    }

    /// The number of distinct values in a column, refined by a sample if there is one.
    pub fn distinct(&self, values: &ColumnEstimate) -> f64 {
        let sampled = values.origin.as_ref().filter(|_| values.most > 100.0).and_then(|Origin { scan, column }| {
            let (key, rows) = ((Arc::as_ptr(scan).cast(), *column), self.of(scan).rows);
            let count =
                || selectivity::distinct(self.sampler.sample(scan, &[*column])?.column(0), rows, values.is_whole);
            *self.sampled.borrow_mut().entry(key).or_insert_with(count)
        });
        sampled.map_or(values.most, |sampled| sampled.min(values.most)).max(1.0)
    }

    /// The size of the domain shared by `columns` that are joined to one another. For integers, the column that is
    /// sparsest in its range is taken to be a key, and its density is applied to the widest range.
    ///
    /// A calendar may span far more days than the facts that are joined to it. If a filter has left so few of its rows
    /// that they fit in the facts' range, they are taken to lie in it, and the calendar's range does not count.
    pub fn domain(&self, columns: &[ColumnEstimate]) -> f64 {
        match columns.iter().map(ColumnEstimate::span).collect::<Option<Vec<_>>>() {
            Some(spans) => {
                let density = columns.iter().zip(&spans).map(|(values, span)| values.most / span).fold(1.0, f64::min);
                let narrowest = spans.iter().copied().fold(f64::MAX, f64::min);
                let is_narrowed = |values: &ColumnEstimate, span: f64| {
                    span > 2.0 * narrowest && values.rows < values.most / 2.0 && values.rows <= narrowest
                };
                let counted = columns.iter().zip(spans).filter(|(values, span)| !is_narrowed(values, *span));
                density * counted.map(|(_, span)| span).fold(1.0, f64::max)
            }
            None => columns.iter().map(|values| self.distinct(values)).fold(f64::MAX, f64::min),
        }
        .max(1.0)
    }

    /// How many rows of `other` match one row of `own`, on average. Each pair in `keys` has the key of `own` first.
    pub fn matches<'k>(
        &self,
        own: &Estimate,
        other: &Estimate,
        keys: impl Iterator<Item = (&'k Expr, &'k Expr)>,
    ) -> f64 {
        let domains: Vec<_> = keys.map(|(a, b)| self.domain(&[own.values(a), other.values(b)])).collect();
        let widest = domains.iter().copied().fold(1.0, f64::max);
        other.rows / domains.iter().product::<f64>().min(own.unfiltered.min(other.unfiltered)).max(widest)
    }

    fn compute(&self, plan: &Plan) -> Estimate {
        let inputs: Vec<_> = plan.children().into_iter().map(|input| self.of(input)).collect();
        let width = plan.schema().fields().len();
        let Some(input) = inputs.first().filter(|_| !plan.is::<CachedExec>()) else { return of_source(plan) };
        let like_input = |rows, columns| Estimate { rows, columns, ..input.as_ref().clone() };
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let kept = (0..width).map(|column| swathe_core::kept_column(filter, column));
            let share = selectivity::of(filter.predicate(), filter.input(), input, self.sampler);
            let remaining = selectivity::remaining_values(filter.predicate(), input);
            let values = |column: usize| ColumnEstimate {
                remaining: remaining[column].min(input.rows * share).max(1.0),
                ..input.columns[column].clone()
            };
            return like_input(input.rows * share, kept.map(values).collect());
        }
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            return like_input(input.rows, projection.expr().iter().map(|one| input.values(&one.expr)).collect());
        }
        if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            let mut keys: Vec<_> = aggregate.group_expr().expr().iter().map(|(key, _)| input.values(key)).collect();
            let is_merge = aggregate.mode().input_mode() == AggregateInputMode::Partial;
            let groups = if is_merge { f64::MAX } else { keys.iter().map(|key| self.distinct(key)).product() };
            let unfiltered = groups.min(input.unfiltered);
            keys.iter_mut().for_each(|key| key.most = key.most.min(unfiltered));
            keys.resize(width, ColumnEstimate::unknown(unfiltered));
            return Estimate { unfiltered, ..like_input(groups.min(input.rows), keys) };
        }
        if let ([left, right], Some(joined)) = (&inputs[..], JoinShape::of(plan)) {
            return self.of_join(plan, left, right, &joined);
        }
        let sum = |of: fn(&Estimate) -> f64| inputs.iter().map(|input| of(input)).sum();
        let (rows, unfiltered) = (sum(|input| input.rows), sum(|input| input.unfiltered));
        let has_statistics = inputs.iter().all(|input| input.has_statistics)
            && !matches!(OperatorKind::of(plan), OperatorKind::Unnest | OperatorKind::RecursiveQuery);
        let mut columns = if inputs.len() == 1 && has_statistics { input.columns.clone() } else { Vec::new() };
        columns.resize(width, ColumnEstimate::unknown(unfiltered));
        Estimate { rows, unfiltered, has_statistics, columns }
    }

    fn of_join(&self, plan: &Plan, left: &Estimate, right: &Estimate, join: &JoinShape) -> Estimate {
        let passing = if join.has_filter { UNKNOWN_FILTER } else { 1.0 };
        let of_left = passing * self.matches(left, right, join.on.iter().map(|(a, b)| (a, b)));
        let (pairs, of_right) = (left.rows * of_left, left.rows * of_left / right.rows);
        let (rows, unfiltered) = match join.kind {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => {
                (left.rows * kept_fraction(join.kind, of_left), left.unfiltered)
            }
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                (right.rows * kept_fraction(join.kind.swap(), of_right), right.unfiltered)
            }
            kind => {
                let kept = [
                    (JoinType::Left, left.rows),
                    (JoinType::Right, right.rows),
                    (JoinType::Full, left.rows.max(right.rows)),
                ];
                let rows = kept.iter().filter(|(own, _)| *own == kind).fold(pairs, |rows, (_, kept)| rows.max(*kept));
                (rows, rows.max(left.unfiltered).max(right.unfiltered))
            }
        };
        let sides = plan.children();
        let sources = joined_columns([sides[0], sides[1]], join.kind, join.projection);
        let values = |column: usize| match &sources[column] {
            source if source.side == JoinSide::None => ColumnEstimate::unknown(2.0),
            source => if source.side == JoinSide::Left { left } else { right }.columns[source.index].clone(),
        };
        let columns = (0..plan.schema().fields().len()).map(values).collect();
        Estimate { rows, unfiltered, has_statistics: left.has_statistics && right.has_statistics, columns }
    }
}

/// The share of its left rows that a semi, anti or mark join keeps, if each has `matches` on average.
pub(super) fn kept_fraction(kind: JoinType, matches: f64) -> f64 {
    match kind {
        JoinType::LeftSemi => matches.min(1.0),
        JoinType::LeftAnti => (1.0 - matches).max(0.5),
        _ => 1.0,
    }
}

/// What the kinds of join operator have in common.
struct JoinShape<'a> {
    kind: JoinType,
    on: &'a [(Expr, Expr)],
    has_filter: bool,
    projection: Option<&'a [usize]>,
}

impl<'a> JoinShape<'a> {
    fn of(plan: &'a Plan) -> Option<Self> {
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let (has_filter, projection) = (join.filter().is_some(), join.projection.as_deref());
            return Some(Self { kind: *join.join_type(), on: join.on(), has_filter, projection });
        }
        if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            let (has_filter, projection) = (join.filter().is_some(), join.projection().as_deref());
            return Some(Self { kind: *join.join_type(), on: &[], has_filter, projection });
        }
        plan.is::<CrossJoinExec>().then_some(Self {
            kind: JoinType::Inner,
            on: &[],
            has_filter: false,
            projection: None,
        })
    }
}

fn of_source(plan: &Plan) -> Estimate {
    let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).ok();
    let count = statistics.as_ref().and_then(|statistics| statistics.num_rows.get_value().copied());
    let (rows, schema) = (count.map_or(UNKNOWN_ROWS, |count| count.max(1) as f64), plan.schema());
    let values = |column: usize| {
        let known = statistics.as_ref().and_then(|statistics| statistics.column_statistics.get(column));
        let range = known
            .and_then(|known| Some((number(known.min_value.get_value()?)?, number(known.max_value.get_value()?)?)));
        let is_whole =
            schema.field(column).data_type().is_integer() || *schema.field(column).data_type() == DataType::Date32;
        let mut values = ColumnEstimate {
            most: rows,
            remaining: rows,
            rows,
            range,
            is_whole,
            origin: Some(Origin { scan: Arc::clone(plan), column }),
        };
        values.most = values.span().map_or(rows, |span| span.min(rows));
        values
    };
    Estimate {
        rows,
        unfiltered: rows,
        has_statistics: count.is_some(),
        columns: (0..schema.fields().len()).map(values).collect(),
    }
}
