//! What an island computes. `plan` makes these types from DataFusion's operators, and `codegen` and `run` read them.

mod expr;
mod grouping;
mod node;
mod range;

pub(crate) use expr::{Expr, column, kind_of, literal};
pub(crate) use grouping::{Grouping, MergeRule, ResultFormula, State};
pub(crate) use node::{Join, Node, Sort};
pub(crate) use range::ValueRange;
