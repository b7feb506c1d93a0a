//! Statistics of a window that slides.
//!
//! Nothing is ever subtracted, so a large value, an infinity or a NaN leaves no trace once it is out of the window.
//! The older part of the window has a result for each of its tails, made in one go, and the newer a running one.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, Float64Array, Int64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};
use swathe_plan::floats::comparable;

use super::{as_type, tick_of, whole_ticks};
use crate::run::chunks::Reach;

/// The rows around each row that a rolling statistic is taken over.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Rolling {
    extent: Extent,
    is_centred: bool,
    least: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Extent {
    Rows(u64),
    Time(Box<Expr>, Duration),
}

impl Rolling {
    /// So many rows, ending with the row itself. Unless all have a value, the result is NULL.
    pub fn rows(rows: u64) -> Self {
        Self { extent: Extent::Rows(rows), is_centred: false, least: None }
    }

    /// The rows up to the row itself that are less than `span` before it. `time` is a timestamp or date that never
    /// falls and is never NULL. One value is enough for a result.
    pub fn time(time: Expr, span: Duration) -> Self {
        Self { extent: Extent::Time(Box::new(time), span), is_centred: false, least: None }
    }

    /// How many values that are not NULL a result needs.
    pub fn min_values(self, values: u64) -> Self {
        Self { least: Some(values), ..self }
    }

    /// Puts the row in the middle of a window of rows. An even one has one more before it than after.
    pub fn centered(self) -> Self {
        Self { is_centred: true, ..self }
    }

    pub(super) fn name(&self) -> String {
        let extent = match &self.extent {
            Extent::Rows(rows) => rows.to_string(),
            Extent::Time(_, span) => format!("{span:?}"),
        };
        let least = self.least.map(|least| format!("_min_{least}")).unwrap_or_default();
        format!("{extent}{}{least}", if self.is_centred { "_centered" } else { "" })
    }

    pub(super) fn check(&self) -> Result<()> {
        match &self.extent {
            Extent::Rows(0) => plan_err!("a rolling window must have at least one row"),
            Extent::Time(_, span) if span.is_zero() => plan_err!("a rolling window must last some time"),
            Extent::Time(..) if self.is_centred => plan_err!("only a window of rows can be centered"),
            _ => Ok(()),
        }
    }

    /// Its expression for time is an argument of the call, where a plan can see it.
    pub(super) fn take_time(&mut self) -> Option<Expr> {
        if let Extent::Time(time, _) = &mut self.extent { Some(std::mem::take(time)) } else { None }
    }

    /// With how many values a result needs. `time` is the position, name and type of that column.
    pub(crate) fn reach(&self, statistic: Statistic, time: Option<(usize, &str, &DataType)>) -> Result<(Reach, u64)> {
        let least = |usual| self.least.unwrap_or(if statistic == Statistic::Count { 0 } else { usual });
        match (&self.extent, time) {
            (Extent::Rows(rows), _) => {
                let on = if self.is_centred { (rows - 1) / 2 } else { 0 };
                Ok((Reach::Rows(rows - 1 - on, on), least(*rows)))
            }
            (Extent::Time(_, span), Some((column, name, of))) => {
                Ok((Reach::Span(column, whole_ticks(span.as_nanos().div_ceil(tick_of(name, of)?) - 1), 0), least(1)))
            }
            (Extent::Time(..), None) => plan_err!("a rolling window has lost its times"),
        }
    }
}

/// What is taken over a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Statistic {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    Std,
}

/// The count, the mean, and the sum of squares about it.
type Moments = (f64, f64, f64);

fn merged(a: Moments, b: Moments) -> Moments {
    let (count, gap) = (a.0 + b.0, b.1 - a.1);
    match () {
        () if a.0 == 0.0 => b,
        () if b.0 == 0.0 => a,
        () => (count, a.1 + gap * b.0 / count, a.2 + b.2 + gap * gap * a.0 * b.0 / count),
    }
}

impl Statistic {
    /// Each window is its first row and the one after its last. Neither ever falls.
    pub(super) fn over(
        self,
        values: &ArrayRef,
        windows: impl ExactSizeIterator<Item = (usize, usize)>,
        least: u64,
    ) -> Result<ArrayRef> {
        let known = values.logical_nulls().filter(|known| known.null_count() > 0);
        let counts = known.as_ref().map(|known| {
            let so_far = known.iter().scan(0, |count, is_known| {
                *count += usize::from(is_known);
                Some(*count)
            });
            [0].into_iter().chain(so_far).collect::<Vec<_>>()
        });
        let least = least.max(match self {
            Self::Count | Self::Sum => 0,
            Self::Mean | Self::Min | Self::Max => 1,
            Self::Std => 2,
        });
        let (length, mut lacking) = (windows.len(), Vec::new());
        let windows = windows.enumerate().map(|(row, (first, end))| {
            let count = counts.as_ref().map_or(end - first, |counts| counts[end] - counts[first]);
            if (count as u64) < least {
                lacking.push(row);
            }
            (first, end, count)
        });
        let nulls = |lacking: Vec<usize>| {
            let mut has_result = BooleanBufferBuilder::new(length);
            has_result.append_n(length, true);
            lacking.iter().for_each(|row| has_result.set_bit(*row, false));
            (!lacking.is_empty()).then(|| NullBuffer::new(has_result.finish()))
        };
        if self == Self::Count {
            let counts: Vec<_> = windows.map(|(.., count)| count as i64).collect();
            return Ok(Arc::new(Int64Array::new(counts.into(), nulls(lacking))));
        }
        let values = as_type(values, &DataType::Float64)?;
        let values = if matches!(self, Self::Min | Self::Max) { comparable(&values) } else { values };
        let values = (&values.as_primitive::<Float64Type>().values()[..], known.as_ref());
        let same = |value: f64| value;
        let results = match self {
            Self::Mean => slide(values, windows, (0.0, same, |a, b| a + b), |sum, count| sum / count as f64),
            // NaN is above all numbers, so only a lack of others makes it the least.
            Self::Min => slide(values, windows, (f64::NAN, same, f64::min), |least, _| least),
            Self::Max => {
                let most = |a: f64, b: f64| if a.is_nan() || a >= b { a } else { b };
                slide(values, windows, (f64::NEG_INFINITY, same, most), |most, _| most)
            }
            Self::Std => {
                let deviation = |all: Moments, count: usize| (all.2 / (count as f64 - 1.0)).sqrt();
                slide(values, windows, ((0.0, 0.0, 0.0), |value| (1.0, value, 0.0), merged), deviation)
            }
            _ => slide(values, windows, (0.0, same, |a, b| a + b), |sum, _| sum),
        };
        Ok(Arc::new(Float64Array::new(results.into(), nulls(lacking))))
    }
}

fn slide<S: Copy>(
    (values, known): (&[f64], Option<&NullBuffer>),
    windows: impl Iterator<Item = (usize, usize, usize)>,
    (nothing, lift, merge): (S, impl Fn(f64) -> S, impl Fn(S, S) -> S),
    finish: impl Fn(S, usize) -> f64,
) -> Vec<f64> {
    let at = |row: usize| if known.is_none_or(|known| known.is_valid(row)) { lift(values[row]) } else { nothing };
    // `tails[k]` is of the `k + 1` rows before `middle`, and `newer` of those from there to `reached`.
    let (mut tails, mut middle, mut newer, mut reached) = (Vec::new(), 0, nothing, 0);
    let one = move |(first, end, count): (usize, usize, usize)| {
        if first >= middle {
            tails.clear();
            let mut tail = nothing;
            tails.extend((first..end).rev().map(|row| {
                tail = merge(at(row), tail);
                tail
            }));
            (middle, newer, reached) = (end, nothing, end);
        }
        while reached < end {
            (newer, reached) = (merge(newer, at(reached)), reached + 1);
        }
        finish(merge(tails[middle - first - 1], newer), count)
    };
    windows.map(one).collect()
}
