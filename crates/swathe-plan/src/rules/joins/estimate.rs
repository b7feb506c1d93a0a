//! Estimates of an operator's row count, and of its columns' values.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use swathe_core::Plan;

use super::Expr;

/// The scan and column from which a column's values come.
#[derive(Clone)]
pub(super) struct Origin {
    pub scan: Plan,
    pub column: usize,
}

#[derive(Clone)]
pub(super) struct ColumnEstimate {
    /// An upper bound on its distinct values, before any filter.
    pub most: f64,
    /// An upper bound on those that the filters leave.
    pub remaining: f64,
    /// The rows that are left after any filter.
    pub rows: f64,
    pub range: Option<(f64, f64)>,
    /// Whether only whole numbers lie in the range.
    pub is_whole: bool,
    pub origin: Option<Origin>,
}

#[derive(Clone)]
pub(super) struct Estimate {
    pub rows: f64,
    /// Its rows before any filter.
    pub unfiltered: f64,
    /// Whether every scan below has a row count.
    pub has_statistics: bool,
    pub columns: Vec<ColumnEstimate>,
}

impl ColumnEstimate {
    pub fn unknown(rows: f64) -> Self {
        Self { most: rows, remaining: rows, rows, range: None, is_whole: false, origin: None }
    }

    pub fn span(&self) -> Option<f64> {
        self.range.filter(|_| self.is_whole).map(|(least, most)| most - least + 1.0)
    }
}

impl Estimate {
    pub fn values(&self, expr: &Expr) -> ColumnEstimate {
        if let Some(column) = expr.downcast_ref::<Column>().and_then(|column| self.columns.get(column.index())) {
            return ColumnEstimate { rows: self.rows, ..column.clone() };
        }
        match (&expr.children()[..], expr.downcast_ref::<CastExpr>()) {
            ([inner], Some(cast)) if cast.cast_type().is_integer() => self.values(inner),
            _ => ColumnEstimate::unknown(self.unfiltered),
        }
    }
}

/// The bytes of a value in memory.
pub(super) fn width(data_type: &DataType) -> f64 {
    data_type.primitive_width().unwrap_or(if *data_type == DataType::Boolean { 1 } else { 40 }) as f64
}

pub(super) fn row_width(plan: &Plan) -> f64 {
    plan.schema().fields().iter().map(|field| width(field.data_type())).sum()
}

pub(super) fn number(value: &ScalarValue) -> Option<f64> {
    let value = if value.data_type().is_temporal() { value.cast_to(&DataType::Int64).ok()? } else { value.clone() };
    match value.data_type().is_numeric().then(|| value.cast_to(&DataType::Float64)) {
        Some(Ok(ScalarValue::Float64(number))) => number.filter(|number| number.is_finite()),
        _ => None,
    }
}
