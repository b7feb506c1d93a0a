//! Runs an island on blocking threads, one for each device.
//!
//! `executor` walks the island's tree from the top. A filter, a projection or a join's probe adds a step to the current
//! pipeline. At an input, the rows are pushed through those steps into the pipeline's sink. A join's build side, an
//! aggregation and a sort each end one pipeline as its sink, and their result is then read by the next.
//!
//! ```text
//! input's partitions → reader (chunks) ─────┐
//! Parquet scan's row groups → pages ────────┼→ feed (one queue a device) → pipeline (kernels) → sink
//! cached table's pieces → cached_columns ───┘
//! ```
//!
//! The host waits only where it needs a size: once for a join's build side, for a hash table of groups, for the input of
//! a sort, and for the result.
//!
//! What does not fit on the device is divided by `out_of_core`, waits on the host as `offloaded`, and is run part by part.

mod aggregate;
mod bound_kernel;
mod cached_columns;
mod chunk;
mod emit;
mod executor;
mod feed;
mod host_sink;
mod joins;
mod offloaded;
mod out_of_core;
mod pages;
mod pipeline;
mod reader;
mod rehearsal;
mod row_sinks;
mod runtime_filters;
mod scan;
mod sink;
mod sorts;

pub(crate) use executor::{Executor, Setting};
pub(crate) use feed::Feed;
pub(crate) use reader::slices;
