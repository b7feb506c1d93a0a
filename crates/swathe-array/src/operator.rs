//! The elementwise operations, and the types that NumPy gives their operands and results.

use std::str::FromStr;

use datafusion::error::{DataFusionError, Result};
use serde::{Deserialize, Serialize};
use swathe_core::failure;

use crate::DType;
use crate::dtype::Kind;

/// Gives `$then` the operations of one operand and those of two, each with its name in the Array API standard.
#[macro_export]
macro_rules! with_operators {
    ($then:ident) => {
        $then! {
            [
                Abs abs, Acos acos, Acosh acosh, Asin asin, Asinh asinh, Atan atan, Atanh atanh,
                BitwiseInvert bitwise_invert, Ceil ceil, Conj conj, Cos cos, Cosh cosh, Exp exp, Expm1 expm1, Floor floor,
                Imag imag, IsFinite isfinite, IsInf isinf, IsNan isnan, Log log, Log10 log10, Log1p log1p, Log2 log2,
                LogicalNot logical_not, Negative negative, Real real, Round round, Sign sign, SignBit signbit, Sin sin,
                Sinh sinh, Sqrt sqrt, Square square, Tan tan, Tanh tanh, Trunc trunc
            ]
            [
                Add add, Atan2 atan2, BitwiseAnd bitwise_and, BitwiseLeftShift bitwise_left_shift, BitwiseOr bitwise_or,
                BitwiseRightShift bitwise_right_shift, BitwiseXor bitwise_xor, CopySign copysign, Divide divide, Equal equal,
                FloorDivide floor_divide, Fmax fmax, Fmin fmin, Greater greater, GreaterEqual greater_equal, Hypot hypot,
                Less less, LessEqual less_equal, LogAddExp logaddexp, LogicalAnd logical_and, LogicalOr logical_or,
                LogicalXor logical_xor, Maximum maximum, Minimum minimum, Multiply multiply, NotEqual not_equal, Pow pow,
                Remainder remainder, Subtract subtract
            ]
        }
    };
}

macro_rules! operators {
    ($([$($operator:ident $name:ident),*])*) => {
        /// An operation on each element of one array, or on each pair from two.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[allow(missing_docs)]
        pub enum Operator { $($($operator,)*)* }

        /// Those of one operand, and those of two.
        const NAMES: [&[(Operator, &str)]; 2] = [$(&[$((Operator::$operator, stringify!($name))),*]),*];
    };
}
with_operators!(operators);

use Operator::*;

impl Operator {
    /// Its name, and its number of operands.
    pub(crate) fn signature(self) -> (&'static str, usize) {
        let mut all =
            NAMES.iter().zip(1..).flat_map(|(names, arity)| names.iter().map(move |(of, name)| (*of, *name, arity)));
        all.find(|(of, ..)| *of == self).map_or(("", 0), |(_, name, arity)| (name, arity))
    }

    pub(crate) fn is_comparison(self) -> bool {
        matches!(self, Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual)
    }

    /// The type in which it takes an operand of `dtype`, before the operands are promoted to one type.
    pub(crate) fn takes(self, dtype: DType) -> DType {
        match self {
            LogicalNot | LogicalAnd | LogicalOr | LogicalXor => DType::Bool,
            Acos | Acosh | Asin | Asinh | Atan | Atan2 | Atanh | CopySign | Cos | Cosh | Exp | Expm1 | Hypot | Log
            | Log10 | Log1p | Log2 | LogAddExp | SignBit | Sin | Sinh | Sqrt | Tan | Tanh => {
                dtype.promote(DType::Float32)
            }
            _ => dtype,
        }
    }

    /// The type in which it computes, if its operands have been promoted to `common`.
    pub(crate) fn computes_in(self, common: DType) -> DType {
        match self {
            Divide if !common.is_inexact() => DType::Float64,
            BitwiseLeftShift | BitwiseRightShift | Conj | FloorDivide | Pow | Remainder | Square
                if common.kind() == Kind::Bool =>
            {
                DType::Int8
            }
            _ => common,
        }
    }

    /// The type of its result, if it computes in `dtype`.
    pub(crate) fn gives(self, dtype: DType) -> DType {
        match self {
            Abs | Imag | Real => dtype.part(),
            IsFinite | IsInf | IsNan | SignBit => DType::Bool,
            _ if self.is_comparison() => DType::Bool,
            _ => dtype,
        }
    }
}

impl FromStr for Operator {
    type Err = DataFusionError;

    fn from_str(name: &str) -> Result<Self> {
        let found = NAMES.iter().copied().flatten().find(|(_, own)| *own == name);
        found.map(|(operator, _)| *operator).ok_or_else(|| failure!(Unsupported, "arrays have no function {name}"))
    }
}
