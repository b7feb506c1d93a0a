//! The ways to start an array. With no `chunks`, Swathe chooses the blocks.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::{Array, block_elements, check_shape, grid_of};
use crate::files::{npy::NpySource, zarr::ZarrSource};
use crate::grid::Grid;
use crate::node::{Node, Op};
use crate::{DType, Dense, Distribution};

impl Array {
    fn source(dtype: DType, shape: &[usize], chunks: Option<&[usize]>, op: Op) -> Result<Self> {
        Ok(Node::new(dtype, grid_of(shape, dtype, chunks)?, op, Vec::new()).into())
    }

    /// An array of `values`, which are shared.
    pub fn from_dense(values: Dense, chunks: Option<&[usize]>) -> Result<Self> {
        let op = if values.size() == 1 { Op::Fill } else { Op::Memory };
        Self::source(values.dtype, &values.shape.clone(), chunks, op(values))
    }

    /// An array with the one element of `value` everywhere.
    pub fn full(shape: &[usize], value: Dense, chunks: Option<&[usize]>) -> Result<Self> {
        if value.size() != 1 {
            return plan_err!("an array is filled with one value, and not {}", value.size());
        }
        Self::source(value.dtype, shape, chunks, Op::Fill(value))
    }

    /// The integers from 0, in C order.
    pub fn positions(shape: &[usize], chunks: Option<&[usize]>) -> Result<Self> {
        Self::source(DType::Int64, shape, chunks, Op::Positions)
    }

    /// Random values of `dtype`. The same seed and shape give the same ones, whatever the blocks.
    pub fn random(
        shape: &[usize],
        distribution: Distribution,
        dtype: DType,
        seed: u64,
        chunks: Option<&[usize]>,
    ) -> Result<Self> {
        let wanted: &[_] =
            if distribution == Distribution::Bits { &[DType::UInt64] } else { &[DType::Float32, DType::Float64] };
        if !wanted.contains(&dtype) {
            return plan_err!("these random values are {}, and not {dtype}", itertools::join(wanted, " or "));
        }
        Self::source(dtype, shape, chunks, Op::Random(distribution, seed))
    }

    /// The Zarr array at `location`, with its chunks as blocks. This reads its metadata, and blocks.
    pub fn read_zarr(location: &str) -> Result<Self> {
        let (source, dtype, shape, chunks) = ZarrSource::open(location)?;
        Self::source(dtype, &shape, Some(&chunks), Op::Zarr(Arc::new(source)))
    }

    /// The array in a `.npy` file. This reads its header, and blocks.
    pub fn read_npy(location: &str) -> Result<Self> {
        let (source, dtype, mut shape, is_fortran) = NpySource::open(location)?;
        check_shape(&shape)?;
        if is_fortran {
            shape.reverse();
        }
        let stored =
            Self::from(Node::new(dtype, Grid::slabs(&shape, block_elements(dtype))?, Op::Npy(source), Vec::new()));
        if is_fortran { stored.transpose(None) } else { Ok(stored) }
    }

    /// The type of an array of all the columns of `frame`.
    pub fn dtype_of_frame(frame: &LogicalPlan) -> Result<DType> {
        let mut dtype = None;
        for field in frame.schema().fields() {
            let Some(own) = DType::of_column(field.data_type()) else {
                let name = swathe_core::type_names::sql_name(field.data_type());
                return plan_err!(
                    "an array holds numbers or booleans, and the column {} is {name}; cast it first",
                    field.name()
                );
            };
            dtype = Some(own.promote(dtype.unwrap_or(own)));
        }
        dtype.map_or_else(|| plan_err!("an array needs at least one column"), Ok)
    }

    /// A matrix with a row for each of the `rows` of a persisted frame.
    pub fn from_frame(frame: LogicalPlan, rows: usize) -> Result<Self> {
        let (dtype, columns) = (Self::dtype_of_frame(&frame)?, frame.schema().fields().len());
        let chunks = [(block_elements(dtype) / columns).max(1), columns];
        Self::source(dtype, &[rows, columns], Some(&chunks), Op::Frame(Arc::new(frame)))
    }
}
