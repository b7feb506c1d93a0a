//! Numbers that never wrap around or lose digits in silence.
//!
//! DataFusion's integer arithmetic and sums wrap, and its decimal division and means truncate. A planner pass puts the
//! functions of [`arithmetic`] in place of its operators, and the aggregates here in place of those of the same names.

mod aggregates;
pub mod arithmetic;
mod percentiles;
mod sliding;
mod totals;

pub use aggregates::{aggregates, own_aggregate, statistic_of};
pub use sliding::Statistic;
