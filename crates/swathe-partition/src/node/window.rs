//! Decides whether a SQL window can be computed on ranges of its order, and what each range then needs of the others.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Window, WindowFrameBound, WindowFrameUnits,
};
use swathe_core::windows::{Frame, Function, WindowCall, unfiltered};

use super::expressions::{column_of, has_subquery, without_float_key};
use crate::divisions::Ties;
use crate::ordered::{Running, Statistic};
use crate::reach::{Reach, tick_of, whole_ticks};

const DAY: i128 = 86_400_000_000_000;
/// So many rows are soon ranked by one task.
const FEW_RANKS: i64 = 100_000;

/// Window functions with one ORDER BY and no PARTITION BY.
#[derive(Clone, Debug)]
pub(crate) struct RangeWindow {
    pub calls: Vec<(WindowFunction, WindowNeed)>,
    /// Whether rows that tie in the order have to be in one range.
    pub ties: Ties,
}

impl RangeWindow {
    /// `None` if the window has to stay as it is.
    pub fn of(window: &Window) -> Option<Self> {
        let (mut calls, mut ties) = (Vec::<(WindowFunction, WindowNeed)>::new(), Ties::MaySplit);
        for expr in &window.window_expr {
            let Expr::WindowFunction(call) = expr.clone().unalias_nested().data else { return None };
            let call = unfiltered(*call);
            let order = &call.params.order_by;
            let is_alike = calls.first().is_none_or(|(first, _)| first.params.order_by == *order);
            let is_ordered = order.iter().any(|key| key.expr.any_column_refs());
            let is_fixed = !has_subquery(expr) && !expr.is_volatile();
            if !(call.params.partition_by.is_empty() && is_ordered && is_alike && is_fixed) {
                return None;
            }
            let (need, by_peers) = need(&call, window.input.schema())?;
            ties = if by_peers { Ties::Together } else { ties };
            calls.push((call, need));
        }
        (!calls.is_empty()).then_some(Self { calls, ties })
    }
}

/// What a function needs from the ranges before and after its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WindowNeed {
    /// The neighbouring rows within this reach.
    Near(Reach),
    /// The neighbouring rows, for a function that a faster ordered operation can compute.
    Rolling(Statistic, Reach),
    Shift(i64),
    /// Its own last value in each earlier partition.
    Last(Running),
    /// The number of rows in the earlier partitions.
    Count,
    /// Its value in the frame's first row.
    First,
    /// This and the following are derived from running values and the row count. A mean of decimals carries its
    /// precision and scale.
    Mean(Option<(u8, i8)>),
    PercentRank,
    CumeDist,
    Ntile(u64),
}

fn whole(value: &ScalarValue) -> Option<i64> {
    let is_whole = value.data_type().is_integer() || matches!(value, ScalarValue::Decimal128(_, _, 0));
    match is_whole.then(|| value.cast_to(&DataType::Int64))? {
        Ok(ScalarValue::Int64(number)) => number,
        _ => None,
    }
}

fn literal(expr: &Expr) -> Option<i64> {
    whole(expr.as_literal()?)
}

/// The input of `plan`, if `plan` only picks columns.
pub(super) fn without_projection(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Projection(picks) if picks.expr.iter().all(|pick| pick.try_as_col().is_some()) => &picks.input,
        other => other,
    }
}

/// Whether `plan` is a filter that keeps the first few ranks of the window below it, which computes only ranks.
pub(super) fn keeps_first_ranks(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Filter(filter) = plan else { return false };
    let LogicalPlan::Window(window) = without_projection(&filter.input) else { return false };
    let is_rank = |call: &Expr| match call.clone().unalias_nested().data {
        Expr::WindowFunction(call) => {
            matches!(WindowCall::logical(&call).function, Function::RowNumber | Function::Rank | Function::DenseRank)
        }
        _ => false,
    };
    let is_bound = |condition: &Expr| match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq | Operator::Eq, right }) => {
            left.try_as_col().is_some_and(|column| !window.input.schema().has_column(column))
                && literal(right).is_some_and(|rank| rank <= FEW_RANKS)
        }
        _ => false,
    };
    window.window_expr.iter().all(is_rank) && split_conjunction(&filter.predicate).into_iter().any(is_bound)
}

/// What `call` needs, and whether rows that tie must share a partition. `None` if it must see all rows.
fn need(call: &WindowFunction, input: &DFSchema) -> Option<(WindowNeed, bool)> {
    use Function::*;
    let WindowCall { function, frame, by_peers, is_distinct, is_filtered, ignores_nulls, .. } =
        WindowCall::logical(call);
    if is_distinct || is_filtered {
        return None;
    }
    let (given, is_running) = (&call.params, frame == Frame::Running);
    let of = given.args.first().and_then(|argument| argument.get_type(input).ok());
    let is_sum = matches!(of, Some(DataType::Int64 | DataType::UInt64 | DataType::Float64 | DataType::Decimal128(..)));
    Some(match function {
        RowNumber => (WindowNeed::Count, false),
        Rank => (WindowNeed::Count, true),
        DenseRank => (WindowNeed::Last(Running::Sum), true),
        PercentRank => (WindowNeed::PercentRank, true),
        CumeDist => (WindowNeed::CumeDist, true),
        Ntile => (WindowNeed::Ntile(literal(given.args.first()?).filter(|tiles| *tiles > 0)?.unsigned_abs()), false),
        FirstValue if is_running && !ignores_nulls => (WindowNeed::First, false),
        LastValue if is_running && ignores_nulls => (WindowNeed::Last(Running::Latest), by_peers),
        Lag | Lead if ignores_nulls => return None,
        Lag | Lead => {
            let rows = given.args.get(1).map_or(Some(1), literal)?;
            if given.args.len() < 3
                && let Some(earlier) = if function == Lag { Some(rows) } else { rows.checked_neg() }
            {
                return Some((WindowNeed::Shift(earlier), false));
            }
            let (back, on) =
                if (function == Lag) == (rows > 0) { (rows.unsigned_abs(), 0) } else { (0, rows.unsigned_abs()) };
            (WindowNeed::Near(Reach::Rows(back, on)), false)
        }
        Count if is_running => (WindowNeed::Last(Running::Sum), by_peers),
        Sum if is_running && is_sum => (WindowNeed::Last(Running::Sum), by_peers),
        Min if is_running && !of.as_ref()?.is_nested() => (WindowNeed::Last(Running::Min), by_peers),
        Max if is_running && !of.as_ref()?.is_nested() => (WindowNeed::Last(Running::Max), by_peers),
        Avg if is_running && of == Some(DataType::Float64) => (WindowNeed::Mean(None), by_peers),
        // With more digits, dividing could overflow where `avg` would not.
        Avg if is_running => match of? {
            DataType::Decimal128(digits @ ..=18, scale @ 0..=10) => {
                (WindowNeed::Mean(Some((digits + 4, scale + 4))), by_peers)
            }
            _ => return None,
        },
        _ if matches!(frame, Frame::Running | Frame::Unbounded) => return None,
        _ => {
            let statistic = match (function, of) {
                _ if by_peers || given.args.len() != 1 => None,
                (Count, _) => Some(Statistic::Count),
                (Sum, Some(DataType::Float64)) => Some(Statistic::Sum),
                (Avg, Some(DataType::Float64)) => Some(Statistic::Mean),
                (Min, Some(DataType::Float64)) => Some(Statistic::Min),
                (Max, Some(DataType::Float64)) => Some(Statistic::Max),
                _ => None,
            };
            let (reach, statistic) = (near(call, input)?, statistic.filter(|_| frame == Frame::Around));
            (statistic.map_or(WindowNeed::Near(reach), |statistic| WindowNeed::Rolling(statistic, reach)), by_peers)
        }
    })
}

fn near(call: &WindowFunction, input: &DFSchema) -> Option<Reach> {
    let frame = &call.params.window_frame;
    let back = if let WindowFrameBound::Preceding(back) = &frame.start_bound { Some(back) } else { None };
    let on = if let WindowFrameBound::Following(on) = &frame.end_bound { Some(on) } else { None };
    match (frame.units, &call.params.order_by[..]) {
        (WindowFrameUnits::Rows, _) => {
            let [back, on] = [back, on].map(|rows| u64::try_from(rows.map_or(Some(0), whole)?).ok());
            Some(Reach::Rows(back?, on?))
        }
        (WindowFrameUnits::Range, [key]) => {
            // The binder has widened an integer key.
            let key = match &key.expr {
                Expr::Cast(wider)
                    if matches!(wider.field.data_type(), DataType::Int64 | DataType::Decimal128(38, 0))
                        && wider.expr.get_type(input).ok()?.is_signed_integer() =>
                {
                    &wider.expr
                }
                other => without_float_key(other),
            };
            let column = column_of(key, input)?;
            let of = input.field(column).data_type();
            let tick = if of.is_signed_integer() { None } else { Some(tick_of("", of).ok()?) };
            let at_most = |distance: &ScalarValue| match (distance, tick) {
                (_, None) => whole(distance).filter(|distance| *distance >= 0),
                // A month may have 31 days, and a day's rounding or a change of the clocks may add one.
                (ScalarValue::IntervalMonthDayNano(Some(span)), Some(tick)) if span.months >= 0 && span.days >= 0 => {
                    let days = i128::from(span.months) * 31 + i128::from(span.days);
                    let spare = if days > 0 { DAY } else { 0 };
                    Some(whole_ticks(
                        u128::try_from(days * DAY + spare + i128::from(span.nanoseconds)).ok()? / tick + 1,
                    ))
                }
                _ => None,
            };
            let [back, on] = [back, on].map(|distance| distance.map_or(Some(0), at_most));
            Some(Reach::Span(column, back?, on?))
        }
        _ => None,
    }
}
