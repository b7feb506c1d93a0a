//! Runs an island on blocking threads, one for each device.
//!
//! `executor` walks the island's tree from the top. A filter, a projection or a join's probe adds a step to the current
//! pipeline. At an input, the rows are pushed through those steps into the pipeline's sink. A join's build side, an
//! aggregation and a sort each end one pipeline as its sink, and their result is then read by the next.
//!
//! ```text
//! input's partitions → reader (chunks) ─────┐
//!                                           ├→ feed (one queue a device) → pipeline (kernels) → sink
//! cached table's pieces → cached_columns ───┘
//! ```
//!
//! The host waits only where it needs a size: once for a join's build side, for a hash table of groups, for the input of
//! a sort, and for the result.

mod aggregate;
mod bound_kernel;
mod cached_columns;
mod emit;
mod executor;
mod feed;
mod pipeline;
mod reader;
mod rehearsal;
mod row_sinks;
mod sink;

pub(crate) use executor::Executor;
pub(crate) use feed::Feed;
pub(crate) use reader::slices;
