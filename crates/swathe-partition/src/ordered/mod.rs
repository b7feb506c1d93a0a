//! Ordered operations, which read the rows before or after their own, across partitions.
//!
//! [`Ordered`] is what the user asks for, and [`OrderedCall`] is its form after lowering, which is evaluated one chunk
//! at a time. `running` has the cumulative operations, and `rolling` and `sliding` have the windows. `on_gpu`
//! computes both kinds on a GPU.

mod on_gpu;
mod rolling;
mod running;
mod sliding;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array, new_null_array};
use datafusion::arrow::compute::kernels::numeric::sub;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::plan_err;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

pub(crate) use on_gpu::OnGpu;
pub use rolling::{Rolling, Statistic};
pub(crate) use running::{Offset, Running};

use crate::batches::concat_arrays;
use crate::chunk::LoadedChunk;
use crate::reach::{Reach, ticks};
use crate::wire::IpcBatch;
use sliding::{ByRows, ByTime};

/// An ordered operation. Each variant is the `ExprExt` or dataframe method of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Ordered {
    RowIndex,
    CumSum,
    CumMin,
    CumMax,
    FillForward,
    FillBackward,
    Shift(i64),
    Diff(i64),
    Rolling(Rolling, Statistic),
}

impl Ordered {
    pub(crate) fn name(&self) -> String {
        match self {
            Self::RowIndex => "row_index".into(),
            Self::CumSum => "cum_sum".into(),
            Self::CumMin => "cum_min".into(),
            Self::CumMax => "cum_max".into(),
            Self::FillForward => "fill_forward".into(),
            Self::FillBackward => "fill_backward".into(),
            Self::Shift(rows) => format!("shift_{rows}"),
            Self::Diff(rows) => format!("diff_{rows}"),
            Self::Rolling(window, statistic) => format!("rolling_{statistic:?}_{}", window.name()).to_lowercase(),
        }
    }

    pub(crate) fn running(&self) -> Option<Running> {
        match self {
            Self::CumSum => Some(Running::Sum),
            Self::CumMin => Some(Running::Min),
            Self::CumMax => Some(Running::Max),
            Self::FillForward => Some(Running::Latest),
            Self::FillBackward => Some(Running::Next),
            _ => None,
        }
    }

    /// The result's type for an argument of type `of`. Fails if the operation does not take that type.
    pub(crate) fn result(&self, of: &DataType) -> Result<DataType> {
        let wrong = |wanted| plan_err!("{} takes {wanted}, and not {of}", self.name());
        match self {
            Self::RowIndex => Ok(DataType::UInt64),
            Self::CumSum => sum_type(of).map_or_else(|| wrong("numbers"), Ok),
            Self::CumMin | Self::CumMax if of.is_nested() => wrong("values that have an order"),
            Self::Diff(_) => {
                let none = new_null_array(of, 1);
                difference(&none, &none).map_or_else(|_| wrong("numbers or times"), |none| Ok(none.data_type().clone()))
            }
            Self::Rolling(window, statistic) => match statistic {
                Statistic::Count => window.check().map(|()| DataType::Int64),
                _ if sum_type(of).is_some() => window.check().map(|()| DataType::Float64),
                _ => wrong("numbers"),
            },
            _ => Ok(of.clone()),
        }
    }
}

/// The type of SQL's `sum` over values of type `of`.
fn sum_type(of: &DataType) -> Option<DataType> {
    match of {
        DataType::Decimal128(_, scale) => Some(DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale)),
        _ if of.is_floating() => Some(DataType::Float64),
        _ if of.is_unsigned_integer() => Some(DataType::UInt64),
        _ => (of.is_signed_integer() || matches!(of, DataType::Boolean | DataType::Null)).then_some(DataType::Int64),
    }
}

fn as_type(values: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, wanted, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// `values - earlier`. Integers are widened to `Int64`, since the difference of unsigned ones may be negative.
fn difference(values: &ArrayRef, earlier: &ArrayRef) -> Result<ArrayRef> {
    let wide = if values.data_type().is_integer() { &DataType::Int64 } else { values.data_type() };
    Ok(sub(&as_type(values, wide)?, &as_type(earlier, wide)?)?)
}

/// An ordered operation, ready to be evaluated on a chunk.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum OrderedCall {
    RowIndex,
    /// A running operation, its column, and the value carried into each segment.
    Running(Running, usize, IpcBatch),
    Shift {
        column: usize,
        rows: i64,
        subtracts: bool,
    },
    Rolling {
        column: usize,
        reach: Reach,
        statistic: Statistic,
        least: u64,
    },
}

impl OrderedCall {
    pub fn reach(&self) -> Reach {
        match self {
            Self::RowIndex | Self::Running(..) => Reach::Rows(0, 0),
            Self::Shift { rows, .. } => Reach::Rows(rows.max(&0).unsigned_abs(), rows.min(&0).unsigned_abs()),
            Self::Rolling { reach, .. } => *reach,
        }
    }

    pub fn evaluate(&self, loaded: &LoadedChunk) -> Result<ArrayRef> {
        let (length, around) = (loaded.rows(), loaded.within(self.reach())?);
        match self {
            Self::RowIndex => {
                let start = loaded.chunk.start;
                Ok(Arc::new(UInt64Array::from((start..start + length as u64).collect::<Vec<_>>())))
            }
            Self::Running(running, column, carry) => {
                running.scan_from(&running.carried_into(carry, loaded.chunk)?, &loaded.column(*column, around)?)
            }
            Self::Shift { column, rows, subtracts } => {
                let values = loaded.column(*column, around)?;
                let missing = (rows.unsigned_abs() - (around.0 + around.1) as u64).min(length as u64) as usize;
                let (none, there) = (new_null_array(values.data_type(), missing), length - missing);
                let shifted = match *rows > 0 {
                    true => concat_arrays(&[none, values.slice(0, there)])?,
                    false => concat_arrays(&[values.slice(values.len() - there, there), none])?,
                };
                if *subtracts { difference(&values.slice(around.0, length), &shifted) } else { Ok(shifted) }
            }
            Self::Rolling { column, reach, statistic, least } => {
                let (values, rows) = (loaded.column(*column, around)?, around.0..around.0 + length);
                match *reach {
                    Reach::Rows(back, on) => {
                        let [back, on] = [back, on].map(|rows| rows.min(values.len() as u64) as usize);
                        statistic.over(&values, ByRows { rows, around: (back, on), length: values.len() }, *least)
                    }
                    Reach::Span(times, back, _) => {
                        let times = ticks(&loaded.column(times, around)?)?;
                        statistic.over(&values, ByTime { rows, times: times.values(), back, first: 0 }, *least)
                    }
                }
            }
        }
    }
}
