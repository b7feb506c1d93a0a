//! Computes a window function for many whole window partitions at once. DataFusion's evaluators make a scalar for each
//! row, and several arrays for each window partition.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::WindowExpr;
use swathe_core::numbers::{Statistic, statistic_of};
use swathe_core::order::has_digits;
use swathe_core::windows::{Function, WindowCall, aggregate_of, function_of};

use super::frames::{Frames, Partitions, Rows};
use super::sliding::{counts, extremes, known_before, totals};
use crate::Expr;
use crate::batches::evaluate;

/// The row of a value that is not there.
const NO_ROW: u32 = u32::MAX;

#[derive(Debug)]
enum Method {
    /// A function of the row's place among its peers.
    Rank(Function),
    Tiles(u64),
    /// The value this many rows on, or else a default.
    Shift(i64, ScalarValue),
    /// The value at a position in the frame. That counts from 1, or backwards from -1.
    Pick {
        position: i64,
        ignores_nulls: bool,
    },
    /// Any aggregate of the whole window partition.
    Whole(Arc<AggregateFunctionExpr>),
    Count,
    Total(Arc<AggregateFunctionExpr>),
    Floats(Statistic),
    Extreme {
        is_greatest: bool,
    },
}

#[derive(Debug)]
pub(super) struct Vectorised {
    method: Method,
    arguments: Vec<Expr>,
    frames: Frames,
}

pub(super) fn whole_number(argument: &Expr) -> Option<i64> {
    i64::try_from(argument.downcast_ref::<Literal>()?.value().cast_to(&DataType::Int64).ok()?).ok()
}

/// The tile of a row. The first tiles have a row more than the others.
pub(super) fn tile(row: u64, rows: u64, tiles: u64) -> u64 {
    let (size, larger) = (rows / tiles, rows % tiles);
    match row.checked_sub(larger * (size + 1)) {
        Some(later) => larger + later / size + 1,
        None => row / (size + 1) + 1,
    }
}

impl Method {
    fn of_aggregate(function: &AggregateFunctionExpr, call: WindowCall, of: &DataType, is_whole: bool) -> Option<Self> {
        let (own, statistic) = (|| Arc::new(function.clone()), statistic_of(function.fun()));
        Some(match (call.function, of) {
            _ if call.is_filtered || call.is_distinct => return None,
            _ if is_whole && function.groups_accumulator_supported() => Self::Whole(own()),
            (Function::Count, _) if function.expressions().len() == 1 => Self::Count,
            (Function::Min | Function::Max, _) if has_digits(of) => {
                Self::Extreme { is_greatest: call.function == Function::Max }
            }
            (_, DataType::Float64) => Self::Floats(statistic?),
            (Function::Sum | Function::Avg, DataType::Int64 | DataType::Decimal128(..)) if statistic.is_some() => {
                Self::Total(own())
            }
            _ => return None,
        })
    }

    fn of_function(arguments: &[Expr], call: WindowCall, result: &DataType) -> Option<Self> {
        use Function::*;
        let (direction, ignores_nulls) = (if call.is_reversed { -1 } else { 1 }, call.ignores_nulls);
        Some(match call.function {
            RowNumber | Rank | DenseRank | PercentRank | CumeDist => Self::Rank(call.function),
            Ntile => Self::Tiles(whole_number(arguments.first()?).filter(|tiles| *tiles > 0)? as u64),
            // A reversed `lag` is still called that, while a reversed `first_value` has become `last_value`.
            Lag | Lead if !ignores_nulls => {
                let rows = i32::try_from(arguments.get(1).map_or(Some(1), whole_number)?).ok()?;
                let default = match arguments.get(2) {
                    Some(given) => given.downcast_ref::<Literal>()?.value().cast_to(result),
                    None => ScalarValue::try_new_null(result),
                };
                let earlier = if call.function == Lag { direction } else { -direction };
                Self::Shift(-earlier * i64::from(rows), default.ok()?)
            }
            FirstValue => Self::Pick { position: 1, ignores_nulls },
            LastValue => Self::Pick { position: -1, ignores_nulls },
            NthValue => {
                let position =
                    i32::try_from(whole_number(arguments.get(1)?)?).ok().filter(|position| *position != 0)?;
                Self::Pick { position: direction * i64::from(position), ignores_nulls }
            }
            _ => return None,
        })
    }
}

fn pick(frame: Rows, position: i64) -> Option<u32> {
    let row = if position > 0 { i64::from(frame.start) + position - 1 } else { i64::from(frame.end) + position };
    u32::try_from(row).ok().filter(|row| frame.contains(row))
}

/// The values at `rows`, and NULL for [`NO_ROW`].
fn values_at(values: &ArrayRef, mut rows: Vec<u32>) -> Result<ArrayRef> {
    let is_there = BooleanBuffer::collect_bool(rows.len(), |row| rows[row] != NO_ROW);
    rows.iter_mut().for_each(|row| *row = if *row == NO_ROW { 0 } else { *row });
    let nulls = (is_there.count_set_bits() < rows.len()).then(|| is_there.into());
    Ok(take(values, &UInt32Array::new(rows.into(), nulls), None)?)
}

impl Vectorised {
    /// Returns `None` if only DataFusion can compute `window`.
    pub fn of(window: &dyn WindowExpr, input: &Schema) -> Option<Self> {
        let (call, frames, arguments) =
            (WindowCall::physical(window)?, Frames::of(window, input)?, window.expressions());
        let first = arguments.first().and_then(|first| first.data_type(input).ok());
        // The values of these types can be moved between rows as they are.
        let is_plain = |of: &DataType| !of.is_null() && !matches!(of, DataType::Dictionary(..));
        let method = match aggregate_of(window) {
            Some(function) => {
                Method::of_aggregate(function, call, first.as_ref().filter(|of| is_plain(of))?, frames.is_whole())?
            }
            None if first.as_ref().is_some_and(|of| !is_plain(of)) => return None,
            None => Method::of_function(function_of(window)?.args(), call, window.field().ok()?.data_type())?,
        };
        Some(Self { method, arguments, frames })
    }

    /// Returns `None` if these rows have to be left to DataFusion after all.
    pub fn evaluate(&self, partitions: &Partitions) -> Result<Option<ArrayRef>> {
        let (arguments, frames) = (evaluate(&self.arguments, partitions.rows)?, || self.frames.find(partitions));
        Ok(Some(match &self.method {
            Method::Rank(function) => self.ranks(*function, partitions)?,
            Method::Tiles(tiles) => {
                let tile = |all: &Rows, row: u32| tile((row - all.start).into(), all.len() as u64, *tiles);
                Arc::new(UInt64Array::from(partitions.each_row(tile)))
            }
            Method::Shift(rows, default) => {
                let absent = if default.is_null() { NO_ROW } else { partitions.rows.num_rows() as u32 };
                let shifted = partitions.each_row(|all, row| {
                    u32::try_from(i64::from(row) + rows).ok().filter(|row| all.contains(row)).unwrap_or(absent)
                });
                match default.is_null() {
                    true => values_at(&arguments[0], shifted)?,
                    false => values_at(&concat(&[&arguments[0], &default.to_array()?])?, shifted)?,
                }
            }
            &Method::Pick { position, ignores_nulls } => {
                let (values, frames) = (&arguments[0], frames()?.into_iter());
                let picks = match values.logical_nulls().filter(|_| ignores_nulls) {
                    Some(nulls) => {
                        let (before, known) = (known_before(values), Vec::from_iter(nulls.inner().set_indices_u32()));
                        let among_known = frames.map(|frame| before[frame.start as usize]..before[frame.end as usize]);
                        among_known.map(|frame| pick(frame, position).map_or(NO_ROW, |at| known[at as usize])).collect()
                    }
                    None => frames.map(|frame| pick(frame, position).unwrap_or(NO_ROW)).collect(),
                };
                values_at(values, picks)?
            }
            Method::Whole(function) => {
                let mut groups = Vec::new();
                (0..).zip(&partitions.ranges).for_each(|(group, all)| groups.resize(all.end as usize, group));
                let mut accumulator = function.create_groups_accumulator()?;
                accumulator.update_batch(&arguments, &groups, None, partitions.ranges.len())?;
                values_at(&accumulator.evaluate(EmitTo::All)?, groups.into_iter().map(|group| group as u32).collect())?
            }
            Method::Count => Arc::new(Int64Array::from_iter_values(counts(&arguments[0], &frames()?).map(i64::from))),
            Method::Total(function) => return totals(function, &arguments[0], &frames()?),
            Method::Floats(statistic) => Arc::new(statistic.of_frames(arguments[0].as_primitive(), &frames()?)),
            Method::Extreme { is_greatest } => extremes(&arguments[0], &frames()?, *is_greatest)?,
        }))
    }

    fn ranks(&self, function: Function, partitions: &Partitions) -> Result<ArrayRef> {
        if function == Function::RowNumber {
            return Ok(Arc::new(UInt64Array::from(partitions.each_row(|all, row| u64::from(row - all.start + 1)))));
        }
        let (starts, mut own, mut first) = (partitions.peer_starts(&self.frames.keys)?, 0, 0);
        let places = partitions.each_row(|all, row| {
            own += usize::from(row == starts[own + 1]);
            first = if row == all.start { own } else { first };
            let (before, rows) = (starts[own] - all.start, all.len() as f64);
            match function {
                Function::Rank => f64::from(before + 1),
                Function::DenseRank => (own - first + 1) as f64,
                Function::PercentRank => f64::from(before) / (rows - 1.0).max(1.0),
                _ => f64::from(starts[own + 1] - all.start) / rows,
            }
        });
        Ok(match function {
            Function::Rank | Function::DenseRank => {
                Arc::new(UInt64Array::from_iter_values(places.into_iter().map(|rank| rank as u64)))
            }
            _ => Arc::new(Float64Array::from(places)),
        })
    }
}
