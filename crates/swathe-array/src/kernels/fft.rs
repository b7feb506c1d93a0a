//! Fourier transforms of whole lines of a block, by rustfft.

use std::f64::consts::TAU;
use std::sync::LazyLock;

use bytemuck::{Pod, cast_slice_mut};
use num_complex::{Complex, Complex64};
use num_traits::AsPrimitive;
use rustfft::{FftDirection, FftNum, FftPlanner};
use serde::{Deserialize, Serialize};

use crate::region::{Span, size_of};
use crate::{DType, Dense};

/// A transform along one axis. It does not scale its result.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Transform {
    pub axis: usize,
    pub is_inverse: bool,
    /// Set if this axis and the next are the two factors of one long axis, of this length. The result is then multiplied
    /// by the twiddle factors, after which a transform along the next axis completes the long one.
    pub twiddles: Option<usize>,
}

impl Transform {
    /// Transforms `values`, which are `region` of their array, and whole along the axis.
    pub fn apply(self, values: Dense, region: &[Span]) -> Dense {
        let (last, mut region) = (region.len() - 1, region.to_vec());
        let lines = values.swap_axes(self.axis, last);
        let mut bytes = lines.copied();
        region.swap(self.axis, last);
        match lines.dtype {
            DType::Complex64 => self.on_lines::<f32>(cast_slice_mut(&mut bytes), &region),
            _ => self.on_lines::<f64>(cast_slice_mut(&mut bytes), &region),
        }
        Dense::packed(lines.dtype, lines.shape, bytes).swap_axes(self.axis, last)
    }

    /// `region` has the transformed axis swapped with the last.
    fn on_lines<T: FftNum + Pod>(self, values: &mut [Complex<T>], region: &[Span])
    where
        f64: AsPrimitive<T>,
    {
        let (last, direction) =
            (region.len() - 1, if self.is_inverse { FftDirection::Inverse } else { FftDirection::Forward });
        let plan = FftPlanner::new().plan_fft(region[last].len, direction);
        let mut scratch = vec![bytemuck::Zeroable::zeroed(); plan.get_inplace_scratch_len()];
        let roots = LazyLock::new(|| Roots::new(self.twiddles.unwrap_or(1), self.is_inverse));
        for (number, line) in values.chunks_exact_mut(plan.len()).enumerate() {
            plan.process_with_scratch(line, &mut scratch);
            if self.twiddles.is_some() {
                let next = if self.axis + 1 == last { self.axis } else { self.axis + 1 };
                let (column, roots) =
                    (region[next].at(number / size_of(&region[next + 1..last]) % region[next].len), &*roots);
                for (row, value) in line.iter_mut().enumerate() {
                    let root = roots.power(row * column);
                    *value = *value * Complex::new(root.re.as_(), root.im.as_());
                }
            }
        }
    }
}

/// The powers of a root of unity, each as the product of two entries of short tables.
struct Roots {
    bits: u32,
    low: Vec<Complex64>,
    high: Vec<Complex64>,
}

impl Roots {
    fn new(order: usize, is_inverse: bool) -> Self {
        let (bits, turn) = (order.ilog2().div_ceil(2), if is_inverse { TAU } else { -TAU });
        let root = |power: usize| Complex64::cis(turn * power as f64 / order as f64);
        Self { bits, low: (0..1 << bits).map(root).collect(), high: (0..order).step_by(1 << bits).map(root).collect() }
    }

    #[inline(always)]
    fn power(&self, power: usize) -> Complex64 {
        self.high[power >> self.bits] * self.low[power & ((1 << self.bits) - 1)]
    }
}
