//! Finds the frame of every row, among sorted rows that make up whole window partitions.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::window::WindowExpr;
use swathe_core::casts::per_second;

use super::keys::{Starts, WindowKeys};
use crate::batches::evaluate;
use crate::keys::{has_even_days, integers, is_integer};

const NANOSECONDS: i128 = 1_000_000_000;

pub(super) type Rows = Range<u32>;

/// Sorted rows, and the window partitions that they make up.
pub(super) struct Partitions<'a> {
    pub rows: &'a RecordBatch,
    pub ranges: Vec<Rows>,
}

impl Partitions<'_> {
    /// One value for each row, from its window partition and its own number.
    pub fn each_row<T>(&self, mut value: impl FnMut(&Rows, u32) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.rows.num_rows());
        self.ranges.iter().for_each(|all| values.extend(all.clone().map(|row| value(all, row))));
        values
    }

    /// Where each group of peers starts, and then the number of rows.
    pub fn peer_starts(&self, keys: &WindowKeys) -> Result<Vec<u32>> {
        let mut starts = keys.starts(None, self.rows)?;
        self.ranges.iter().for_each(|all| starts[all.start as usize] = Starts::Partition);
        let count = starts.len() as u32;
        Ok((0..count).filter(|&row| starts[row as usize] != Starts::Nothing).chain([count]).collect())
    }
}

/// How the frames of one window are found.
#[derive(Debug)]
pub(super) struct Frames {
    /// It has no PARTITION BY, since [`Partitions`] knows those.
    pub keys: WindowKeys,
    units: Units,
    /// How far each end is from the row, in `units`. It is negative if it comes before, and `None` if it is unbounded.
    ends: [Option<i128>; 2],
}

#[derive(Clone, Copy, Debug)]
enum Units {
    Rows,
    Peers,
    Values(SortOptions),
}

/// `distance`, in the unit of a key of this type. `None` if that depends on the calendar, or is a fraction.
fn in_ticks(distance: &ScalarValue, key: &DataType) -> Option<i128> {
    match (distance, key) {
        (ScalarValue::Decimal128(distance, _, own), DataType::Decimal128(_, scale)) if own == scale => *distance,
        (ScalarValue::IntervalMonthDayNano(Some(span)), _) if span.months == 0 => {
            let tick = match key {
                DataType::Date32 => 86_400 * NANOSECONDS,
                DataType::Timestamp(unit, _) if span.days == 0 || has_even_days(key) => {
                    NANOSECONDS / i128::from(per_second(*unit))
                }
                _ => return None,
            };
            let length = i128::from(span.days) * 86_400 * NANOSECONDS + i128::from(span.nanoseconds);
            (length % tick == 0).then_some(length / tick)
        }
        _ if distance.data_type().is_integer() && key.is_integer() => {
            i64::try_from(distance.cast_to(&DataType::Int64).ok()?).ok().map(i128::from)
        }
        _ => None,
    }
}

impl Frames {
    /// Returns `None` for a RANGE whose distances are not whole numbers of its key's unit.
    pub fn of(window: &dyn WindowExpr, input: &Schema) -> Option<Self> {
        let frame = window.get_window_frame();
        let bounds = [&frame.start_bound, &frame.end_bound];
        let has_distance = |bound: &&WindowFrameBound| !bound.is_unbounded() && **bound != WindowFrameBound::CurrentRow;
        let (units, key) = match (frame.units, window.order_by()) {
            (WindowFrameUnits::Rows, _) => (Units::Rows, DataType::Int64),
            (WindowFrameUnits::Range, order) if bounds.iter().any(has_distance) => {
                let [key] = order else { return None };
                let is_whole =
                    |of: &DataType| is_integer(of) && *of != DataType::UInt64 || matches!(of, DataType::Decimal128(..));
                (Units::Values(key.options), key.expr.data_type(input).ok().filter(is_whole)?)
            }
            _ => (Units::Peers, DataType::Int64),
        };
        let end = |bound: &WindowFrameBound| match bound {
            _ if bound.is_unbounded() => Some(None),
            WindowFrameBound::CurrentRow => Some(Some(0)),
            WindowFrameBound::Preceding(distance) => Some(Some(-in_ticks(distance, &key)?)),
            WindowFrameBound::Following(distance) => Some(Some(in_ticks(distance, &key)?)),
        };
        let keys = WindowKeys { partition_by: Vec::new(), ..WindowKeys::of(window) };
        Some(Self { keys, units, ends: [end(bounds[0])?, end(bounds[1])?] })
    }

    pub fn is_whole(&self) -> bool {
        self.ends == [None, None]
    }

    /// The frame of each row. Neither end of a frame comes before that of the last one.
    pub fn find(&self, partitions: &Partitions) -> Result<Vec<Rows>> {
        // No distance in rows or peers reaches further than this.
        let most = i128::from(u32::MAX);
        let [before, after] =
            [self.ends[0].unwrap_or(-most), self.ends[1].unwrap_or(most)].map(|end| end.clamp(-most, most) as i64);
        let around = |all: &Rows, own: u32| {
            let [start, end] =
                [before, after + 1].map(|end| (i64::from(own) + end).clamp(all.start.into(), all.end.into()) as u32);
            start..end.max(start)
        };
        Ok(match self.units {
            _ if self.is_whole() => partitions.each_row(|all, _| all.clone()),
            Units::Rows => partitions.each_row(around),
            Units::Peers => {
                let (starts, mut peers, mut own) = (partitions.peer_starts(&self.keys)?, 0..0, 0);
                partitions.each_row(|all, row| {
                    own += u32::from(row == starts[own as usize + 1]);
                    if row == all.start {
                        peers = own..own
                            + starts[own as usize..].iter().take_while(|&&start| start < all.end).count() as u32;
                    }
                    let Range { start, end } = around(&peers, own);
                    starts[start as usize]..starts[end as usize]
                })
            }
            Units::Values(options) => {
                self.by_values(&evaluate(&self.keys.order_by, partitions.rows)?[0], options, partitions)
            }
        })
    }

    fn by_values(&self, key: &ArrayRef, options: SortOptions, partitions: &Partitions) -> Vec<Rows> {
        let mut values = match key.as_primitive_opt::<Decimal128Type>() {
            Some(decimals) => decimals.values().to_vec(),
            None => integers(key).iter().map(|&value| i128::from(value)).collect(),
        };
        if options.descending {
            values.iter_mut().for_each(|value| *value = value.wrapping_neg());
        }
        // NULLs are peers of one another, and further away than any distance.
        let null = if options.nulls_first { i128::MIN } else { i128::MAX };
        key.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| values[row] = null));
        let (mut start, mut end) = (0, 0);
        partitions.each_row(|all, row| {
            let own = values[row as usize];
            let moved =
                |by: i128| if own == null { own } else { own.saturating_add(by).clamp(i128::MIN + 1, i128::MAX - 1) };
            let (first, last) = (self.ends[0].map_or(i128::MIN, moved), self.ends[1].map_or(i128::MAX, moved));
            start = all.start.max(start);
            while start < all.end && values[start as usize] < first {
                start += 1;
            }
            end = end.max(start);
            while end < all.end && values[end as usize] <= last {
                end += 1;
            }
            start..end
        })
    }
}
