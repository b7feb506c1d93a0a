//! Between a matrix and the columns of a frame.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, RecordBatch, make_array};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Int64Type, Schema, UInt64Type};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use swathe_core::fail;
use swathe_partition::KernelTask;

use super::blocks::rows_of;
use crate::dtype::MAX_EXACT_INTEGER;
use crate::node::Columns;
use crate::region::{Span, whole};
use crate::{DType, Dense};

impl Columns {
    pub(super) fn read(&self, task: &KernelTask, dtype: DType, region: &[Span]) -> Result<Dense> {
        let (rows, wanted) = (region[0].bounds(), (0..region[1].len).map(|at| &self.columns[region[1].at(at)]));
        let batches = task.read(
            &rows_of(&self.slices, rows.clone()),
            &wanted.clone().map(|(_, stored)| *stored).collect::<Vec<_>>(),
        )?;
        let parts = wanted
            .enumerate()
            .flat_map(|(at, (name, _))| batches.iter().map(move |batch| bytes_of(name, batch.column(at), dtype)));
        let values = Dense::chained(dtype, parts.collect::<Result<_>>()?);
        let values = Dense::new(dtype, vec![region[1].len, rows.len()], values.buffer)?.swap_axes(0, 1);
        Ok(values.slice(&[Span { start: 0, ..region[0] }]))
    }
}

fn bytes_of(name: &str, column: &ArrayRef, dtype: DType) -> Result<Buffer> {
    let largest = match column.data_type() {
        _ if !dtype.is_inexact() => None,
        DataType::Int64 => column.as_primitive::<Int64Type>().iter().flatten().map(i64::unsigned_abs).max(),
        DataType::UInt64 => column.as_primitive::<UInt64Type>().iter().flatten().max(),
        _ => None,
    };
    if largest > Some(MAX_EXACT_INTEGER) {
        return fail!(
            Conversion,
            "the column {name} has an integer that an array of {dtype} may round; leave it out, or cast it to DOUBLE"
        );
    }
    let column = cast(column, &dtype.column().filter(|_| dtype != DType::Bool).unwrap_or(DataType::UInt8))?;
    Ok(match dtype {
        _ if column.null_count() == 0 => {
            column.to_data().buffers()[0].slice_with_length(0, column.len() * dtype.size())
        }
        DType::Float32 => column.as_primitive::<Float32Type>().iter().map(|value| value.unwrap_or(f32::NAN)).collect(),
        DType::Float64 => column.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect(),
        _ => {
            return fail!(
                Conversion,
                "the column {name} has a NULL, which an array of {dtype} cannot hold; fill it, or cast it to DOUBLE for NaN"
            );
        }
    })
}

/// The rows of a matrix, with a column for each of its own.
pub(super) fn to_rows(values: &Dense) -> Result<RecordBatch> {
    let data_type = values.dtype.column().ok_or_else(|| internal_datafusion_err!("a column cannot be complex"))?;
    let column = |at: usize| -> Result<ArrayRef> {
        let bytes = values.clone().slice(&[whole(&values.shape)[0], (at..at + 1).into()]).own_bytes();
        Ok(match values.dtype {
            DType::Bool => Arc::new(BooleanArray::from(bytes.iter().map(|byte| *byte != 0).collect::<Vec<_>>())),
            _ => make_array(ArrayData::builder(data_type.clone()).len(values.shape[0]).add_buffer(bytes).build()?),
        })
    };
    let fields: Vec<_> =
        (0..values.shape[1]).map(|at| Field::new(format!("c{at}"), data_type.clone(), false)).collect();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), (0..values.shape[1]).map(column).collect::<Result<_>>()?)?)
}
