//! The methods of an array. It belongs to no session, so those that compute it are given one.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_pyarrow::PyArrowType;
use datafusion::error::Result as EngineResult;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat};
use swathe::arrow::array::{Array as _, ArrayData, UInt8Array};
use swathe::arrow::datatypes::Schema;
use swathe::internal::{array_in, graph_of};
use swathe_array::{Array as Graph, Boundary, Complex64, DType, Dense, Distribution, Index, Operand, Reducer};

use crate::errors::{invalid, raised};
use crate::frame::Frame;
use crate::partitions::{Function, MapFields, map_of};
use crate::session::Session;

type Chunks = Option<Vec<usize>>;

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Array(Graph);

#[derive(FromPyObject)]
enum PyIndex {
    At(isize),
    Slice(Option<isize>, Option<isize>, isize),
}

fn made(graph: EngineResult<Graph>) -> PyResult<Array> {
    graph.map(Array).map_err(raised)
}

fn graphs(arrays: Vec<Array>) -> Vec<Graph> {
    arrays.into_iter().map(|array| array.0).collect()
}

fn dtype_of(name: &str) -> PyResult<DType> {
    name.parse().map_err(raised)
}

/// `bytes` is an array of `uint8`.
fn dense(bytes: PyArrowType<ArrayData>, dtype: &str, shape: Vec<usize>) -> PyResult<Dense> {
    Dense::new(dtype_of(dtype)?, shape, UInt8Array::from(bytes.0).values().inner().clone()).map_err(raised)
}

fn operand(value: &Bound<'_, PyAny>) -> PyResult<Operand> {
    Ok(if let Ok(array) = value.cast::<Array>() {
        Operand::Array(array.get().0.clone())
    } else if let Ok(number) = value.cast::<PyComplex>() {
        Operand::Complex(Complex64::new(number.real(), number.imag()))
    } else if value.is_instance_of::<PyBool>() {
        Operand::Bool(value.extract()?)
    } else if value.is_instance_of::<PyFloat>() {
        Operand::Float(value.extract()?)
    } else {
        Operand::Integer(value.extract()?)
    })
}

impl Array {
    fn of(&self, session: &Session) -> swathe::array::Array {
        array_in(&session.0.session, self.0.clone())
    }
}

#[pymethods]
impl Array {
    #[staticmethod]
    fn from_bytes(bytes: PyArrowType<ArrayData>, dtype: &str, shape: Vec<usize>, chunks: Chunks) -> PyResult<Self> {
        made(Graph::from_dense(dense(bytes, dtype, shape)?, chunks.as_deref()))
    }

    #[staticmethod]
    fn full(bytes: PyArrowType<ArrayData>, dtype: &str, shape: Vec<usize>, chunks: Chunks) -> PyResult<Self> {
        made(Graph::full(&shape, dense(bytes, dtype, Vec::new())?, chunks.as_deref()))
    }

    #[staticmethod]
    fn positions(shape: Vec<usize>, chunks: Chunks) -> PyResult<Self> {
        made(Graph::positions(&shape, chunks.as_deref()))
    }

    #[staticmethod]
    fn random(shape: Vec<usize>, distribution: &str, dtype: &str, seed: u64, chunks: Chunks) -> PyResult<Self> {
        let distribution = match distribution {
            "uniform" => Distribution::Uniform,
            "normal" => Distribution::Normal,
            "bits" => Distribution::Bits,
            other => return Err(invalid(format!("distribution is '{other}', and must be uniform, normal or bits"))),
        };
        made(Graph::random(&shape, distribution, dtype_of(dtype)?, seed, chunks.as_deref()))
    }

    #[staticmethod]
    fn read_zarr(py: Python<'_>, session: &Session, location: PathBuf) -> PyResult<Self> {
        session.0.wait(py, session.0.session.read_zarr(location)).map(graph_of).map(Self)
    }

    #[staticmethod]
    fn read_npy(py: Python<'_>, session: &Session, location: PathBuf) -> PyResult<Self> {
        session.0.wait(py, session.0.session.read_npy(location)).map(graph_of).map(Self)
    }

    #[staticmethod]
    fn from_frame(py: Python<'_>, frame: &Frame) -> PyResult<Self> {
        frame.owner.wait(py, frame.frame.clone().to_array()).map(graph_of).map(Self)
    }

    #[staticmethod]
    fn apply(operator: &str, operands: Vec<Bound<'_, PyAny>>) -> PyResult<Self> {
        made(Graph::apply(
            operator.parse().map_err(raised)?,
            &operands.iter().map(operand).collect::<PyResult<Vec<_>>>()?,
        ))
    }

    #[staticmethod]
    fn choose(condition: &Bound<'_, PyAny>, yes: &Bound<'_, PyAny>, no: &Bound<'_, PyAny>) -> PyResult<Self> {
        made(Graph::choose(operand(condition)?, operand(yes)?, operand(no)?))
    }

    #[staticmethod]
    fn concat(arrays: Vec<Self>, axis: isize) -> PyResult<Self> {
        made(Graph::concat(&graphs(arrays), axis))
    }

    #[staticmethod]
    fn stack(arrays: Vec<Self>, axis: isize) -> PyResult<Self> {
        made(Graph::stack(&graphs(arrays), axis))
    }

    #[staticmethod]
    fn message_schema() -> PyArrowType<Schema> {
        PyArrowType(Arc::unwrap_or_clone(swathe_array::message_schema()))
    }

    #[staticmethod]
    fn map_overlap(
        function: &Function,
        arrays: Vec<Self>,
        dtype: &str,
        overlap: Vec<(usize, usize)>,
        boundary: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let boundary = match boundary.extract::<String>().as_deref() {
            Ok("none") => Boundary::None,
            Ok("periodic") => Boundary::Periodic,
            Ok("reflect") => Boundary::Reflect,
            Ok("nearest") => Boundary::Nearest,
            Ok(other) => {
                return Err(invalid(format!(
                    "boundary is '{other}', and must be none, periodic, reflect, nearest or a number"
                )));
            }
            Err(_) => Boundary::Constant(operand(boundary)?),
        };
        made(Graph::map_overlap(&function.0, &graphs(arrays), dtype_of(dtype)?, &overlap, &boundary))
    }

    #[staticmethod]
    fn spmd(function: &Function, arrays: Vec<Self>, dtype: &str) -> PyResult<Self> {
        made(Graph::spmd(&function.0, &graphs(arrays), dtype_of(dtype)?))
    }

    fn describe(&self) -> String {
        format!("{:?}", self.0)
    }

    fn shape(&self) -> Vec<usize> {
        self.0.shape().to_vec()
    }

    fn dtype(&self) -> String {
        self.0.dtype().to_string()
    }

    fn chunks(&self) -> Vec<Vec<usize>> {
        self.0.chunks()
    }

    fn maps(&self) -> Option<Vec<MapFields>> {
        self.0.maps().map(|maps| maps.iter().map(|map| map.fields()).collect())
    }

    fn rechunk(&self, chunks: Chunks) -> PyResult<Self> {
        made(self.0.rechunk(chunks.as_deref()))
    }

    fn distribute(&self, maps: Vec<MapFields>) -> PyResult<Self> {
        made(self.0.distribute(&maps.into_iter().map(map_of).collect::<Vec<_>>()))
    }

    fn astype(&self, dtype: &str) -> PyResult<Self> {
        made(self.0.astype(dtype_of(dtype)?))
    }

    fn slice(&self, indices: Vec<Option<PyIndex>>) -> PyResult<Self> {
        let index = |index| match index {
            None => Index::NewAxis,
            Some(PyIndex::At(position)) => Index::At(position),
            Some(PyIndex::Slice(start, stop, step)) => Index::Slice(start, stop, step),
        };
        made(self.0.slice(&indices.into_iter().map(index).collect::<Vec<_>>()))
    }

    fn transpose(&self, axes: Option<Vec<isize>>) -> PyResult<Self> {
        made(self.0.transpose(axes.as_deref()))
    }

    fn reshape(&self, shape: Vec<usize>) -> PyResult<Self> {
        made(self.0.reshape(&shape))
    }

    fn broadcast_to(&self, shape: Vec<usize>) -> PyResult<Self> {
        made(self.0.broadcast_to(&shape))
    }

    fn reduce(&self, name: &str, axes: Option<Vec<isize>>, keeps_axes: bool, correction: f64) -> PyResult<Self> {
        let reducer = match name {
            "sum" => Reducer::Sum,
            "prod" => Reducer::Prod,
            "min" => Reducer::Min,
            "max" => Reducer::Max,
            "mean" => Reducer::Mean,
            "var" => Reducer::Var(correction),
            "std" => Reducer::Std(correction),
            "any" => Reducer::Any,
            "all" => Reducer::All,
            "argmin" => Reducer::ArgMin,
            "argmax" => Reducer::ArgMax,
            other => return Err(invalid(format!("there is no reduction called {other}"))),
        };
        made(self.0.reduce(reducer, axes.as_deref(), keeps_axes))
    }

    fn matmul(&self, other: &Self) -> PyResult<Self> {
        made(self.0.matmul(&other.0))
    }

    fn solve(&self, right: &Self) -> PyResult<Self> {
        made(self.0.solve(&right.0))
    }

    fn fft(&self, axis: isize, is_inverse: bool) -> PyResult<Self> {
        made(self.0.fft(axis, is_inverse))
    }

    /// Its values in C order, as an array of `uint8` that nothing else refers to.
    fn collect(&self, py: Python<'_>, session: &Session) -> PyResult<PyArrowType<ArrayData>> {
        let bytes = session.0.wait(py, self.of(session).to_dense())?.bytes();
        Ok(PyArrowType(UInt8Array::new(bytes.into(), None).into_data()))
    }

    fn persist(&self, py: Python<'_>, session: &Session) -> PyResult<Self> {
        session.0.wait(py, self.of(session).persist()).map(graph_of).map(Self)
    }

    fn to_frame(&self, py: Python<'_>, session: &Session, names: Vec<String>) -> PyResult<Frame> {
        Frame::made(py, &session.0, async { self.of(session).to_frame(names) })
    }

    fn write_zarr(
        &self,
        py: Python<'_>,
        session: &Session,
        location: PathBuf,
        overwrite: bool,
        compress: bool,
    ) -> PyResult<()> {
        let write = self.of(session).write_zarr(location);
        let write = if overwrite { write.overwrite() } else { write };
        session.0.wait(py, if compress { write } else { write.uncompressed() }.into_future())
    }

    fn write_npy(&self, py: Python<'_>, session: &Session, location: PathBuf, overwrite: bool) -> PyResult<()> {
        let write = self.of(session).write_npy(location);
        session.0.wait(py, if overwrite { write.overwrite() } else { write }.into_future())
    }
}
