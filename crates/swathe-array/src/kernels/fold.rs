//! Adds values to the running totals of a reduction.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use datafusion::arrow::buffer::MutableBuffer;
use num_traits::{Bounded, Num};
use serde::{Deserialize, Serialize};
use swathe_cpu::with_simd;

use super::elementwise::{Integer, greater, lesser};
use crate::copy::Cursor;
use crate::dense::c_strides;
use crate::dtype::by_type;
use crate::{DType, Dense};

/// How many totals a run of values is spread over, so that the processor can work on several at once.
const LANES: usize = 8;

/// What a reduction does with two values. Complex numbers have no least or greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fold {
    Sum,
    Product,
    Min,
    Max,
}

impl Fold {
    /// The total of no values.
    pub fn identity(self, dtype: DType) -> Dense {
        fn pick<T: Pod + Num + Send + Sync>(fold: Fold, dtype: DType, least: T, greatest: T) -> Dense {
            Dense::of(dtype, Vec::new(), vec![[T::zero(), T::one(), greatest, least][fold as usize]])
        }
        by_type!(dtype, T,
            integer => pick(self, dtype, T::MIN, if dtype == DType::Bool { 1 } else { <T as Bounded>::max_value() }),
            float => pick(self, dtype, T::NEG_INFINITY, T::INFINITY),
            complex => pick(self, dtype, T::default(), T::default()),
        )
    }
}

/// The totals of one block of a result, which has length 1 along the axes that are reduced.
pub(crate) struct Totals {
    fold: Fold,
    dtype: DType,
    shape: Vec<usize>,
    values: MutableBuffer,
}

impl Totals {
    pub fn new(fold: Fold, dtype: DType, shape: Vec<usize>) -> Self {
        Self { fold, dtype, values: fold.identity(dtype).repeated(shape.clone()).copied(), shape }
    }

    /// Something that takes the values of an array of `shape`, strip by strip in C order.
    pub fn taking(&mut self, shape: &[usize]) -> impl FnMut(&[u8]) + use<'_> {
        let strides: Vec<_> = c_strides(&self.shape)
            .into_iter()
            .zip(&self.shape)
            .map(|(stride, len)| if *len == 1 { 0 } else { stride })
            .collect();
        let mut cursor = Cursor::new(shape, &strides, 0);
        move |strip| {
            let (fold, all) = (self.fold, (self.values.as_slice_mut(), strip, &mut cursor));
            by_type!(self.dtype, T, integer => integers::<T>(fold, all), float => floats::<T>(fold, all), complex => numbers::<T>(fold, all));
        }
    }

    pub fn finish(self) -> Dense {
        Dense::packed(self.dtype, self.shape, self.values)
    }
}

/// The totals, the values, and where each value's total is.
type Strip<'a> = (&'a mut [u8], &'a [u8], &'a mut Cursor);

fn integers<T: Integer>(fold: Fold, strip: Strip) {
    match fold {
        Fold::Sum => add(strip, |a: T, b| a.wrapping_add(&b)),
        Fold::Product => add(strip, |a: T, b| a.wrapping_mul(&b)),
        Fold::Min => add(strip, T::min),
        Fold::Max => add(strip, T::max),
    }
}

fn floats<T: Pod + Num + PartialOrd>(fold: Fold, strip: Strip) {
    match fold {
        Fold::Min => add(strip, lesser::<T>),
        Fold::Max => add(strip, greater::<T>),
        Fold::Sum | Fold::Product => numbers::<T>(fold, strip),
    }
}

fn numbers<T: Pod + Num>(fold: Fold, strip: Strip) {
    if fold == Fold::Sum { add(strip, T::add) } else { add(strip, T::mul) }
}

fn add<T: Pod>((totals, values, cursor): Strip, f: impl Fn(T, T) -> T) {
    let (totals, values, is_one_total): (&mut [T], &[T], _) =
        (cast_slice_mut(totals), cast_slice(values), cursor.stride() == 0);
    with_simd(
        #[inline(always)]
        || {
            cursor.advance(
                values.len(),
                #[inline(always)]
                |at, run| {
                    if !is_one_total {
                        return totals[at..]
                            .iter_mut()
                            .zip(&values[run])
                            .for_each(|(total, value)| *total = f(*total, *value));
                    }
                    let (rows, rest) = values[run].as_chunks::<LANES>();
                    let lanes = rows.iter().copied().reduce(|a, b| std::array::from_fn(|lane| f(a[lane], b[lane])));
                    let own = lanes.iter().flatten().chain(rest).copied().reduce(&f);
                    totals[at] = own.map_or(totals[at], |own| f(totals[at], own));
                },
            )
        },
    );
}
