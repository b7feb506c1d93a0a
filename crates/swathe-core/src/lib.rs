//! What all of Swathe's crates share. It depends on DataFusion alone.
//!
//! | Concern | Start at |
//! |---|---|
//! | Errors | [`Error`], [`ErrorKind`], [`fail!`] |
//! | Threads, memory and spilling | [`Resources`], [`spill`], [`buffer`], [`scratch`], [`batches`], [`batch_size`] |
//! | What an operator or a window is | [`OperatorKind`], [`windows`] |
//! | What values mean, on every device | [`numbers`], [`floats`], [`lists`], [`casts`], [`types`] |
//! | Sorting rows in memory | [`order`] |
//! | The hash of buckets, features and a GPU's shuffles | [`buckets`] |
//! | Reading one version of a file | [`pinned`], [`parquet`] |
//! | Cached tables | [`cache`] |
//! | Sending operators to a worker | [`encoding`] |
//!
//! It also holds the traits that connect crates which do not depend on one another: [`Placement`] for a device,
//! [`Layouts`] and [`Sampler`] for a table, and [`Network`], [`Peer`] and [`Ranks`] for a cluster.

mod allocator;
pub mod arrays;
pub mod batch_size;
pub mod batches;
pub mod buckets;
pub mod buffer;
pub mod builtin;
pub mod cache;
pub mod cancellation;
pub mod casts;
mod device;
pub mod encoding;
mod error;
mod explain;
pub mod export;
pub mod floats;
pub mod gang;
pub mod json;
mod layouts;
pub mod lists;
mod logical;
mod memory;
pub mod null_structs;
pub mod numbers;
mod once;
mod opaque;
mod operator;
pub mod order;
pub mod parquet;
mod peers;
pub mod pinned;
mod placement;
pub mod python;
mod ranks;
pub mod relabel;
mod resources;
mod sampler;
pub mod scratch;
mod single_row;
pub mod spill;
mod two_levels;
pub mod type_names;
pub mod types;
mod usage;
pub mod wide;
pub mod windows;

pub use allocator::CountingAllocator;
pub use device::{Demand, Device};
pub use error::{
    Error, ErrorKind, describe, describe_panic, hide_secrets, lost_its_input, lost_partitions, name_failed_file,
    name_file, panic_message, spill_failure,
};
pub use explain::render_plan;
#[doc(hidden)]
pub use inventory;
pub use layouts::{Keyed, Layouts};
pub use logical::{any_node, node_count};
pub use once::ComputeOnce;
pub use opaque::{Opaque, PlannedSubtree};
pub use operator::{
    Operator, OperatorKind, Plan, RankLimit, RankLimitCodec, RankLimitExec, Registration, as_column, column_sources,
    columns_of, joined_columns, kept_column, lift_scan_projection, may_fail, operators, partitions, plain_scan,
    scanned_tables,
};
pub use peers::{Network, Peer};
pub use placement::{Detail, Placed, Placement, Specialised};
pub use ranks::{Messages, Ranks};
pub use resources::{Resources, STACK_BYTES, ThreadPool, available_cores, machine_memory, memory_limit};
pub use sampler::Sampler;
pub use single_row::SINGLE_ROW;
pub use two_levels::TwoLevels;
pub use usage::{GpuUsage, SCANNED_ROWS, StageMetrics, Usage};
