//! Results as pyarrow's objects. Buffers are shared, and only text views are converted.

use std::sync::Arc;

use arrow_pyarrow::{PyArrowType, Table};
use datafusion::common::internal_datafusion_err;
use futures::TryStreamExt;
use pyo3::prelude::*;
use swathe::arrow::array::RecordBatch;
use swathe::arrow::datatypes::{Schema, SchemaRef};
use swathe::internal::{conform, without_views};
use swathe::{DataFrame, Execution};

use crate::errors::raised;
use crate::owner::Owner;

pub fn plain(batch: &RecordBatch) -> PyResult<PyArrowType<RecordBatch>> {
    conform(batch, &without_views(batch.schema_ref())).map(PyArrowType).map_err(raised)
}

/// `batch` as one of `schema`, which the planner has promised. A cast to any other type could change its values.
fn as_promised(batch: &RecordBatch, schema: &SchemaRef) -> swathe::Result<RecordBatch> {
    let own = without_views(batch.schema_ref());
    match own.fields().iter().zip(schema.fields()).find(|(a, b)| !a.data_type().equals_datatype(b.data_type())) {
        Some((given, promised)) => Err(internal_datafusion_err!(
            "{} is {}, and was planned as {}",
            promised.name(),
            given.data_type(),
            promised.data_type()
        )
        .into()),
        None => Ok(conform(batch, schema)?),
    }
}

/// Runs `frame`, and gives all its rows.
pub async fn collect(frame: DataFrame) -> swathe::Result<PyArrowType<Table>> {
    let (mut schema, mut execution, mut batches) = (without_views(&frame.schema()), frame.stream(), Vec::new());
    while let Some(batch) = execution.try_next().await? {
        if batches.is_empty() {
            let own = without_views(batch.schema_ref());
            let named = own
                .fields()
                .iter()
                .zip(schema.fields())
                .map(|(own, planned)| own.as_ref().clone().with_name(planned.name()));
            schema = Arc::new(Schema::new(named.collect::<Vec<_>>()));
        }
        batches.push(as_promised(&batch, &schema)?);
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
            batch.map(|batch| as_promised(&batch, schema).map(PyArrowType)).transpose()
        })
    }
}
