//! Walks and copies of strided elements. Offsets and strides count elements.

/// The side of the squares in which a transposing copy works, so that both sides use whole cache lines.
const TILE: usize = 32;

/// Drops the axes of length 1, and joins neighbours that all `N` arrays hold as one. At least one axis is left.
fn joined<const N: usize>(shape: &[usize], strides: [&[isize]; N]) -> Vec<(usize, [isize; N])> {
    let mut axes: Vec<(usize, [isize; N])> = Vec::new();
    for (axis, &len) in shape.iter().enumerate().filter(|(_, len)| **len != 1) {
        let own = strides.map(|strides| strides[axis]);
        match axes.last_mut() {
            Some(outer) if outer.1 == own.map(|stride| stride * len as isize) => *outer = (outer.0 * len, own),
            _ => axes.push((len, own)),
        }
    }
    if axes.is_empty() { vec![(1, [1; N])] } else { axes }
}

/// A position in a strided array, which moves through it in C order.
pub(crate) struct Cursor {
    axes: Vec<(usize, [isize; 1])>,
    index: Vec<usize>,
    offset: isize,
}

impl Cursor {
    pub fn new(shape: &[usize], strides: &[isize], offset: usize) -> Self {
        let axes = joined(shape, [strides]);
        Self { index: vec![0; axes.len()], axes, offset: offset as isize }
    }

    /// The stride within a run.
    pub fn stride(&self) -> isize {
        self.axes[self.axes.len() - 1].1[0]
    }

    /// Moves on by `count` elements. `visit` gets the offset of each run, and its positions among those `count`.
    #[inline(always)]
    pub fn advance(&mut self, count: usize, mut visit: impl FnMut(usize, std::ops::Range<usize>)) {
        let (last, mut done) = (self.axes.len() - 1, 0);
        while done < count {
            let mut moved = (count - done).min(self.axes[last].0 - self.index[last]);
            visit(self.offset as usize, done..done + moved);
            done += moved;
            for ((len, [stride]), index) in self.axes.iter().zip(&mut self.index).rev() {
                *index += moved;
                self.offset += stride * moved as isize;
                if *index < *len {
                    break;
                }
                (*index, moved) = (0, 1);
                self.offset -= stride * *len as isize;
            }
        }
    }

    /// Fills `into` with the next elements of `values`.
    pub fn read<T: Copy>(&mut self, values: &[T], into: &mut [T]) {
        let stride = self.stride();
        self.advance(into.len(), |offset, run| read_run(values, offset, stride, &mut into[run]));
    }
}

#[inline(always)]
fn read_run<T: Copy>(values: &[T], offset: usize, stride: isize, into: &mut [T]) {
    match stride {
        0 => into.fill(values[offset]),
        1 => into.copy_from_slice(&values[offset..offset + into.len()]),
        _ => (0..).zip(into).for_each(|(at, slot)| *slot = values[offset.wrapping_add_signed(at * stride)]),
    }
}

/// One side of a copy: all the elements, the offset of the first that is copied, and the strides.
pub(crate) type Strided<'a, Values> = (Values, usize, &'a [isize]);

/// Copies a non-empty array of `shape`. The target's strides are those of a part of an array in C order.
pub(crate) fn copy<T: Copy>(shape: &[usize], from: Strided<&[T]>, to: Strided<&mut [T]>) {
    let mut axes = joined(shape, [from.2, to.2]);
    let inner = axes.pop().unwrap_or((1, [1; 2]));
    let across = axes.iter().position(|(_, [stride, _])| stride.abs() == 1 && inner.1[0].abs() > 1);
    let across = across.map(|axis| axes.remove(axis));
    let mut plane = |source: isize, target: isize| match (across, inner) {
        (None, (len, [stride, 1])) => read_run(from.0, source as usize, stride, &mut to.0[target as usize..][..len]),
        (across, (len, [stride, step])) => {
            let (rows, [down, target_down]) = across.unwrap_or((1, [0; 2]));
            for (top, left) in itertools::iproduct!((0..rows).step_by(TILE), (0..len).step_by(TILE)) {
                for row in top as isize..rows.min(top + TILE) as isize {
                    for at in left as isize..len.min(left + TILE) as isize {
                        to.0[(target + row * target_down + at * step) as usize] =
                            from.0[(source + row * down + at * stride) as usize];
                    }
                }
            }
        }
    };
    each_offset(&axes, [from.1 as isize, to.1 as isize], &mut plane);
}

fn each_offset(axes: &[(usize, [isize; 2])], [source, target]: [isize; 2], visit: &mut impl FnMut(isize, isize)) {
    let Some((&(len, [stride, step]), inner)) = axes.split_first() else { return visit(source, target) };
    (0..len as isize).for_each(|at| each_offset(inner, [source + at * stride, target + at * step], visit));
}
