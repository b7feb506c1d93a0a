//! Aggregates over frames that only move forwards, each in time that does not depend on the frame's length.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, UInt32Array, UInt64Array, make_comparator};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::frames::Rows;

/// No sum of `u32::MAX` values up to this size overflows.
const MAX_SUMMED: u128 = 1 << 95;

/// How many of `values` before each row are not NULL, and then how many in all.
pub(super) fn known_before(values: &ArrayRef) -> Vec<u32> {
    let Some(nulls) = values.logical_nulls() else { return (0..=values.len() as u32).collect() };
    let mut count = 0;
    let after = nulls.iter().map(|is_valid| {
        count += u32::from(is_valid);
        count
    });
    std::iter::once(0).chain(after).collect()
}

pub(super) fn counts(values: &ArrayRef, frames: &[Rows]) -> impl Iterator<Item = u32> {
    let before = known_before(values);
    frames.iter().map(move |frame| before[frame.end as usize] - before[frame.start as usize])
}

/// A sum or mean of BIGINTs or decimals. `None` if the values are so large that a sum could overflow on the way.
pub(super) fn totals(function: &AggregateFunctionExpr, values: &ArrayRef, frames: &[Rows]) -> Result<Option<ArrayRef>> {
    let wide: Decimal128Array = match values.as_primitive_opt::<Int64Type>() {
        Some(longs) => longs.unary(i128::from),
        None => values.as_primitive::<Decimal128Type>().clone(),
    };
    let (mut before, mut largest) = (Vec::with_capacity(wide.len() + 1), 0);
    before.push(0_i128);
    for (row, value) in wide.iter().map(Option::unwrap_or_default).enumerate() {
        largest = value.unsigned_abs().max(largest);
        before.push(before[row].wrapping_add(value));
    }
    if largest >= MAX_SUMMED {
        return Ok(None);
    }
    // Each frame becomes the partial state of a group, which the function's own accumulator then checks and rounds.
    let (counts, fields) = (Vec::from_iter(counts(values, frames).map(u64::from)), function.state_fields()?);
    let nulls = Some(NullBuffer::from_iter(counts.iter().map(|count| *count > 0)));
    let sums = Vec::from_iter(frames.iter().map(|frame| before[frame.end as usize] - before[frame.start as usize]));
    let (counts, sums) = (UInt64Array::new(counts.into(), nulls.clone()), Decimal128Array::new(sums.into(), nulls));
    let state = |of: &DataType| match of {
        DataType::UInt64 => Arc::new(counts.clone()) as ArrayRef,
        decimal => Arc::new(sums.clone().with_data_type(decimal.clone())),
    };
    let states = Vec::from_iter(fields.iter().map(|field| state(field.data_type())));
    let mut accumulator = function.create_groups_accumulator()?;
    accumulator.merge_batch(&states, &Vec::from_iter(0..frames.len()), frames.len())?;
    accumulator.evaluate(EmitTo::All).map(Some)
}

/// The least or the greatest value. A queue holds the rows of the frame that no later one beats.
pub(super) fn extremes(values: &ArrayRef, frames: &[Rows], is_greatest: bool) -> Result<ArrayRef> {
    let order = make_comparator(values, values, SortOptions::new(is_greatest, false))?;
    let (nulls, mut queue, mut next) = (values.nulls(), VecDeque::<u32>::new(), 0);
    let best = |frame: &Rows| {
        while queue.pop_front_if(|row| *row < frame.start).is_some() {}
        for row in
            (next.max(frame.start)..frame.end).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row as usize)))
        {
            while queue.pop_back_if(|earlier| order(row as usize, *earlier as usize).is_le()).is_some() {}
            queue.push_back(row);
        }
        next = frame.end;
        queue.front().copied()
    };
    Ok(take(values, &frames.iter().map(best).collect::<UInt32Array>(), None)?)
}
