//! Window functions over rows that are sorted by their window partitions.
//!
//! `running` computes those that need only the rows so far, as they pass. `whole` gathers whole window partitions for the
//! others, which `vectorised` computes from their `frames`, with `sliding` for aggregates. If a window partition does not
//! fit in memory, `large` reads it from disk once for each function. `keys` finds where partitions start.
//!
//! `rank_limit` runs before the sort, where only the first ranks are wanted.

mod frames;
mod keys;
mod large;
mod rank_limit;
mod running;
mod sliding;
mod vectorised;
mod whole;

pub(crate) use rank_limit::FirstRanks;
pub(crate) use running::RunningWindow;
pub(crate) use whole::WholeWindow;
