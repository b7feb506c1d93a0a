//! Window functions over rows that are sorted by their window partitions.
//!
//! `running` computes those that need only the rows so far, and `whole` those that need a whole window partition. If one
//! does not fit in memory, `large` reads it from disk once for each function. `keys` finds where partitions start.

mod keys;
mod large;
mod running;
mod whole;

pub(crate) use running::RunningWindow;
pub(crate) use whole::WholeWindow;
