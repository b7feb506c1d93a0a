//! Results as pyarrow's objects. Buffers are shared, and only text views are converted.

use std::sync::Arc;

use arrow_pyarrow::{PyArrowType, Table};
use futures::TryStreamExt;
use pyo3::prelude::*;
use swathe::arrow::array::RecordBatch;
use swathe::arrow::datatypes::SchemaRef;
use swathe::internal::{conform, without_views};
use swathe::{DataFrame, Execution};

use crate::errors::raised;
use crate::owner::Owner;

pub fn plain(batch: &RecordBatch) -> PyResult<PyArrowType<RecordBatch>> {
    conform(batch, &without_views(batch.schema_ref())).map(PyArrowType).map_err(raised)
}

/// Runs `frame`, and gives all its rows with the types of `schema`.
pub async fn collect(frame: DataFrame, schema: SchemaRef) -> swathe::Result<PyArrowType<Table>> {
    let (mut execution, mut batches) = (frame.stream(), Vec::new());
    while let Some(batch) = execution.try_next().await? {
        batches.push(conform(&batch, &schema)?);
    }
    Ok(PyArrowType(Table::try_new(batches, schema)?))
}

/// A running query. Dropping it cancels the query.
#[pyclass]
pub struct Batches {
    execution: Execution,
    schema: SchemaRef,
    owner: Arc<Owner>,
}

impl Batches {
    pub fn start(frame: DataFrame, owner: Arc<Owner>) -> Self {
        Self { schema: without_views(&frame.schema()), execution: frame.stream(), owner }
    }
}

#[pymethods]
impl Batches {
    fn next_batch(&mut self, py: Python<'_>) -> PyResult<Option<PyArrowType<RecordBatch>>> {
        let Self { execution, schema, owner } = self;
        owner.wait(py, async {
            let batch = execution.next_batch().await?;
            Ok(batch.map(|batch| conform(&batch, schema).map(PyArrowType)).transpose()?)
        })
    }
}
