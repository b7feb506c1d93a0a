//! Adds the product of two blocks to a third. faer multiplies floats and complex numbers.

use bytemuck::{Pod, cast_slice_mut};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};
use swathe_cpu::with_simd;

use super::elementwise::Integer;
use crate::dtype::by_type;
use crate::region::unravel;
use crate::{DType, Dense};

/// The rows of a large product that faer is given at a time. It is a whole number of each of its kernels' tiles. Given a
/// whole tall matrix, faer copies the other one again and again.
const BAND: usize = 192;

/// Adds `left @ right` to `totals`. The last two axes are the matrices, and the others are equal.
pub(crate) fn add_product(left: &Dense, right: &Dense, totals: &mut [u8]) {
    let batch = &left.shape[..left.shape.len() - 2];
    let each = left.shape[batch.len()] * right.shape[batch.len() + 1] * left.dtype.size();
    for (at, totals) in totals.chunks_exact_mut(each).enumerate() {
        let [left, right] = [left, right].map(|all| matrix(all, &unravel(at, batch)));
        by_type!(left.dtype, T,
            integer => integers::<T>(&left.to_packed(), &right.to_packed(), cast_slice_mut(totals)),
            float => floats::<T>(&left, &right, cast_slice_mut(totals)),
            complex => floats::<T>(&left, &right, cast_slice_mut(totals)),
        );
    }
}

/// One matrix of a stack, with either its rows or its columns packed.
fn matrix(all: &Dense, index: &[usize]) -> Dense {
    let start: isize = index.iter().zip(&all.strides).map(|(at, stride)| *at as isize * stride).sum();
    let (shape, strides) = (all.shape[index.len()..].to_vec(), all.strides[index.len()..].to_vec());
    let matrix = Dense { shape, strides, offset: all.offset.wrapping_add_signed(start), ..all.clone() };
    if has_packed_rows(&matrix) || has_packed_rows(&matrix.clone().swap_axes(0, 1)) {
        matrix
    } else {
        matrix.to_packed()
    }
}

fn has_packed_rows(matrix: &Dense) -> bool {
    matrix.strides[1] == 1 && matrix.strides[0] >= matrix.shape[1] as isize
}

fn view<T: Pod>(matrix: &Dense) -> MatRef<'_, T> {
    let (values, [rows, columns]) = (&matrix.values()[matrix.offset..], [0, 1].map(|axis| matrix.shape[axis]));
    match has_packed_rows(matrix) {
        true => MatRef::from_row_major_slice_with_stride(values, rows, columns, matrix.strides[0] as usize),
        false => MatRef::from_column_major_slice_with_stride(values, rows, columns, matrix.strides[1] as usize),
    }
}

/// Adds `scale * left @ right` to a matrix in column order.
pub(super) fn add_scaled_product<T: ComplexField + Copy>(
    mut into: MatMut<T>,
    left: MatRef<T>,
    right: MatRef<T>,
    scale: T,
) {
    let band = if right.nrows().min(right.ncols()) < BAND { usize::MAX } else { BAND };
    for top in (0..left.nrows()).step_by(band) {
        let rows = band.min(left.nrows() - top);
        matmul(into.as_mut().subrows_mut(top, rows), Accum::Add, left.subrows(top, rows), right, scale, Par::Seq);
    }
}

fn floats<T: Pod + ComplexField + num_traits::Num>(left: &Dense, right: &Dense, totals: &mut [T]) {
    let (left, right) = (view::<T>(left), view::<T>(right));
    // faer is fastest with a result in column order, which is what the transposed product has.
    let mut into = MatMut::from_column_major_slice_mut(totals, right.ncols(), left.nrows());
    let layout = |matrix: MatRef<T>| (matrix.as_ptr(), matrix.shape(), matrix.row_stride(), matrix.col_stride());
    if layout(left.transpose()) != layout(right) {
        return add_scaled_product(into, right.transpose(), left.transpose(), T::one());
    }
    // A matrix times its own transpose is symmetric, so half of it is computed.
    let (mut half, full) = (faer::Mat::<T>::zeros(into.nrows(), into.ncols()), BlockStructure::Rectangular);
    triangular::matmul(
        half.as_mut(),
        BlockStructure::TriangularLower,
        Accum::Replace,
        left,
        full,
        right,
        full,
        T::one(),
        Par::Seq,
    );
    for (column, row) in itertools::iproduct!(0..half.ncols(), 0..half.nrows()) {
        into[(row, column)] += half[(row.max(column), row.min(column))];
    }
}

fn integers<T: Integer>(left: &Dense, right: &Dense, totals: &mut [T]) {
    let (inner, columns) = (right.shape[0], right.shape[1]);
    for (totals, row) in totals.chunks_exact_mut(columns).zip(left.values::<T>().chunks_exact(inner)) {
        for (&a, others) in row.iter().zip(right.values::<T>().chunks_exact(columns)) {
            let pairs = totals.iter_mut().zip(others);
            with_simd(
                #[inline(always)]
                || match left.dtype {
                    DType::Bool => pairs.for_each(|(total, b)| *total = *total | a & *b),
                    _ => pairs.for_each(|(total, b)| *total = total.wrapping_add(&a.wrapping_mul(b))),
                },
            );
        }
    }
}
