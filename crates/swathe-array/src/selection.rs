//! Some positions along each axis of an array, and the copying of the elements that they select.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use itertools::Itertools;

use crate::dtype::by_size;
use crate::region::strides_of;
use crate::{DType, Dense};

/// Runs of positions along an axis, in order.
pub(crate) type Runs = Vec<Range<usize>>;

pub(crate) fn length_of(runs: &Runs) -> usize {
    runs.iter().map(Range::len).sum()
}

/// Runs that repeat up to `end`, so that every other position of a long axis takes no room.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    /// Those of the first period.
    runs: Runs,
    period: usize,
    end: usize,
}

impl From<Runs> for Selection {
    fn from(runs: Runs) -> Self {
        let end = runs.last().map_or(0, |last| last.end);
        Self { runs, period: end.max(1), end }
    }
}

impl Selection {
    pub fn repeating(runs: Runs, period: usize, end: usize) -> Self {
        if length_of(&runs) == period {
            std::iter::once(0..end).collect_vec().into()
        } else {
            Self { runs, period, end }
        }
    }

    pub fn count(&self) -> usize {
        let rest = self.end % self.period;
        let in_rest = self.runs.iter().map(|run| run.end.min(rest).saturating_sub(run.start));
        self.end / self.period * length_of(&self.runs) + in_rest.sum::<usize>()
    }

    /// Its positions, if they are one run.
    pub fn as_range(&self) -> Option<Range<usize>> {
        self.runs.iter().exactly_one().ok().filter(|_| self.period >= self.end).cloned()
    }

    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        let shifted = move |by| self.runs.iter().map(move |run| by + run.start..self.end.min(by + run.end));
        (0..self.end).step_by(self.period).flat_map(shifted).filter(|run| !run.is_empty())
    }
}

/// Visits, in C order, each run of the elements that `axes` select in an array of `shape`.
#[inline(always)]
fn each_run(shape: &[usize], axes: &[&Selection], mut visit: impl FnMut(Range<usize>)) {
    let Some((last, outer)) = axes.split_last() else { return visit(0..1) };
    let offsets =
        outer.iter().zip(strides_of(shape)).map(|(axis, stride)| axis.runs().flatten().map(move |at| at * stride));
    for line in offsets.multi_cartesian_product().map(|offsets| offsets.iter().sum::<usize>()) {
        last.runs().for_each(|run| visit(line + run.start..line + run.end));
    }
}

/// A cyclic map's runs are single elements, for which a call of `memcpy` would take most of the time.
#[inline(always)]
fn copy_run<T: Pod>(from: &[T], to: &mut [T]) {
    match from {
        [only] => to[0] = *only,
        _ => to.copy_from_slice(from),
    }
}

/// The elements that `axes` select from an array of `shape` in C order.
pub(crate) fn pick(dtype: DType, bytes: &[u8], shape: &[usize], axes: &[&Selection]) -> Dense {
    let own: Vec<_> = axes.iter().map(|axis| axis.count()).collect();
    by_size!(dtype.size(), T, {
        let (all, mut picked, mut done) = (cast_slice(bytes), bytemuck::zeroed_vec::<T>(own.iter().product()), 0);
        each_run(shape, axes, |run| {
            done += run.len();
            copy_run(&all[run.clone()], &mut picked[done - run.len()..done]);
        });
        Dense::of(dtype, own, picked)
    })
}

/// The reverse.
pub(crate) fn put(piece: &Dense, bytes: &mut [u8], shape: &[usize], axes: &[&Selection]) {
    if let Some(start) = axes.iter().map(|axis| Some(axis.as_range()?.start)).collect::<Option<Vec<_>>>() {
        return piece.copy_to(bytes, shape, &start);
    }
    let packed = piece.bytes();
    by_size!(piece.dtype.size(), T, {
        let (values, all, mut done): (&[T], _, _) = (cast_slice(&packed), cast_slice_mut(bytes), 0);
        each_run(shape, axes, |run| {
            done += run.len();
            copy_run(&values[done - run.len()..done], &mut all[run]);
        });
    })
}
