//! What a SQL window function needs of the rows in other partitions.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{Case, NullTreatment, WindowFunction};
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrameBound, WindowFrameUnits};

use super::plans::bare_key;
use crate::node::column_of;
use crate::ordered::{Running, Statistic, tick_of, whole_ticks};
use crate::run::chunks::Reach;

const DAY: i128 = 86_400_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// The rows that are near.
    Near(Reach),
    /// The same, for which there is an ordered operation.
    Rolling(Statistic, Reach),
    Shift(i64),
    /// Its own last value in the partitions before.
    Last(Running),
    /// How many rows those have.
    Count,
    /// Its value in the first row of all.
    First,
    /// These follow from the above and the number of rows. A mean of decimals has its precision and scale.
    Mean(Option<(u8, i8)>),
    PercentRank,
    CumeDist,
    Ntile(u64),
}

fn whole(value: &ScalarValue) -> Option<i64> {
    match value.data_type().is_integer().then(|| value.cast_to(&DataType::Int64))? {
        Ok(ScalarValue::Int64(number)) => number,
        _ => None,
    }
}

fn literal(expr: &Expr) -> Option<i64> {
    whole(expr.as_literal()?)
}

/// `call` with its FILTER as part of its argument, if it is an aggregate that leaves out NULLs.
pub(super) fn unfiltered(mut call: WindowFunction) -> WindowFunction {
    if let ([argument], true) =
        (&mut call.params.args[..], ["count", "sum", "min", "max", "avg"].contains(&call.fun.name()))
        && let Some(filter) = call.params.filter.take()
    {
        *argument = Expr::Case(Case::new(None, vec![(filter, Box::new(std::mem::take(argument)))], None));
    }
    call
}

/// With whether rows that tie have to be in one partition. `None` if it has to see all rows.
pub(super) fn need(call: &WindowFunction, input: &DFSchema) -> Option<(Need, bool)> {
    let (given, frame) = (&call.params, &call.params.window_frame);
    if given.distinct || given.filter.is_some() {
        return None;
    }
    let skips_nulls = given.null_treatment == Some(NullTreatment::IgnoreNulls);
    let by_peers = frame.units != WindowFrameUnits::Rows;
    let is_running = frame.start_bound.is_unbounded() && frame.end_bound == WindowFrameBound::CurrentRow;
    let of = given.args.first().and_then(|argument| argument.get_type(input).ok());
    let is_sum = matches!(of, Some(DataType::Int64 | DataType::UInt64 | DataType::Float64 | DataType::Decimal128(..)));
    Some(match call.fun.name() {
        "row_number" => (Need::Count, false),
        "rank" => (Need::Count, true),
        "dense_rank" => (Need::Last(Running::Sum), true),
        "percent_rank" => (Need::PercentRank, true),
        "cume_dist" => (Need::CumeDist, true),
        "ntile" => (Need::Ntile(literal(given.args.first()?).filter(|tiles| *tiles > 0)?.unsigned_abs()), false),
        "first_value" if is_running && !skips_nulls => (Need::First, false),
        "last_value" if is_running && skips_nulls => (Need::Last(Running::Latest), by_peers),
        "lag" | "lead" if skips_nulls => return None,
        name @ ("lag" | "lead") => {
            let rows = given.args.get(1).map_or(Some(1), literal)?;
            if given.args.len() < 3
                && let Some(earlier) = if name == "lag" { Some(rows) } else { rows.checked_neg() }
            {
                return Some((Need::Shift(earlier), false));
            }
            let (back, on) =
                if (name == "lag") == (rows > 0) { (rows.unsigned_abs(), 0) } else { (0, rows.unsigned_abs()) };
            (Need::Near(Reach::Rows(back, on)), false)
        }
        "count" if is_running => (Need::Last(Running::Sum), by_peers),
        "sum" if is_running && is_sum => (Need::Last(Running::Sum), by_peers),
        "min" if is_running && !of.as_ref()?.is_nested() => (Need::Last(Running::Min), by_peers),
        "max" if is_running && !of.as_ref()?.is_nested() => (Need::Last(Running::Max), by_peers),
        "avg" if is_running && of == Some(DataType::Float64) => (Need::Mean(None), by_peers),
        // With more digits, dividing could overflow where `avg` would not.
        "avg" if is_running => match of? {
            DataType::Decimal128(digits @ ..=18, scale @ 0..=10) => {
                (Need::Mean(Some((digits + 4, scale + 4))), by_peers)
            }
            _ => return None,
        },
        _ if frame.start_bound.is_unbounded() || frame.end_bound.is_unbounded() => return None,
        name => {
            let statistic = match (name, of) {
                _ if by_peers || given.args.len() != 1 => None,
                ("count", _) => Some(Statistic::Count),
                ("sum", Some(DataType::Float64)) => Some(Statistic::Sum),
                ("avg", Some(DataType::Float64)) => Some(Statistic::Mean),
                ("min", Some(DataType::Float64)) => Some(Statistic::Min),
                ("max", Some(DataType::Float64)) => Some(Statistic::Max),
                _ => None,
            };
            let (reach, is_aside) = (
                near(call, input)?,
                matches!(frame.start_bound, WindowFrameBound::Following(_))
                    || matches!(frame.end_bound, WindowFrameBound::Preceding(_)),
            );
            (
                statistic.filter(|_| !is_aside).map_or(Need::Near(reach), |statistic| Need::Rolling(statistic, reach)),
                by_peers,
            )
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
            let column = column_of(bare_key(key), input)?;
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
