//! The steps of an LU factorisation on panels, by faer. A panel is some columns of a matrix. It is held transposed and
//! packed, so that each column is one run.

use bytemuck::Pod;
use datafusion::error::Result;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::triangular_solve::{solve_unit_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::traits::ComplexField;
use faer::{MatMut, MatRef, Par};
use num_traits::Num;
use swathe_core::fail;

use super::matmul::add_scaled_product;
use crate::{DType, Dense, Element};

/// A type that can be solved for.
pub(crate) trait Field: Pod + Element + ComplexField + Num {}

impl<T: Pod + Element + ComplexField + Num> Field for T {}

fn view<T: Field>(panel: &Dense) -> MatRef<'_, T> {
    MatRef::from_column_major_slice(panel.values(), panel.shape[1], panel.shape[0])
}

/// A panel that is being changed.
pub(crate) struct Panel<T> {
    values: Vec<T>,
    columns: usize,
}

impl<T: Field> Panel<T> {
    pub fn copy_of(panel: &Dense) -> Self {
        Self { values: panel.values().to_vec(), columns: panel.shape[0] }
    }

    /// These rows of `panel`.
    fn rows_of(panel: &Dense, rows: &[u64]) -> Self {
        let mut values = Vec::with_capacity(rows.len() * panel.shape[0]);
        for column in panel.values::<T>().chunks_exact(panel.shape[1]) {
            values.extend(rows.iter().map(|row| column[*row as usize]));
        }
        Self { values, columns: panel.shape[0] }
    }

    fn view(&mut self) -> MatMut<'_, T> {
        let rows = self.values.len() / self.columns;
        MatMut::from_column_major_slice_mut(&mut self.values, rows, self.columns)
    }

    pub fn finish(self) -> Dense {
        Dense::of(T::DTYPE, vec![self.columns, self.values.len() / self.columns], self.values)
    }

    /// Replaces it with its factors L and U, with partial pivoting. Gives the old place of each row.
    pub fn factorise(&mut self) -> Result<Dense> {
        let (rows, columns) = self.view().shape();
        let (mut order, mut inverse) = (vec![0_u64; rows], vec![0_u64; rows]);
        let mut scratch = MemBuffer::new(lu_in_place_scratch::<u64, T>(rows, columns, Par::Seq, Default::default()));
        lu_in_place(self.view(), &mut order, &mut inverse, Par::Seq, MemStack::new(&mut scratch), Default::default());
        if (0..columns).any(|at| self.values[at * rows + at].is_zero()) {
            return fail!(Arithmetic, "the matrix is singular, so solve has no single answer");
        }
        Ok(Dense::of(DType::UInt64, vec![rows], order))
    }

    /// Applies a factorised panel to a later one. Gives that one's rows of U, and the rows that are left.
    pub fn eliminate(panel: &Dense, factors: &Dense, order: &Dense) -> (Self, Self) {
        let (top, rest) = order.values().split_at(factors.shape[0]);
        let (mut top, mut rest) = (Self::rows_of(panel, top), Self::rows_of(panel, rest));
        let (triangle, below) = view::<T>(factors).split_at_row(factors.shape[0]);
        solve_unit_lower_triangular_in_place(triangle, top.view(), Par::Seq);
        add_scaled_product(rest.view(), below, top.view().as_ref(), T::zero() - T::one());
        (top, rest)
    }

    /// Solves for these rows of a right-hand side, given the block of U on the diagonal.
    pub fn substitute(&mut self, diagonal: &Dense) {
        solve_upper_triangular_in_place(view::<T>(diagonal), self.view(), Par::Seq);
    }

    /// Takes away what rows that have been `solved` contribute to these, through a block of U.
    pub fn subtract(&mut self, block: &Dense, solved: &Dense) {
        add_scaled_product(self.view(), view::<T>(block), view::<T>(solved), T::zero() - T::one());
    }
}
