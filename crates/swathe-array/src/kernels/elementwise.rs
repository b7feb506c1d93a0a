//! A loop for each elementwise operation and type. They give NumPy's results: integers wrap, and an integer that is
//! divided by zero gives 0.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use datafusion::error::Result;
use num_complex::Complex;
use num_traits::{AsPrimitive, Float, FloatConst, PrimInt, WrappingAdd, WrappingMul, WrappingNeg, WrappingSub, Zero};
use swathe_core::fail;
use swathe_cpu::with_simd;

use crate::DType;
use crate::dtype::{by_size, by_type};
use crate::operator::Operator::{self, *};

/// Fills its second argument from as many elements of each operand.
pub(crate) type Loop = fn(&[&[u8]], &mut [u8]) -> Result<()>;

#[inline(always)]
pub(super) fn map1<A: Pod, R: Pod>(operands: &[&[u8]], into: &mut [u8], f: impl Fn(A) -> R) -> Result<()> {
    let (into, values) = (cast_slice_mut(into), cast_slice(operands[0]));
    with_simd(
        #[inline(always)]
        || into.iter_mut().zip(values).for_each(|(slot, a)| *slot = f(*a)),
    );
    Ok(())
}

#[inline(always)]
fn map2<A: Pod, R: Pod>(operands: &[&[u8]], into: &mut [u8], f: impl Fn(A, A) -> R) -> Result<()> {
    let (into, left, right) = (cast_slice_mut(into), cast_slice(operands[0]), cast_slice(operands[1]));
    with_simd(
        #[inline(always)]
        || into.iter_mut().zip(left.iter().zip(right)).for_each(|(slot, (a, b))| *slot = f(*a, *b)),
    );
    Ok(())
}

/// The [`Loop`] of a closure over `$t`.
macro_rules! each {
    ($t:ty, |$a:ident| $body:expr) => {
        |operands, into| map1(operands, into, |$a: $t| $body)
    };
    ($t:ty, |$a:ident, $b:ident| $body:expr) => {
        |operands, into| map2(operands, into, |$a: $t, $b: $t| $body)
    };
}

/// The same for a closure that gives a boolean.
macro_rules! holds {
    ($t:ty, |$($x:ident),+| $body:expr) => { each!($t, |$($x),+| u8::from($body)) };
}

/// The loop of `operator` on operands of `dtype`, if it takes those.
pub(crate) fn loop_of(operator: Operator, dtype: DType) -> Option<Loop> {
    if dtype == DType::Bool {
        return boolean(operator);
    }
    by_type!(dtype, T, integer => integer::<T>(operator), float => float::<T>(operator), complex => T::loop_of(operator))
}

/// The loop of `where`: a condition, and the values for where it holds and where it does not.
pub(crate) fn choice(dtype: DType) -> Loop {
    by_size!(dtype.size(), T, |operands, into| {
        let values = cast_slice::<_, T>(operands[1]).iter().zip(cast_slice::<_, T>(operands[2]));
        for ((slot, holds), (yes, no)) in cast_slice_mut::<_, T>(into).iter_mut().zip(operands[0]).zip(values) {
            *slot = if *holds != 0 { *yes } else { *no };
        }
        Ok(())
    })
}

fn boolean(operator: Operator) -> Option<Loop> {
    match operator {
        Add | LogicalOr => integer::<u8>(BitwiseOr),
        LogicalAnd => integer::<u8>(BitwiseAnd),
        LogicalXor => integer::<u8>(BitwiseXor),
        LogicalNot | BitwiseInvert => Some(each!(u8, |a| a ^ 1)),
        Subtract | Negative | Sign => None,
        _ => integer::<u8>(operator),
    }
}

/// The greater of two values, or a NaN if either is one.
#[inline(always)]
pub(super) fn greater<T: PartialOrd>(a: T, b: T) -> T {
    if a > b || is_nan(&a) { a } else { b }
}

#[inline(always)]
pub(super) fn lesser<T: PartialOrd>(a: T, b: T) -> T {
    if a < b || is_nan(&a) { a } else { b }
}

#[inline(always)]
#[allow(clippy::eq_op)]
fn is_nan<T: PartialEq>(value: &T) -> bool {
    value != value
}

fn real<T: Pod + PartialOrd + Zero>(operator: Operator) -> Option<Loop> {
    Some(match operator {
        Equal => holds!(T, |a, b| a == b),
        NotEqual => holds!(T, |a, b| a != b),
        Less => holds!(T, |a, b| a < b),
        LessEqual => holds!(T, |a, b| a <= b),
        Greater => holds!(T, |a, b| a > b),
        GreaterEqual => holds!(T, |a, b| a >= b),
        Maximum => each!(T, |a, b| greater(a, b)),
        Minimum => each!(T, |a, b| lesser(a, b)),
        Fmax => each!(T, |a, b| if a > b || is_nan(&b) { a } else { b }),
        Fmin => each!(T, |a, b| if a < b || is_nan(&b) { a } else { b }),
        IsNan => holds!(T, |a| is_nan(&a)),
        Real | Conj => each!(T, |a| a),
        Imag => each!(T, |_a| T::zero()),
        _ => return None,
    })
}

pub(super) trait Integer:
    Pod + PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg + AsPrimitive<u64>
{
}

impl<T: Pod + PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg + AsPrimitive<u64>> Integer for T {}

/// The quotient, rounded down, and the remainder, which has the sign of `b`.
#[inline(always)]
fn divide_integers<T: Integer>(a: T, b: T) -> (T, T) {
    let Some(quotient) = a.checked_div(&b) else { return (if b.is_zero() { b } else { a }, T::zero()) };
    let rest = a - quotient * b;
    if !rest.is_zero() && (rest < T::zero()) != (b < T::zero()) {
        (quotient - T::one(), rest + b)
    } else {
        (quotient, rest)
    }
}

fn power_of_integers<T: Integer>(operands: &[&[u8]], into: &mut [u8]) -> Result<()> {
    if cast_slice::<_, T>(operands[1]).iter().any(|exponent| *exponent < T::zero()) {
        return fail!(Arithmetic, "an integer has no negative power; convert it to a float first");
    }
    map2(operands, into, |base: T, exponent: T| {
        let exponent: u64 = exponent.as_();
        (0..u64::BITS - exponent.leading_zeros()).rev().fold(T::one(), |power, bit| {
            power.wrapping_mul(&power).wrapping_mul(&if exponent >> bit & 1 == 1 { base } else { T::one() })
        })
    })
}

fn shift_of<T: Integer>(bits: T) -> Option<usize> {
    bits.to_usize().filter(|bits| *bits < 8 * size_of::<T>())
}

fn integer<T: Integer>(operator: Operator) -> Option<Loop> {
    Some(match operator {
        Add => each!(T, |a, b| a.wrapping_add(&b)),
        Subtract => each!(T, |a, b| a.wrapping_sub(&b)),
        Multiply => each!(T, |a, b| a.wrapping_mul(&b)),
        FloorDivide => each!(T, |a, b| divide_integers(a, b).0),
        Remainder => each!(T, |a, b| divide_integers(a, b).1),
        Pow => power_of_integers::<T>,
        Square => each!(T, |a| a.wrapping_mul(&a)),
        Negative => each!(T, |a| a.wrapping_neg()),
        Abs => each!(T, |a| if a < T::zero() { a.wrapping_neg() } else { a }),
        Sign => each!(T, |a| if a < T::zero() { !T::zero() } else { a.min(T::one()) }),
        BitwiseAnd => each!(T, |a, b| a & b),
        BitwiseOr => each!(T, |a, b| a | b),
        BitwiseXor => each!(T, |a, b| a ^ b),
        BitwiseInvert => each!(T, |a| !a),
        BitwiseLeftShift => each!(T, |a, b| shift_of(b).map_or(T::zero(), |bits| a << bits)),
        BitwiseRightShift => {
            each!(T, |a, b| shift_of(b).map_or(if a < T::zero() { !T::zero() } else { T::zero() }, |bits| a >> bits))
        }
        IsFinite => each!(T, |_a| 1_u8),
        IsInf => each!(T, |_a| 0_u8),
        Ceil | Floor | Round | Trunc => return real::<T>(Real),
        _ => return real::<T>(operator),
    })
}

trait Floating: Pod + Float + FloatConst + AsPrimitive<f64> {
    fn of(value: f64) -> Self;

    #[inline(always)]
    fn in_double(self, f: fn(f64) -> f64) -> Self {
        Self::of(f(self.as_()))
    }
}

impl<T: Pod + Float + FloatConst + AsPrimitive<f64>> Floating for T
where
    f64: AsPrimitive<T>,
{
    #[inline(always)]
    fn of(value: f64) -> Self {
        value.as_()
    }
}

/// Python's `divmod`, which rounds the quotient so that it agrees with the exact remainder.
fn divide_floats<T: Floating>(a: T, b: T) -> (T, T) {
    let rest = a % b;
    if b.is_zero() {
        return (a / b, rest);
    }
    let (quotient, rest) = match (a - rest) / b {
        quotient if rest.is_zero() => (quotient, T::zero().copysign(b)),
        quotient if (rest < T::zero()) != (b < T::zero()) => (quotient - T::one(), rest + b),
        quotient => (quotient, rest),
    };
    let nearest = if quotient - quotient.floor() > T::of(0.5) { quotient.ceil() } else { quotient.floor() };
    (if quotient.is_zero() { T::zero().copysign(a / b) } else { nearest }, rest)
}

fn float<T: Floating>(operator: Operator) -> Option<Loop> {
    Some(match operator {
        Add => each!(T, |a, b| a + b),
        Subtract => each!(T, |a, b| a - b),
        Multiply => each!(T, |a, b| a * b),
        Divide => each!(T, |a, b| a / b),
        FloorDivide => each!(T, |a, b| divide_floats(a, b).0),
        Remainder => each!(T, |a, b| divide_floats(a, b).1),
        Pow => each!(T, |a, b| a.powf(b)),
        Atan2 => each!(T, |a, b| a.atan2(b)),
        Hypot => each!(T, |a, b| a.hypot(b)),
        CopySign => each!(T, |a, b| a.copysign(b)),
        LogAddExp => {
            each!(T, |a, b| if a == b { a + T::LN_2() } else { greater(a, b) + (-(a - b).abs()).exp().ln_1p() })
        }
        Square => each!(T, |a| a * a),
        Negative => each!(T, |a| -a),
        Abs => each!(T, |a| a.abs()),
        Sign => each!(T, |a| if a.is_zero() { T::zero() } else { a.signum() }),
        Ceil => each!(T, |a| a.ceil()),
        Floor => each!(T, |a| a.floor()),
        Trunc => each!(T, |a| a.trunc()),
        Round => each!(T, |a| a.in_double(f64::round_ties_even)),
        Sqrt => each!(T, |a| a.sqrt()),
        Exp => each!(T, |a| a.exp()),
        Expm1 => each!(T, |a| a.exp_m1()),
        Log => each!(T, |a| a.ln()),
        Log1p => each!(T, |a| a.ln_1p()),
        Log2 => each!(T, |a| a.log2()),
        Log10 => each!(T, |a| a.log10()),
        Sin => each!(T, |a| a.sin()),
        Cos => each!(T, |a| a.cos()),
        Tan => each!(T, |a| a.tan()),
        Asin => each!(T, |a| a.asin()),
        Acos => each!(T, |a| a.acos()),
        Atan => each!(T, |a| a.atan()),
        Sinh => each!(T, |a| a.sinh()),
        Cosh => each!(T, |a| a.cosh()),
        Tanh => each!(T, |a| a.tanh()),
        // The standard library's overflow or lose digits at the ends of their ranges.
        Asinh => each!(T, |a| a.in_double(libm::asinh)),
        Acosh => each!(T, |a| if a < T::one() { T::nan() } else { a.in_double(libm::acosh) }),
        Atanh => each!(T, |a| a.in_double(libm::atanh)),
        IsFinite => holds!(T, |a| a.is_finite()),
        IsInf => holds!(T, |a| a.is_infinite()),
        SignBit => holds!(T, |a| a.is_sign_negative()),
        _ => return real::<T>(operator),
    })
}

/// Smith's division, which does not overflow where the square of `b` would.
fn divide_complex<T: Floating>(a: Complex<T>, b: Complex<T>) -> Complex<T> {
    if b.is_zero() {
        return a.unscale(T::zero());
    }
    let turn = |z: Complex<T>| Complex::new(z.im, -z.re);
    let (a, b) = if b.re.abs() >= b.im.abs() { (a, b) } else { (turn(a), turn(b)) };
    let ratio = b.im / b.re;
    Complex::new(a.re + a.im * ratio, a.im - a.re * ratio).unscale(b.re + b.im * ratio)
}

fn power_of_complex<T: Floating>(a: Complex<T>, b: Complex<T>) -> Complex<T> {
    let (one, small) = (Complex::from(T::one()), b.re.to_i32().filter(|n| n.unsigned_abs() < 100));
    match small.filter(|_| b.im.is_zero() && b.re.fract().is_zero()) {
        Some(0) => one,
        _ if a.is_zero() => Complex::from(one.re).scale(if b.re > T::zero() { T::zero() } else { T::nan() }),
        Some(n) if n > 0 => a.powi(n),
        Some(n) => divide_complex(one, a.powi(-n)),
        None => (b * a.ln()).exp(),
    }
}

trait ComplexLoops {
    fn loop_of(operator: Operator) -> Option<Loop>;
}

impl<T: Floating> ComplexLoops for Complex<T> {
    fn loop_of(operator: Operator) -> Option<Loop> {
        Some(match operator {
            Add => each!(Self, |a, b| a + b),
            Subtract => each!(Self, |a, b| a - b),
            Multiply => each!(Self, |a, b| a * b),
            Divide => each!(Self, |a, b| divide_complex(a, b)),
            Pow => each!(Self, |a, b| power_of_complex(a, b)),
            Equal => holds!(Self, |a, b| a == b),
            NotEqual => holds!(Self, |a, b| a != b),
            Square => each!(Self, |a| a * a),
            Negative => each!(Self, |a| -a),
            Conj => each!(Self, |a| a.conj()),
            Abs => each!(Self, |a| a.norm()),
            Real => each!(Self, |a| a.re),
            Imag => each!(Self, |a| a.im),
            Sign => each!(Self, |a| if a.is_zero() { Self::zero() } else { a.unscale(a.norm()) }),
            Round => {
                each!(Self, |a| Self::new(a.re.in_double(f64::round_ties_even), a.im.in_double(f64::round_ties_even)))
            }
            Sqrt => each!(Self, |a| a.sqrt()),
            Exp => each!(Self, |a| a.exp()),
            Log => each!(Self, |a| a.ln()),
            Sin => each!(Self, |a| a.sin()),
            Cos => each!(Self, |a| a.cos()),
            Sinh => each!(Self, |a| a.sinh()),
            Cosh => each!(Self, |a| a.cosh()),
            IsNan => holds!(Self, |a| a.re.is_nan() || a.im.is_nan()),
            IsFinite => holds!(Self, |a| a.re.is_finite() && a.im.is_finite()),
            IsInf => holds!(Self, |a| a.re.is_infinite() || a.im.is_infinite()),
            _ => return None,
        })
    }
}
