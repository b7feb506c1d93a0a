//! A method for each elementwise operation.

pub use swathe_array::Operand;
use swathe_array::{Operator, with_operators};

use super::{Array, Graph};
use crate::Result;

impl From<&Array> for Operand {
    fn from(array: &Array) -> Self {
        Self::Array(array.graph.clone())
    }
}

macro_rules! methods {
    ([$($of_one:ident $unary:ident),*] [$($of_two:ident $binary:ident),*]) => {
        impl Array {
            $(
                #[doc = concat!("NumPy's `", stringify!($unary), "` of each element.")]
                pub fn $unary(&self) -> Result<Self> {
                    self.then(Graph::apply(Operator::$of_one, &[self.into()]))
                }
            )*
            $(
                #[doc = concat!("NumPy's `", stringify!($binary), "` with a number, or with an array that is broadcast against it.")]
                pub fn $binary(&self, other: impl Into<Operand>) -> Result<Self> {
                    self.then(Graph::apply(Operator::$of_two, &[self.into(), other.into()]))
                }
            )*
        }
    };
}
with_operators!(methods);

impl Array {
    /// NumPy's `where`: `yes` where this array is true, and `no` elsewhere.
    pub fn choose(&self, yes: impl Into<Operand>, no: impl Into<Operand>) -> Result<Self> {
        self.then(Graph::choose(self.into(), yes.into(), no.into()))
    }
}
