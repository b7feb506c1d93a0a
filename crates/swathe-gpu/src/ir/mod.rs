//! What an island computes. `plan` makes these types from DataFusion's operators, and `codegen` and `run` read them.

mod aggregates;
mod expr;
mod grouping;
mod node;
mod range;
mod sort;
mod window;

pub(crate) use aggregates::GroupingBuilder;
pub(crate) use expr::{Expr, column, kind_of, literal, only_where, position};
pub(crate) use grouping::{Grouping, GroupingSet, MergeRule, ResultFormula, State};
pub(crate) use node::{Join, Node};
pub(crate) use range::ValueRange;
pub(crate) use sort::Sort;
pub(crate) use window::{Bound, Frame, Window, WindowFunction};
