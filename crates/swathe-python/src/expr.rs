//! Expressions, and the values in them.

use std::time::Duration;

use arrow_pyarrow::{FromPyArrow, PyArrowType};
use datafusion::logical_expr::try_cast;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};
use swathe::ScalarValue;
use swathe::arrow::array::{ArrayData, make_array};
use swathe::arrow::datatypes::DataType;
use swathe::expr::{self, ExprExt, SortExpr};
use swathe::internal::Unbound;
use swathe::partitions::Rolling;

use crate::errors::{invalid, raised};

/// A Python object as one value.
pub struct Value(pub ScalarValue);

impl FromPyObject<'_, '_> for Value {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        // pyarrow would convert these too, but imports pandas first, which takes longer than most queries.
        Ok(Self(match () {
            () if value.is_none() => ScalarValue::Null,
            () if value.is_instance_of::<PyBool>() => value.extract::<bool>()?.into(),
            () if value.is_instance_of::<PyFloat>() => value.extract::<f64>()?.into(),
            () if value.is_instance_of::<PyString>() => value.extract::<String>()?.into(),
            () if value.is_instance_of::<PyInt>() && value.extract::<i64>().is_ok() => value.extract::<i64>()?.into(),
            () => {
                let array = value.py().import("swathe._values")?.call_method1("as_array", (value,))?;
                ScalarValue::try_from_array(&make_array(ArrayData::from_pyarrow_bound(&array)?), 0).map_err(raised)?
            }
        }))
    }
}

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Expr(pub expr::Expr);

pub fn all(exprs: Vec<Expr>) -> impl Iterator<Item = expr::Expr> {
    exprs.into_iter().map(|expr| expr.0)
}

/// Names, each with its value.
pub fn assigned(values: &[(String, Expr)]) -> impl Iterator<Item = (&str, expr::Expr)> {
    values.iter().map(|(name, value)| (name.as_str(), value.0.clone()))
}

/// An expression, whether it descends, and whether NULLs come first.
pub type SortKey = (Expr, bool, bool);

pub fn sort_keys(keys: Vec<SortKey>) -> impl Iterator<Item = SortExpr> {
    keys.into_iter().map(|(key, descends, nulls_first)| key.0.sort(!descends, nulls_first))
}

#[pymethods]
impl Expr {
    #[staticmethod]
    fn column(name: String) -> Self {
        Self(Unbound::Column(name).call(Vec::new()))
    }

    #[staticmethod]
    fn ident(name: String) -> Self {
        Self(expr::ident(name))
    }

    #[staticmethod]
    fn literal(value: Value) -> Self {
        Self(expr::lit(value.0))
    }

    #[staticmethod]
    fn sql(text: &str, values: Vec<Self>) -> Self {
        Self(expr::sql(text, all(values)))
    }

    fn alias(&self, name: &str) -> Self {
        Self(self.0.clone().alias(name))
    }

    fn cast(&self, to: PyArrowType<DataType>, is_strict: bool) -> Self {
        Self(expr::sql("$1", [if is_strict { expr::cast } else { try_cast }(self.0.clone(), to.0)]))
    }

    fn ordered(&self, operation: &str, rows: i64) -> PyResult<Self> {
        let value = self.0.clone();
        Ok(Self(match operation {
            "cum_sum" => value.cum_sum(),
            "cum_min" => value.cum_min(),
            "cum_max" => value.cum_max(),
            "fill_forward" => value.fill_forward(),
            "fill_backward" => value.fill_backward(),
            "shift" => value.shift(rows),
            "diff" => value.diff(rows),
            other => return Err(invalid(format!("there is no ordered operation {other}"))),
        }))
    }

    fn rolling(
        &self,
        statistic: &str,
        rows: u64,
        time: Option<(Self, Duration)>,
        least: Option<u64>,
        is_centered: bool,
    ) -> PyResult<Self> {
        let window = time.map_or(Rolling::rows(rows), |(time, span)| Rolling::time(time.0, span));
        let window = least.into_iter().fold(window, Rolling::min_values);
        let apply = match statistic {
            "count" => ExprExt::rolling_count,
            "sum" => ExprExt::rolling_sum,
            "mean" => ExprExt::rolling_mean,
            "min" => ExprExt::rolling_min,
            "max" => ExprExt::rolling_max,
            "std" => ExprExt::rolling_std,
            other => return Err(invalid(format!("there is no rolling {other}"))),
        };
        Ok(Self(apply(self.0.clone(), if is_centered { window.centered() } else { window })))
    }
}
