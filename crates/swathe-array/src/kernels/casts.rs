//! A loop for each conversion between types. A float becomes the nearest integer towards zero that the type has, and
//! NaN becomes 0. A complex number loses its imaginary part.

use bytemuck::Pod;
use datafusion::arrow::buffer::MutableBuffer;
use datafusion::error::Result;
use num_complex::Complex;
use num_traits::{AsPrimitive, Zero};

use super::elementwise::{Loop, map1};
use crate::dtype::by_type;
use crate::{DType, Dense};

/// A number as its real and imaginary parts.
trait Parts: Pod + Zero {
    type Part;

    fn parts(self) -> (Self::Part, Self::Part);
    fn from_parts(re: Self::Part, im: Self::Part) -> Self;
}

macro_rules! reals {
    ($($t:ty),*) => {$(
        impl Parts for $t {
            type Part = Self;

            fn parts(self) -> (Self, Self) {
                (self, Self::zero())
            }

            fn from_parts(re: Self, _: Self) -> Self {
                re
            }
        }
    )*};
}
reals!(u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);

impl<T: Pod + num_traits::Num> Parts for Complex<T> {
    type Part = T;

    fn parts(self) -> (T, T) {
        (self.re, self.im)
    }

    fn from_parts(re: T, im: T) -> Self {
        Self::new(re, im)
    }
}

fn convert<A: Parts<Part: AsPrimitive<R::Part>>, R: Parts<Part: Copy + 'static>>() -> Loop {
    |operands, into| map1(operands, into, |a: A| R::from_parts(a.parts().0.as_(), a.parts().1.as_()))
}

pub(crate) fn cast(from: DType, to: DType) -> Loop {
    match to {
        DType::Bool => by_type!(from, A, |operands, into| map1(operands, into, |a: A| u8::from(!a.is_zero()))),
        _ => by_type!(from, A, by_type!(to, R, convert::<A, R>())),
    }
}

/// `values` as `dtype`.
pub(crate) fn converted(values: &Dense, dtype: DType) -> Result<Dense> {
    if values.dtype == dtype {
        return Ok(values.clone());
    }
    let mut bytes = MutableBuffer::from_len_zeroed(values.size() * dtype.size());
    cast(values.dtype, dtype)(&[&values.bytes()], &mut bytes)?;
    Ok(Dense::packed(dtype, values.shape.clone(), bytes))
}
