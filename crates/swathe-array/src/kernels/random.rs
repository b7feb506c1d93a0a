//! Random values that depend only on a seed and an element's position, and so not on blocks, slices or workers.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};
use swathe_partition::scramble;

use crate::copy::Cursor;
use crate::region::{Span, ravel, shape_of, size_of, starts_of, strides_of};
use crate::{DType, Dense};

/// The distance between SplitMix64's states.
const GAMMA: u64 = 0x9E37_79B9_7F4A_7C15;

/// How random values are distributed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Distribution {
    /// Floats from 0 up to, but not including, 1.
    Uniform,
    /// Floats with a mean of 0 and a standard deviation of 1.
    Normal,
    /// Any `u64`.
    Bits,
}

/// The values of `region` in an array of `shape`. Element `i` is made of output `i` of a SplitMix64 generator.
pub(crate) fn random(distribution: Distribution, seed: u64, dtype: DType, shape: &[usize], region: &[Span]) -> Dense {
    let start = scramble(seed);
    let bits = |at: u64| scramble(start.wrapping_add(at.wrapping_mul(GAMMA)));
    let uniform = |at: u64| (bits(at) >> 11) as i64 as f64 / (1_u64 << 53) as f64;
    // The transform of Box and Muller.
    let normal = |at: u64| (-2.0 * (1.0 - uniform(2 * at)).ln()).sqrt() * (TAU * uniform(2 * at + 1)).cos();
    match (distribution, dtype) {
        (Distribution::Bits, _) => by_position(dtype, shape, region, bits),
        (Distribution::Uniform, DType::Float32) => {
            by_position(dtype, shape, region, |at| (bits(at) >> 40) as i32 as f32 / (1 << 24) as f32)
        }
        (Distribution::Uniform, _) => by_position(dtype, shape, region, uniform),
        (Distribution::Normal, DType::Float32) => by_position(dtype, shape, region, |at| normal(at) as f32),
        (Distribution::Normal, _) => by_position(dtype, shape, region, normal),
    }
}

/// The values of `region`, each made from its position in the C order of an array of `shape`.
pub(crate) fn by_position<T: bytemuck::Pod + Send + Sync>(
    dtype: DType,
    shape: &[usize],
    region: &[Span],
    value: impl Fn(u64) -> T,
) -> Dense {
    let strides: Vec<_> =
        strides_of(shape).iter().zip(region).map(|(stride, span)| (stride * span.step) as isize).collect();
    let mut cursor = Cursor::new(&shape_of(region), &strides, ravel(&starts_of(region), shape));
    let (mut values, stride) = (Vec::with_capacity(size_of(region)), cursor.stride() as usize);
    cursor.advance(size_of(region), |first, run| {
        values.extend((0..run.len()).map(|at| value((first + at * stride) as u64)))
    });
    Dense::of(dtype, shape_of(region), values)
}
