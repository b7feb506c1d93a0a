//! Sorts rows in memory by normalised keys.
//!
//! `digits` turns each key column into unsigned words whose order is the column's. `radix` sorts by the first word, then
//! each run of ties by the next, and so on. So a later key is read only for the rows that need it.

mod digits;
mod radix;

pub use digits::{has_digits, prefixes};
pub use radix::sorted_rows;
