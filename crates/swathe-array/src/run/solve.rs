//! The tasks of `solve`. `plan/solve.rs` has the method.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use swathe_partition::{Lease, Slice};

use super::{Evaluator, Pieces};
use crate::grid::Edges;
use crate::kernels::lu::{Field, Panel};
use crate::node::Node;
use crate::{DType, Dense};

/// What a task of an [`Elimination`] stores. Its pieces are numbered so.
#[derive(Clone, Copy)]
pub(crate) enum Kept {
    /// The panel's rows that have not been eliminated. The next panel to be applied has them factorised.
    Rest,
    /// The old place of each of those rows.
    Order,
    /// The panel's block of U in the rows of the panel that was applied.
    Upper,
    /// Its block of U on the diagonal.
    Diagonal,
}

/// One step of the factorisation, with a task for each panel.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Elimination {
    /// The columns of each panel: those of the square matrix, and then those of the right-hand sides.
    pub panels: Edges,
    /// The panel that this step factorises, having applied the one before it to all that follow.
    pub next: usize,
    /// Each panel's [`Kept::Rest`] from the last step, and that step's [`Kept::Order`].
    pub rest: Vec<Vec<Slice>>,
    pub order: Vec<Slice>,
    /// The lease of what the next step reads, and that of U.
    pub leases: [Lease; 2],
    /// The panel that is applied, and its order. A process reads them once for all its tasks.
    #[serde(skip)]
    pub factors: Mutex<Option<[Dense; 2]>>,
}

impl Elimination {
    pub(super) fn run<T: Field>(&self, evaluator: &mut Evaluator, matrix: &Arc<Node>, panel: usize) -> Result<Pieces> {
        let (size, columns, mut pieces) = (matrix.shape[0], self.panels.block(panel), Pieces::new());
        let mut keep = |evaluator: &Evaluator, kept: Kept, values: &Dense| {
            let lease = &self.leases[usize::from(matches!(kept, Kept::Upper | Kept::Diagonal))];
            evaluator.keep(lease, values).map(|slices| pieces.push((kept as usize, slices)))
        };
        let mut rest = match self.next.checked_sub(1) {
            _ if panel < self.next => return Ok(Pieces::new()),
            None => Panel::<T>::copy_of(
                &evaluator.values(matrix, &[(0..size).into(), columns.clone().into()])?.swap_axes(0, 1).to_packed(),
            ),
            Some(last) => {
                let rows = size - self.panels.block(last).start;
                let load =
                    |at: usize| evaluator.load(&self.rest[at], T::DTYPE, vec![self.panels.block(at).len(), rows]);
                let [factors, order] = match &mut *self.factors.lock() {
                    Some(known) => known.clone(),
                    none => none.insert([load(last)?, evaluator.load(&self.order, DType::UInt64, vec![rows])?]).clone(),
                };
                let (top, rest) = Panel::eliminate(&load(panel)?, &factors, &order);
                keep(evaluator, Kept::Upper, &top.finish())?;
                rest
            }
        };
        let is_factorised = panel == self.next && columns.start < size;
        if is_factorised {
            keep(evaluator, Kept::Order, &rest.factorise()?)?;
        }
        let rest = rest.finish();
        keep(evaluator, Kept::Rest, &rest)?;
        if is_factorised {
            keep(evaluator, Kept::Diagonal, &rest.slice(&[(0..columns.len()).into(); 2]))?;
        }
        Ok(pieces)
    }
}

/// Back substitution, with a task for each panel of right-hand sides.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Substitution {
    pub panels: Edges,
    /// How many of them make up the square matrix.
    pub square: usize,
    /// The blocks of U, by the panels that have their rows and their columns.
    pub upper: HashMap<(usize, usize), Vec<Slice>>,
    pub lease: Lease,
}

impl Substitution {
    pub(super) fn run<T: Field>(&self, evaluator: &Evaluator, task: usize) -> Result<Pieces> {
        let (own, width) = (self.square + task, |panel| self.panels.block(panel).len());
        let load = |row: usize, column: usize| {
            evaluator.load(&self.upper[&(row, column)], T::DTYPE, vec![width(column), width(row)])
        };
        let mut left =
            (0..self.square).map(|row| Ok(Panel::<T>::copy_of(&load(row, own)?))).collect::<Result<Vec<_>>>()?;
        let mut pieces = Pieces::new();
        while let Some(mut last) = left.pop() {
            let at = left.len();
            last.substitute(&load(at, at)?);
            let solved = last.finish();
            for (row, earlier) in left.iter_mut().enumerate() {
                earlier.subtract(&load(row, at)?, &solved);
            }
            pieces.push((at, evaluator.keep(&self.lease, &solved.swap_axes(0, 1))?));
        }
        Ok(pieces)
    }
}
