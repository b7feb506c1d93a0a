//! A rank's part of an array in `spmd`. `python/swathe/array/parts.py` is the same for Python's functions.

use datafusion::arrow::buffer::MutableBuffer;
use itertools::Itertools;
use ndarray::ArrayD;
use swathe_partition::{Function, FunctionError, Map, Rank};

use crate::functions::{Place, from_message, message_schema, to_message};
use crate::placement::{rank_grid, sized};
use crate::region::{ravel, shown, unravel};
use crate::selection::{Runs, Selection, length_of, pick, put};
use crate::{Dense, Element};

/// The indices along one axis that `rank` owns, or with `overlap` those that it sees.
fn indices_of(map: Map, len: usize, rank: usize, overlap: bool) -> Runs {
    let map = sized(map, len);
    let blocks = map.blocks(rank).map(|block| {
        let [before, after] = map.around(&block);
        if overlap { before.start as usize..after.end as usize } else { block.start as usize..block.end as usize }
    });
    blocks.coalesce(|a, b| if b.start <= a.end { Ok(a.start..b.end) } else { Err((a, b)) }).collect()
}

/// The positions within `among` of the indices that are in both `a` and `b`, all of which it has.
fn positions(a: &Runs, b: &Runs, among: &Runs) -> Runs {
    let (mut found, mut others, mut outer, mut passed) = (Runs::new(), 0, 0, 0);
    for run in a {
        others += b[others..].partition_point(|other| other.end <= run.start);
        for other in b[others..].iter().take_while(|other| other.start < run.end) {
            let both = run.start.max(other.start)..run.end.min(other.end);
            while among[outer].end <= both.start {
                (outer, passed) = (outer + 1, passed + among[outer].len());
            }
            let start = passed + both.start - among[outer].start;
            found.push(start..start + both.len());
        }
    }
    found
}

fn selected(axes: Vec<Runs>) -> Vec<Selection> {
    axes.into_iter().map_into().collect()
}

/// What a rank has of an array that has a map.
#[derive(Debug)]
pub struct LocalPart<'a, T> {
    /// The elements that it owns, and those of its overlap, in the array's order.
    pub values: ArrayD<T>,
    rank: &'a Rank,
    place: Place,
    /// For each axis, the indices that it sees and those that it owns.
    axes: Vec<(Runs, Runs)>,
}

impl<'a, T: Element> LocalPart<'a, T> {
    fn new(rank: &'a Rank, own: &Dense, place: Place) -> Result<Self, FunctionError> {
        let axes = place.maps.iter().zip(&place.whole).zip(unravel(rank.rank(), &rank_grid(&place.maps)));
        let axes = axes
            .map(|((map, len), at)| (indices_of(*map, *len, at, true), indices_of(*map, *len, at, false)))
            .collect();
        let mut part = Self { values: own.to_ndarray()?, rank, place, axes };
        if part.shape() != own.shape {
            let mut bytes = MutableBuffer::from_len_zeroed(part.shape().iter().product::<usize>() * own.dtype.size());
            put(own, &mut bytes, &part.shape(), &selected(part.owned_runs()).iter().collect_vec());
            part.values = Dense::packed(own.dtype, part.shape(), bytes).to_ndarray()?;
        }
        part.refresh_overlap().map(|()| part)
    }

    fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|(seen, _)| length_of(seen)).collect()
    }

    fn owned_runs(&self) -> Vec<Runs> {
        self.axes.iter().map(|(seen, own)| positions(own, seen, seen)).collect()
    }

    /// The rank, for its number and for messages.
    pub fn rank(&self) -> &'a Rank {
        self.rank
    }

    /// The shape of the whole array.
    pub fn array_shape(&self) -> &[usize] {
        &self.place.whole
    }

    /// For each position of `values` along `axis`, its index in the whole array.
    pub fn indices(&self, axis: usize) -> Vec<usize> {
        self.axes[axis].0.iter().cloned().flatten().collect()
    }

    /// The positions of `values` along `axis` that are the rank's own, and not its overlap.
    pub fn owned(&self, axis: usize) -> Vec<usize> {
        self.owned_runs().swap_remove(axis).into_iter().flatten().collect()
    }

    /// Each other rank that sees elements of this one, or else owns elements that this one sees, with their positions here.
    fn neighbours(&self, that_see: bool) -> Vec<(usize, Vec<Runs>)> {
        let along = |((map, len), (seen, own)): ((&Map, &usize), &(Runs, Runs))| {
            let shared =
                |other| positions(if that_see { own } else { seen }, &indices_of(*map, *len, other, that_see), seen);
            (0..map.ranks())
                .map(|other| (other, shared(other)))
                .filter(|(_, runs)| !runs.is_empty())
                .collect::<Vec<_>>()
        };
        let all = self.place.maps.iter().zip(&self.place.whole).zip(&self.axes).map(along).multi_cartesian_product();
        let ranks = all
            .map(|axes| axes.into_iter().unzip())
            .map(|(at, runs): (Vec<_>, _)| (ravel(&at, &rank_grid(&self.place.maps)), runs));
        ranks.filter(|(other, _)| *other != self.rank.rank()).collect()
    }

    /// Sets the overlap to what its owners now have in their `values`. Every rank must call it at the same point.
    pub fn refresh_overlap(&mut self) -> Result<(), FunctionError> {
        if self.place.maps.iter().all(|map| *map == map.overlap(0, 0)) {
            return Ok(());
        }
        let (shape, mut sent) = (self.shape(), Vec::new());
        if self.values.shape() != shape {
            return Err(format!(
                "the values have the shape {}, and the part {}",
                shown(self.values.shape()),
                shown(&shape)
            )
            .into());
        }
        let values = self.values.as_standard_layout();
        let bytes: &[u8] = bytemuck::cast_slice(values.as_slice().unwrap_or_default());
        for (other, runs) in self.neighbours(true) {
            sent.push((
                other,
                to_message(&[pick(T::DTYPE, bytes, &shape, &selected(runs).iter().collect_vec())], &Place::default())?,
            ));
        }
        let (owners, runs): (Vec<_>, Vec<_>) = self.neighbours(false).into_iter().unzip();
        for (message, runs) in self.rank.exchange("refresh_overlap", &sent, &owners)?.iter().zip(runs) {
            let (received, _) = from_message(message)?.pop().ok_or("a message has no values")?;
            let indices =
                runs.into_iter().map(|runs| runs.into_iter().flatten().collect::<Vec<_>>()).multi_cartesian_product();
            indices.zip(received.view::<T>()?).for_each(|(index, value)| self.values[&index[..]] = *value);
        }
        Ok(())
    }
}

/// A function for `spmd`. It is given the rank's part of each array, and returns its part of the result. That has the shape
/// of a part's `values`, whose overlap is then dropped, or of its own elements alone.
pub fn rank_function<T: Element, U: Element>(
    name: &str,
    code: impl Fn(Vec<LocalPart<T>>) -> Result<ArrayD<U>, FunctionError> + Send + Sync + 'static,
) -> Function {
    Function::ranks(name, message_schema(), move |rank| {
        let parts =
            from_message(rank.partition().rows())?.into_iter().map(|(own, place)| LocalPart::new(rank, &own, place));
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        let (shape, owned) =
            parts.first().map(|first| (first.shape(), first.owned_runs())).ok_or("there is no array")?;
        let mut result = Dense::from(code(parts)?);
        if result.shape == shape && !owned.iter().map(length_of).eq(shape.iter().copied()) {
            result = pick(result.dtype, &result.bytes(), &shape, &selected(owned).iter().collect_vec());
        }
        Ok(to_message(&[result], &Place::default())?)
    })
}
