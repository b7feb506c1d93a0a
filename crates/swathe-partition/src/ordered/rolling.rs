//! Rolling windows and their statistics.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};
use swathe_core::floats::comparable;

use super::as_type;
use super::sliding::{Sliding, Windows};
use crate::reach::{Reach, tick_of, whole_ticks};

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
    /// A window of `rows` rows that ends at the current row. By default the result is NULL unless all have a value.
    pub fn rows(rows: u64) -> Self {
        Self { extent: Extent::Rows(rows), is_centred: false, least: None }
    }

    /// A window of the current row and the earlier rows that are less than `span` before it. `time` is a timestamp or
    /// date in ascending order, with no NULL. By default one value is enough for a result.
    pub fn time(time: Expr, span: Duration) -> Self {
        Self { extent: Extent::Time(Box::new(time), span), is_centred: false, least: None }
    }

    /// Sets how many non-NULL values a result needs.
    pub fn min_values(self, values: u64) -> Self {
        Self { least: Some(values), ..self }
    }

    /// Centres a window of rows on the current row. A window of even length has one more row before it than after.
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

    /// Removes the time expression, which becomes an argument of the marker so that the planner can see it.
    pub(crate) fn take_time(&mut self) -> Option<Expr> {
        if let Extent::Time(time, _) = &mut self.extent { Some(std::mem::take(time)) } else { None }
    }

    /// The window's reach, and how many values a result needs. `time` is the time column's position, name and type.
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

/// The statistic that a rolling window computes.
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

/// The count, the mean, and the sum of squared deviations from the mean.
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
    /// With fewer values than this, it has no meaning.
    pub(super) fn fewest_values(self) -> u64 {
        match self {
            Self::Count | Self::Sum => 0,
            Self::Mean | Self::Min | Self::Max => 1,
            Self::Std => 2,
        }
    }

    /// Computes the statistic for each of `windows`. It is NULL for a window with fewer than `least` values.
    pub(super) fn over(self, values: &ArrayRef, windows: impl Windows, least: u64) -> Result<ArrayRef> {
        let sliding = Sliding::new(windows, values.logical_nulls(), least.max(self.fewest_values()));
        if self == Self::Count {
            return Ok(Arc::new(sliding.counts()));
        }
        let values = as_type(values, &DataType::Float64)?;
        let values = if matches!(self, Self::Min | Self::Max) { comparable(&values) } else { values };
        let values = &values.as_primitive::<Float64Type>().values()[..];
        let same = |value: f64| value;
        Ok(Arc::new(match self {
            Self::Mean => sliding.fold(values, (0.0, same, |a, b| a + b), |sum, count| sum / count),
            // NaN is above all numbers, so only a lack of others makes it the least.
            Self::Min => sliding.fold(values, (f64::NAN, same, f64::min), |least, _| least),
            Self::Max => {
                let most = |a: f64, b: f64| if a.is_nan() || a >= b { a } else { b };
                sliding.fold(values, (f64::NEG_INFINITY, same, most), |most, _| most)
            }
            Self::Std => {
                let deviation = |all: Moments, count: f64| (all.2 / (count - 1.0)).sqrt();
                sliding.fold(values, ((0.0, 0.0, 0.0), |value| (1.0, value, 0.0), merged), deviation)
            }
            _ => sliding.fold(values, (0.0, same, |a, b| a + b), |sum, _| sum),
        }))
    }
}
