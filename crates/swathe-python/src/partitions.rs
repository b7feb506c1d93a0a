//! Layouts, and pickled functions.

use std::sync::Arc;

use arrow_pyarrow::PyArrowType;
use pyo3::prelude::*;
use swathe::ByteSize;
use swathe::arrow::array::{ArrayRef, LargeBinaryArray, RecordBatch};
use swathe::arrow::datatypes::Schema;
use swathe::internal::FunctionKind;
use swathe::partitions::{self, Map};

use crate::errors::{invalid, raised};
use crate::expr::{Expr, SortKey, all, sort_keys};

/// A map's ranks, the rows in its blocks, and its overlap before and after.
pub type MapFields = (usize, Option<u64>, u64, u64);

pub fn map_of((ranks, block, before, after): MapFields) -> Map {
    block.map_or(Map::block(ranks), |block| Map::block_cyclic(ranks, block)).overlap(before, after)
}

#[pyclass(frozen)]
pub struct Layout(pub partitions::Layout);

#[pymethods]
impl Layout {
    #[staticmethod]
    fn count(count: usize) -> Self {
        Self(partitions::Layout::count(count))
    }

    #[staticmethod]
    fn size(size: &str) -> PyResult<Self> {
        let size: ByteSize = size.parse().map_err(|_| invalid(format!("'{size}' is not a size such as 128MB")))?;
        Ok(Self(partitions::Layout::size(size)))
    }

    #[staticmethod]
    fn hash(columns: Vec<String>, count: usize) -> Self {
        Self(partitions::Layout::hash(columns, count))
    }

    #[staticmethod]
    fn range(keys: Vec<SortKey>, count: usize) -> Self {
        Self(partitions::Layout::range(sort_keys(keys), count))
    }

    #[staticmethod]
    fn divided(keys: Vec<SortKey>, divisions: PyArrowType<RecordBatch>) -> Self {
        Self(partitions::Layout::divided(sort_keys(keys), divisions.0))
    }

    #[staticmethod]
    fn map(map: MapFields) -> Self {
        Self(map_of(map).into())
    }

    #[staticmethod]
    fn rank_of(map: MapFields, position: u64, rows: u64) -> Option<usize> {
        map_of(map).rank_of(position, rows)
    }
}

#[pyclass(frozen)]
pub struct Function(pub partitions::Function);

#[pymethods]
impl Function {
    #[new]
    fn new(name: &str, kind: &str, types: PyArrowType<Schema>, pickle: &[u8], keeps_rows: bool) -> PyResult<Self> {
        let kind = match kind {
            "partitions" => FunctionKind::Partitions,
            "ranks" => FunctionKind::Ranks,
            "scalar" => FunctionKind::Scalar,
            other => return Err(invalid(format!("there is no kind of function called {other}"))),
        };
        let pickle: ArrayRef = Arc::new(LargeBinaryArray::from_vec(vec![pickle]));
        let pickle = RecordBatch::try_from_iter([("pickle", pickle)]).map_err(raised)?;
        let function = partitions::Function::python(name, kind, Arc::new(types.0), pickle);
        Ok(Self(if keeps_rows { function.keeping_rows() } else { function }))
    }

    fn call(&self, arguments: Vec<Expr>) -> Expr {
        Expr(self.0.call(all(arguments)))
    }
}
