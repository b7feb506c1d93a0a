//! A view: a slice, transposition or broadcast of another array, which moves no values.

use serde::{Deserialize, Serialize};

use crate::Dense;
use crate::grid::{Edges, Grid};
use crate::region::{Region, Span};

/// Which indices of one input axis a view has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Source {
    Fixed(usize),
    /// Index `i` along the view's `axis` is `start + i * step`.
    Along {
        axis: usize,
        start: usize,
        step: isize,
    },
}

impl Source {
    pub fn axis(axis: usize) -> Self {
        Self::Along { axis, start: 0, step: 1 }
    }
}

/// A source for each axis of the input. The values repeat along any axis of the view that none names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct View(pub Vec<Source>);

impl View {
    /// The region of the input that a non-empty `region` of the view shows.
    pub fn reads(&self, region: &[Span]) -> Region {
        let span = |source: &Source| match *source {
            Source::Fixed(index) => (index..index + 1).into(),
            Source::Along { axis, start, step } => {
                let own = region[axis];
                let least = start.wrapping_add_signed(own.at(if step < 0 { own.len - 1 } else { 0 }) as isize * step);
                Span { start: least, len: own.len, step: if own.len > 1 { own.step * step.unsigned_abs() } else { 1 } }
            }
        };
        self.0.iter().map(span).collect()
    }

    /// Arranges what [`Self::reads`] names as a region of `shape`.
    pub fn arrange(&self, read: Dense, shape: Vec<usize>) -> Dense {
        let (mut strides, mut offset) = (vec![0; shape.len()], read.offset);
        for (source, stride) in self.0.iter().zip(&read.strides) {
            if let Source::Along { axis, step, .. } = *source {
                strides[axis] = stride * step.signum();
                offset = offset.wrapping_add_signed(if step < 0 { stride * (shape[axis] as isize - 1) } else { 0 });
            }
        }
        Dense { shape, strides, offset, ..read }
    }

    /// The axes of the view that come from the input.
    pub fn shown_axes(&self) -> Vec<usize> {
        self.0
            .iter()
            .filter_map(|source| if let Source::Along { axis, .. } = source { Some(*axis) } else { None })
            .collect()
    }

    /// The blocks of a view of `shape`: one for each block of the input that it shows any of.
    pub fn grid(&self, input: &Grid, shape: &[usize]) -> Grid {
        let mut grid = Grid::one(shape);
        if shape.contains(&0) {
            return grid;
        }
        for ((source, edges), read) in self.0.iter().zip(&input.0).zip(self.reads(&crate::region::whole(shape))) {
            let Source::Along { axis, step, .. } = *source else { continue };
            grid.0[axis] = if step == 1 && read.bounds() == edges.bounds() {
                edges.clone()
            } else {
                let starts = edges.cut(read).into_iter().map(|(.., position)| position).chain([read.len]);
                if step > 0 { starts.collect() } else { starts.rev().map(|start| read.len - start).collect::<Edges>() }
            };
        }
        grid
    }
}
