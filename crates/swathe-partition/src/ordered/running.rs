//! Cumulative operations, as a parallel prefix scan: each segment is reduced to a total, the totals are scanned to find
//! the value carried into each segment, and each segment is then scanned from that value.

use std::cell::Cell;
use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray, UInt32Array,
    downcast_primitive_array, make_comparator, new_null_array,
};
use datafusion::arrow::compute::{self, SortOptions, is_null, nullif, take};
use datafusion::common::{exec_datafusion_err, internal_datafusion_err, internal_err};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use swathe_core::floats::comparable;
use swathe_core::numbers::arithmetic::{overflow, within_precision};

use super::{as_type, sum_type};
use crate::batches::{concat_arrays, unnamed_batch};
use crate::chunk::Chunk;
use crate::wire::IpcBatch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Running {
    Sum,
    Min,
    Max,
    /// The last value that is not NULL.
    Latest,
    /// The next value that is not NULL, from the current row on.
    Next,
}

impl Running {
    /// The one of `carries`, which has a value for each segment, that `chunk` starts from.
    pub(super) fn carried_into(self, carries: &IpcBatch, chunk: &Chunk) -> Result<ArrayRef> {
        let segment = if self == Self::Next { chunk.segments.end - 1 } else { chunk.segments.start };
        Ok(carries.columns().first().ok_or_else(|| internal_datafusion_err!("nothing is handed on"))?.slice(segment, 1))
    }

    pub(super) fn prepared(self, values: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::Sum => as_type(values, &sum_type(values.data_type()).unwrap_or(values.data_type().clone())),
            Self::Min | Self::Max => Ok(comparable(values)),
            Self::Latest | Self::Next => Ok(Arc::clone(values)),
        }
    }

    /// Reduces `values` to one. Reducing the totals of several parts gives the total of all their rows.
    pub fn total(self, values: &ArrayRef) -> Result<ArrayRef> {
        let values = &self.prepared(values)?;
        let known = values.logical_nulls();
        let mut known = (0..values.len()).filter(|row| known.as_ref().is_none_or(|known| known.is_valid(*row)));
        let picked = |values: &ArrayRef, row: Option<usize>| {
            Ok(take(values, &UInt32Array::from(vec![row.map(|row| row as u32)]), None)?)
        };
        match self {
            Self::Sum => downcast_primitive_array!(
                values => Ok(like(values, [checked_sum(values)?].iter().collect())),
                other => internal_err!("{other} has no sum"),
            ),
            Self::Min | Self::Max => picked(&self.scan(None, values)?, known.next_back()),
            Self::Latest => picked(values, known.next_back()),
            Self::Next => picked(values, known.next()),
        }
    }

    /// The value carried into each segment, given the `totals` of all segments.
    pub fn carry(self, totals: &ArrayRef) -> Result<ArrayRef> {
        let (none, others) = (new_null_array(totals.data_type(), 1), totals.len().saturating_sub(1));
        let so_far = self.scan(None, totals)?;
        match self {
            _ if totals.is_empty() => Ok(so_far),
            Self::Next => concat_arrays(&[so_far.slice(totals.len() - others, others), none]),
            Self::Latest => concat_arrays(&[none, so_far.slice(0, others)]),
            _ => concat_arrays(&[none, Self::Latest.scan(None, &so_far)?.slice(0, others)]),
        }
    }

    /// Scans `values`, starting from `carry`. A sum, minimum or maximum is NULL where the row's value is NULL.
    pub fn scan_from(self, carry: &ArrayRef, values: &ArrayRef) -> Result<ArrayRef> {
        self.scan(Some(carry), &self.prepared(values)?)
    }

    fn scan(self, carry: Option<&ArrayRef>, values: &ArrayRef) -> Result<ArrayRef> {
        let is_fill = matches!(self, Self::Latest | Self::Next);
        if is_fill && values.logical_null_count() == 0 {
            return Ok(Arc::clone(values));
        }
        if !is_fill && values.data_type().is_primitive() {
            return downcast_primitive_array!(
                values => match self {
                    Self::Min => fold(carry, values, |a, b| if b.is_lt(a) { b } else { a }),
                    Self::Max => fold(carry, values, |a, b| if b.is_gt(a) { b } else { a }),
                    _ => running_sum(carry, values),
                },
                other => internal_err!("{other} is not primitive"),
            );
        }
        // The carried value is appended as an extra row.
        let carry = carry.cloned().unwrap_or_else(|| new_null_array(values.data_type(), 1));
        let (length, all) = (values.len(), concat_arrays(&[Arc::clone(values), carry])?);
        let last = u32::try_from(length).map_err(|_| exec_datafusion_err!("a partition has too many rows"))?;
        let (known, compare) =
            (all.logical_nulls(), (!is_fill).then(|| make_comparator(&all, &all, SortOptions::default())));
        let (compare, is_known) =
            (compare.transpose()?, |row: u32| known.as_ref().is_none_or(|known| known.is_valid(row as usize)));
        let (wanted, mut best) = (if self == Self::Min { Ordering::Less } else { Ordering::Greater }, last);
        let step = |row: u32| {
            let is_better = || {
                compare.as_ref().is_none_or(|compare| !is_known(best) || compare(row as usize, best as usize) == wanted)
            };
            best = if is_known(row) && is_better() { row } else { best };
            best
        };
        let mut rows: Vec<_> =
            if self == Self::Next { (0..last).rev().map(step).collect() } else { (0..last).map(step).collect() };
        if self == Self::Next {
            rows.reverse();
        }
        let result = take(&all, &UInt32Array::from(rows), None)?;
        Ok(if is_fill || values.data_type().is_null() { result } else { nullif(&result, &is_null(values)?)? })
    }
}

fn repeated(value: &ArrayRef, times: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from(vec![0; times]), None)?)
}

fn like<T: ArrowPrimitiveType>(model: &PrimitiveArray<T>, values: PrimitiveArray<T>) -> ArrayRef {
    Arc::new(values.with_data_type(model.data_type().clone()))
}

/// Floats are summed by Arrow's vectorised loop, and cannot overflow.
fn checked_sum<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>) -> Result<Option<T::Native>> {
    Ok(if values.data_type().is_floating() { compute::sum(values) } else { compute::sum_checked(values)? })
}

fn running_sum<T: ArrowPrimitiveType>(carry: Option<&ArrayRef>, values: &PrimitiveArray<T>) -> Result<ArrayRef> {
    let overflowed = Cell::new(false);
    let sums =
        fold(carry, values, |sum, value| sum.add_checked(value).inspect_err(|_| overflowed.set(true)).unwrap_or(sum))?;
    if overflowed.get() { Err(overflow("a running sum", values.data_type())) } else { within_precision(sums) }
}

fn fold<T: ArrowPrimitiveType>(
    carry: Option<&ArrayRef>,
    values: &PrimitiveArray<T>,
    step: impl Fn(T::Native, T::Native) -> T::Native,
) -> Result<ArrayRef> {
    let mut so_far = carry.and_then(|carry| carry.as_primitive::<T>().iter().next().flatten());
    let folded: Vec<_> = match (values.nulls().filter(|nulls| nulls.null_count() > 0), so_far) {
        (None, Some(mut so_far)) => {
            let next = move |value: &T::Native| {
                so_far = step(so_far, *value);
                so_far
            };
            values.values().iter().map(next).collect()
        }
        _ => {
            let next = |value: Option<T::Native>| {
                so_far = value.map(|value| so_far.map_or(value, |so_far| step(so_far, value))).or(so_far);
                so_far.unwrap_or_default()
            };
            values.iter().map(next).collect()
        }
    };
    Ok(like(values, PrimitiveArray::try_new(folded.into(), values.nulls().cloned())?))
}

/// Corrects a SQL window's column that was accumulated within each partition, so that it accumulates over all.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Offset {
    running: Running,
    column: usize,
    /// The value carried into each partition.
    carry: IpcBatch,
}

/// An [`Offset`] in one partition.
pub(crate) struct PartitionOffset(Running, usize, ArrayRef);

impl Offset {
    /// `totals` has each partition's last value.
    pub fn new(running: Running, column: usize, totals: &ArrayRef) -> Result<Self> {
        Ok(Self { running, column, carry: IpcBatch(unnamed_batch(vec![running.carry(totals)?], totals.len())?) })
    }

    /// An offset that writes the single value of `first` to every row of all `partitions`.
    pub fn everywhere(column: usize, first: &ArrayRef, partitions: usize) -> Result<Self> {
        Ok(Self {
            running: Running::Next,
            column,
            carry: IpcBatch(unnamed_batch(vec![repeated(first, partitions)?], partitions)?),
        })
    }

    pub fn of(&self, partition: usize) -> PartitionOffset {
        PartitionOffset(self.running, self.column, self.carry.column(0).slice(partition, 1))
    }
}

impl PartitionOffset {
    pub fn apply(&self, columns: &mut [ArrayRef]) -> Result<()> {
        let Self(running, column, carry) = self;
        let target = columns.get_mut(*column).ok_or_else(|| internal_datafusion_err!("there is no column {column}"))?;
        if *running == Running::Next {
            return repeated(carry, target.len()).map(|first| *target = first);
        }
        if carry.logical_null_count() > 0 {
            return Ok(());
        }
        let values = &*target;
        let moved = match running {
            Running::Sum => downcast_primitive_array!(
                (values, carry) => {
                    let carry = carry.value(0);
                    within_precision(like(values, values.try_unary(|value| value.add_checked(carry))?))?
                }
                (other, _) => return internal_err!("{other} has no sum"),
            ),
            _ => running.scan(Some(carry), values)?,
        };
        // Rows before the partition's first value are NULL, and take the carried value.
        *target = Running::Latest.scan(Some(carry), &moved)?;
        Ok(())
    }
}
