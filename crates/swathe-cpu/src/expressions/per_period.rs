//! A function of the calendar, such as `extract(month FROM t)`, evaluated once for each day, hour or minute that a batch
//! spans.

use datafusion::arrow::array::{Array, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use swathe_core::casts::per_second;

use super::{Shortcut, over_own_column};
use crate::Expr;
use crate::batches::batch_of;
use crate::keys::{bounds, has_even_days, integers};

const DAY_SECONDS: i64 = 86_400;

#[derive(Debug)]
pub(super) struct PerPeriod {
    column: usize,
    /// In the column's unit. The function is constant from each multiple of it to the next.
    period: i64,
    /// Over `schema`, which has only that column.
    function: Expr,
    schema: SchemaRef,
}

/// The time that `expr` reads, and the seconds for which it is constant.
fn period_of(expr: &Expr) -> Option<(&Column, i64)> {
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let time = cast.expr().downcast_ref().filter(|_| *cast.cast_type() == DataType::Date32);
        return time.map(|time| (time, DAY_SECONDS)).or_else(|| period_of(cast.expr()));
    }
    let call =
        expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| matches!(call.name(), "date_part" | "date_trunc"));
    let [part, time] = call?.args() else { return None };
    let seconds = match part.downcast_ref::<Literal>()?.value().try_as_str()??.to_lowercase().as_str() {
        "minute" => 60,
        "hour" => 3600,
        "day" | "dow" | "isodow" | "doy" | "week" | "month" | "quarter" | "year" | "isoyear" => DAY_SECONDS,
        _ => return None,
    };
    Some((time.downcast_ref()?, seconds))
}

impl PerPeriod {
    pub fn of(expr: &Expr, schema: &Schema) -> Result<Option<Self>> {
        let Some((column, seconds)) = period_of(expr) else { return Ok(None) };
        let period = match schema.field(column.index()).data_type() {
            DataType::Date32 => 1,
            time @ DataType::Timestamp(unit, _) if has_even_days(time) => seconds * per_second(*unit),
            _ => return Ok(None),
        };
        let (function, schema) = over_own_column(expr, column, schema)?;
        Ok(Some(Self { column: column.index(), period, function, schema }))
    }
}

impl Shortcut for PerPeriod {
    fn evaluate(&self, batch: &RecordBatch) -> Result<Option<ColumnarValue>> {
        let column = batch.column(self.column);
        let times = integers(column);
        let Some((least, most)) = bounds(&times, column) else { return Ok(None) };
        let Some(first) = least.checked_sub(least.rem_euclid(self.period)) else { return Ok(None) };
        let last = most.abs_diff(first) / self.period as u64;
        if last >= times.len() as u64 / 2 {
            return Ok(None);
        }
        let starts = Int64Array::from_iter_values((first..=most).step_by(self.period as usize));
        let starts = batch_of(&self.schema, vec![cast(&starts, column.data_type())?], starts.len())?;
        // A period that no row is in must not fail the query.
        let Ok(results) = self.function.evaluate(&starts) else { return Ok(None) };
        let place = |time: &i64| (time.wrapping_sub(first) as u64 / self.period as u64).min(last) as u32;
        let places = UInt32Array::new(Vec::from_iter(times.iter().map(place)).into(), column.nulls().cloned());
        Ok(Some(ColumnarValue::Array(take(&results.into_array(starts.num_rows())?, &places, None)?)))
    }
}
