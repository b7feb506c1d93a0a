//! A stored table that is changed in place.

use std::sync::Arc;
use std::time::Duration;

use arrow_pyarrow::PyArrowType;
use pyo3::prelude::*;
use swathe::StoredTable;
use swathe::arrow::datatypes::DataType;

use crate::errors::invalid;
use crate::expr::{Expr, assigned};
use crate::frame::Frame;
use crate::owner::Owner;

/// A clause of a merge: the method's name without `when_`, its condition, and the values that it sets.
type Clause = (String, Expr, Vec<(String, Expr)>);

#[pyclass(frozen)]
pub struct Table {
    pub table: StoredTable,
    pub owner: Arc<Owner>,
}

#[pymethods]
impl Table {
    fn delete(&self, py: Python<'_>, condition: Expr) -> PyResult<u64> {
        self.owner.wait(py, self.table.delete(condition.0))
    }

    fn update(&self, py: Python<'_>, values: Vec<(String, Expr)>, condition: Expr) -> PyResult<u64> {
        self.owner.wait(py, self.table.update(Vec::from_iter(assigned(&values)), condition.0))
    }

    fn merge(&self, py: Python<'_>, source: &Frame, on: Expr, clauses: Vec<Clause>) -> PyResult<u64> {
        let mut merge = self.table.merge(source.frame.clone(), on.0);
        for (clause, Expr(condition), values) in clauses {
            merge = match clause.as_str() {
                "matched_update" => merge.when_matched_update(condition, assigned(&values)),
                "matched_update_all" => merge.when_matched_update_all(condition),
                "matched_delete" => merge.when_matched_delete(condition),
                "not_matched_insert" => merge.when_not_matched_insert(condition, assigned(&values)),
                "not_matched_insert_all" => merge.when_not_matched_insert_all(condition),
                "not_matched_by_source_update" => merge.when_not_matched_by_source_update(condition, assigned(&values)),
                "not_matched_by_source_delete" => merge.when_not_matched_by_source_delete(condition),
                other => return Err(invalid(format!("a merge has no clause {other}"))),
            };
        }
        self.owner.wait(py, merge.into_future())
    }

    fn add_column(&self, py: Python<'_>, name: &str, data_type: PyArrowType<DataType>) -> PyResult<()> {
        self.owner.wait(py, self.table.add_column(name, data_type.0))
    }

    fn optimize(&self, py: Python<'_>) -> PyResult<()> {
        self.owner.wait(py, self.table.optimize())
    }

    fn vacuum(&self, py: Python<'_>, retention: Option<Duration>) -> PyResult<()> {
        self.owner.wait(py, self.table.vacuum(retention))
    }
}
