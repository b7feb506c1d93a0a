//! A session, and the frames that it starts.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use arrow_pyarrow::{PyArrowType, Table as ArrowTable};
use futures::{FutureExt, TryStreamExt};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use swathe::Version;
use swathe::arrow::array::RecordBatch;
use swathe::internal::{split_script, workers_of};
use swathe_cli::Embedded;

use crate::changes::Table;
use crate::errors::{raised, raised_by_command};
use crate::expr::Value;
use crate::frame::Frame;
use crate::owner::Owner;
use crate::partitions::Function;
use crate::waiting::wait;

#[pyclass(frozen)]
pub struct Session(pub Arc<Owner>);

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python<'_>, flags: Vec<OsString>, shows_progress: bool) -> PyResult<Self> {
        let embedded = wait(py, None, Embedded::start(flags).boxed())?.map_err(raised_by_command)?;
        Ok(Self(Owner::new(embedded, shows_progress)))
    }

    /// The session that `frame` belongs to.
    #[staticmethod]
    fn of(frame: &Frame) -> Self {
        Self(Arc::clone(&frame.owner))
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }

    fn dashboard_url(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.0.dashboard_url(py)
    }

    fn workers(&self) -> usize {
        workers_of(&self.0.session)
    }

    fn metrics<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (all, fields) = (py.detach(|| self.0.session.metrics()), PyDict::new(py));
        fields.set_item("rows", all.rows)?;
        fields.set_item("files", all.files)?;
        fields.set_item("written_bytes", all.written_bytes)?;
        fields.set_item("shuffle_bytes", all.shuffle_bytes)?;
        fields.set_item("spill_bytes", all.spill_bytes)?;
        fields.set_item("retries", all.retries)?;
        fields.set_item("tasks_redone", all.tasks_redone)?;
        fields.set_item("gpu_operators", all.gpu_operators)?;
        fields.set_item("fallbacks", all.fallbacks)?;
        fields.set_item("stages", all.stages.len())?;
        Ok(fields)
    }

    fn sql(&self, py: Python<'_>, text: &str, values: Vec<Value>) -> PyResult<Frame> {
        Frame::made(py, &self.0, self.0.session.sql_with(text, values.into_iter().map(|value| value.0)))
    }

    fn sql_with_names(&self, py: Python<'_>, text: &str, values: Vec<(String, Value)>) -> PyResult<Frame> {
        Frame::made(
            py,
            &self.0,
            self.0.session.sql_with_names(text, values.into_iter().map(|(name, value)| (name, value.0))),
        )
    }

    fn execute(&self, py: Python<'_>, script: &str) -> PyResult<()> {
        self.0.wait(py, async {
            for (_, statement) in split_script(script)? {
                self.0.session.execute(statement).try_for_each(async |_| Ok(())).await?;
            }
            Ok(())
        })
    }

    fn table(&self, py: Python<'_>, name: &str) -> PyResult<Frame> {
        Frame::made(py, &self.0, self.0.session.table(name))
    }

    fn table_names(&self, py: Python<'_>) -> Vec<String> {
        py.detach(|| self.0.session.table_names())
    }

    fn register(&self, py: Python<'_>, name: &str, frame: &Frame) -> PyResult<()> {
        py.detach(|| self.0.session.register(name, &frame.frame)).map_err(raised)
    }

    fn register_function(&self, function: &Function) -> PyResult<()> {
        self.0.session.register_function(&function.0).map_err(raised)
    }

    fn read_parquet(&self, py: Python<'_>, location: PathBuf) -> PyResult<Frame> {
        Frame::made(py, &self.0, self.0.session.read_parquet(location))
    }

    fn read_arrow(&self, py: Python<'_>, location: PathBuf) -> PyResult<Frame> {
        Frame::made(py, &self.0, self.0.session.read_arrow(location))
    }

    fn read_csv(&self, py: Python<'_>, location: PathBuf, options: Vec<(String, String)>) -> PyResult<Frame> {
        let read =
            options.iter().fold(self.0.session.read_csv(location), |read, (name, value)| read.option(name, value));
        Frame::made(py, &self.0, read.into_future())
    }

    fn read_json(&self, py: Python<'_>, location: PathBuf, rejects: Option<PathBuf>) -> PyResult<Frame> {
        match rejects {
            Some(rejects) => Frame::made(py, &self.0, self.0.session.read_json_with_rejects(location, rejects)),
            None => Frame::made(py, &self.0, self.0.session.read_json(location)),
        }
    }

    fn read_delta(
        &self,
        py: Python<'_>,
        location: PathBuf,
        number: Option<u64>,
        time: Option<SystemTime>,
    ) -> PyResult<Frame> {
        let version = number.map(Version::Number).or(time.map(Version::At)).unwrap_or(Version::Latest);
        Frame::made(py, &self.0, self.0.session.read_delta(location, version))
    }

    fn read_table(&self, py: Python<'_>, table: PyArrowType<ArrowTable>) -> PyResult<Frame> {
        let (batches, schema) = table.0.into_inner();
        Frame::made(py, &self.0, self.0.session.from_arrow(&schema, batches))
    }

    fn read_partitions(&self, py: Python<'_>, partitions: PyArrowType<Vec<RecordBatch>>) -> PyResult<Frame> {
        Frame::made(py, &self.0, async { self.0.session.read_partitions(partitions.0) })
    }

    fn stored_table(&self, location: PathBuf) -> Table {
        Table { table: self.0.session.stored_table(location), owner: Arc::clone(&self.0) }
    }

    fn booster<'py>(&self, py: Python<'py>, model: PathBuf) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.0.wait(py, self.0.session.booster(model))?))
    }

    fn feature_importance(&self, py: Python<'_>, model: PathBuf) -> PyResult<Frame> {
        Frame::made(py, &self.0, self.0.session.feature_importance(model))
    }

    fn cross_validation(&self, py: Python<'_>, model: PathBuf) -> PyResult<Frame> {
        Frame::made(py, &self.0, self.0.session.cross_validation(model))
    }
}
