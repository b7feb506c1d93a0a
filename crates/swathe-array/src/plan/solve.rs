//! Solves a linear system by right-looking LU factorisation of panels, which are runs of whole columns.
//!
//! Each step is a pass with a task for each panel that is left. A task applies the last factorised panel to its own. The first
//! task then factorises its panel, while the others go on. The right-hand sides are the last panels, so L is never needed
//! again, and only U is kept, for the back substitution. Panels are stored between steps, and spill like any blocks.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use parking_lot::Mutex;

use super::Planner;
use super::passes::read_from;
use crate::grid::{Edges, Grid};
use crate::node::{Node, Op};
use crate::region::whole;
use crate::run::{Elimination, Kept, Substitution, Work};

/// The least and greatest width of a panel. Wider ones are copied less often, and narrower ones divide the work better.
const WIDTHS: (usize, usize) = (32, 512);
const PANELS: usize = 16;

impl Planner<'_> {
    pub(super) async fn solved(&self, node: &Node, input_has_blocks: bool) -> Result<Arc<Node>> {
        let (mut matrix, size, sides) = (Arc::clone(&node.inputs[0]), node.shape[0], node.shape[1]);
        let fitting = (2 * self.lowering.buffer_bytes() / node.dtype.size() / size).max(1);
        let width = (size / PANELS).next_multiple_of(WIDTHS.0).clamp(WIDTHS.0, WIDTHS.1).min(fitting);
        let (square, right) = (Edges::regular(size, width)?, Edges::regular(sides, width)?);
        let panels: Edges = square.all().iter().copied().chain(right.all().iter().map(|edge| size + edge)).collect();
        if input_has_blocks {
            matrix = self
                .rechunked(&matrix, &matrix, &Grid(vec![Edges::one(size), panels.clone()]), &whole(&matrix.shape))
                .await?;
        }

        let (of_upper, mut upper) = (self.lowering.new_lease().await?, HashMap::new());
        let (mut rest, mut order, mut _last_step) = (Vec::new(), Vec::new(), None);
        for next in 0..=square.count() {
            let lease = self.lowering.new_lease().await?;
            let leases = [lease.clone(), of_upper.clone()];
            let step = Elimination {
                panels: panels.clone(),
                next,
                rest,
                order: std::mem::take(&mut order),
                leases,
                factors: Mutex::default(),
            };
            let reports = self.pass(std::slice::from_ref(&matrix), Work::Eliminate(step), panels.count()).await?;
            (rest, _last_step, matrix) =
                (vec![Vec::new(); panels.count()], Some(lease), matrix.like(Op::Positions, Vec::new()));
            for (panel, pieces) in reports.into_iter().enumerate() {
                for (kept, slices) in pieces {
                    match [Kept::Rest, Kept::Order, Kept::Upper, Kept::Diagonal][kept] {
                        Kept::Rest => rest[panel] = slices,
                        Kept::Order => order = slices,
                        Kept::Upper => drop(upper.insert((next - 1, panel), slices)),
                        Kept::Diagonal => drop(upper.insert((panel, panel), slices)),
                    }
                }
            }
        }

        let lease = self.lowering.new_lease().await?;
        let step = Substitution { panels, square: square.count(), upper, lease: lease.clone() };
        let mut pieces = vec![Vec::new(); square.count() * right.count()];
        for (column, solved) in
            self.pass(&[matrix], Work::Substitute(step), right.count()).await?.into_iter().enumerate()
        {
            solved.into_iter().for_each(|(row, slices)| pieces[row * right.count() + column] = slices);
        }
        Ok(read_from(node, Grid(vec![square, right]), pieces, lease))
    }
}
