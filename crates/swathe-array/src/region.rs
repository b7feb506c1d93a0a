//! A rectangular, perhaps strided, selection of an array's elements.

use std::ops::Range;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// `len` indices along one axis, from `start` upwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub start: usize,
    pub len: usize,
    pub step: usize,
}

/// A span for each axis.
pub(crate) type Region = Vec<Span>;

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, len: range.len(), step: 1 }
    }
}

impl Span {
    pub fn at(self, position: usize) -> usize {
        self.start + position * self.step
    }

    /// From its first index to just past its last.
    pub fn bounds(self) -> Range<usize> {
        self.start..self.len.checked_sub(1).map_or(self.start, |last| self.at(last) + 1)
    }

    /// Its indices that are in `range`, with the position of the first among all of its own.
    pub fn within(self, range: Range<usize>) -> (usize, Self) {
        let [first, end] =
            [range.start, range.end].map(|edge| edge.saturating_sub(self.start).div_ceil(self.step).min(self.len));
        (first, Self { start: self.at(first), len: end - first, step: self.step })
    }
}

pub(crate) fn whole(shape: &[usize]) -> Region {
    shape.iter().map(|len| (0..*len).into()).collect()
}

pub(crate) fn shape_of(region: &[Span]) -> Vec<usize> {
    region.iter().map(|span| span.len).collect()
}

pub(crate) fn starts_of(region: &[Span]) -> Vec<usize> {
    region.iter().map(|span| span.start).collect()
}

pub(crate) fn size_of(region: &[Span]) -> usize {
    region.iter().map(|span| span.len).product()
}

/// `region`, counted from the corner of `outer`, which holds it.
pub(crate) fn relative(region: &[Span], outer: &[Span]) -> Region {
    region.iter().zip(outer).map(|(span, outer)| Span { start: span.start - outer.start, ..*span }).collect()
}

/// The least region without strides that holds both.
pub(crate) fn hull(a: &[Span], b: &[Span]) -> Region {
    a.iter().zip(b).map(|(a, b)| (a.start.min(b.start)..a.bounds().end.max(b.bounds().end)).into()).collect()
}

/// The strides, in elements, of an array in C order.
pub(crate) fn strides_of(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// The index of the element at `flat` in C order.
pub(crate) fn unravel(flat: usize, shape: &[usize]) -> Vec<usize> {
    strides_of(shape).iter().zip(shape).map(|(stride, len)| flat / stride % len).collect()
}

pub(crate) fn ravel(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |flat, (at, len)| flat * len + at)
}

/// From the first element of a non-empty `region` to just past its last, in the C order of an array of `shape`.
pub(crate) fn flat_bounds(region: &[Span], shape: &[usize]) -> Range<usize> {
    let last: Vec<_> = region.iter().map(|span| span.at(span.len - 1)).collect();
    ravel(&starts_of(region), shape)..ravel(&last, shape) + 1
}

/// The few regions that are exactly the elements `flat` of an array of `shape`, in C order.
pub(crate) fn regions_of(mut flat: Range<usize>, shape: &[usize]) -> Vec<Region> {
    let (strides, mut regions) = (strides_of(shape), Vec::new());
    while !flat.is_empty() {
        let index = unravel(flat.start, shape);
        let mut region: Region = index.iter().map(|at| (*at..at + 1).into()).collect();
        if let Some(axis) =
            strides.iter().position(|stride| flat.start.is_multiple_of(*stride) && *stride <= flat.len())
        {
            region[axis].len = (flat.len() / strides[axis]).min(shape[axis] - index[axis]);
            region[axis + 1..].copy_from_slice(&whole(&shape[axis + 1..]));
        }
        flat.start += size_of(&region);
        regions.push(region);
    }
    regions
}

/// A shape as Python writes it.
pub(crate) fn shown(shape: &[impl std::fmt::Display]) -> String {
    format!("({}{})", shape.iter().join(", "), if shape.len() == 1 { "," } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_regions_of_a_flat_range_hold_it_in_order() {
        let shape = [3, 1, 4, 2];
        for (start, end) in (0..=24).tuple_combinations() {
            let regions = regions_of(start..end, &shape);
            assert!(regions.iter().all(|region| flat_bounds(region, &shape).len() == size_of(region)));
            assert!(regions.iter().flat_map(|region| flat_bounds(region, &shape)).eq(start..end));
        }
    }

    #[test]
    fn a_strided_span_is_cut_at_a_range() {
        let span = Span { start: 2, len: 5, step: 3 };
        assert_eq!(span.within(4..12), (1, Span { start: 5, len: 3, step: 3 }));
        assert_eq!(span.within(6..8).1.len, 0);
    }
}
