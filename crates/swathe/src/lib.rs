//! A dataframe and SQL engine for partitioned Arrow tables, on CPUs, GPUs and clusters.
//!
//! Start from a [`Session`]. Its [`DataFrame`]s are lazy: nothing runs until one is collected, streamed, shown or
//! written.
//!
//! ```
//! use swathe::prelude::*;
//!
//! # #[tokio::main]
//! # async fn main() -> swathe::Result<()> {
//! let session = Session::builder().build().await?;
//! let numbers = session.sql("SELECT value AS n FROM range(10)").await?;
//! assert_eq!(numbers.filter(col("n").gt(lit(6)))?.count().await?, 3);
//! # Ok(())
//! # }
//! ```
//!
//! This crate wires the other `swathe-*` crates together, and is the only one whose interface is stable.

mod as_of;
mod builder;
mod caching;
mod checkpoint;
mod cleaning;
mod dataframe;
mod engine;
mod error;
mod execution;
mod explain;
pub mod expr;
mod gpu_share;
mod host;
mod join;
mod layouts;
mod learning;
mod limits;
mod metrics;
pub mod partitions;
mod planned;
mod read;
mod reshaping;
mod runner;
mod session;
mod sql;
mod summaries;
mod watching;
mod worker;
mod write;

pub use builder::{SessionBuilder, Setup, init};
pub use bytesize::ByteSize;
pub use dataframe::{DataFrame, GroupBy};
/// The version of Arrow whose batches go in and out.
pub use datafusion::arrow;
pub use error::{Error, Result};
pub use execution::Execution;
pub use join::JoinType;
pub use learning::{CreateFeatures, CreateModel};
pub use metrics::{Metrics, Stage};
pub use read::CsvRead;
pub use session::Session;
pub use swathe_plan::{Device, GpuUsage};
pub use worker::{Worker, WorkerStart};
pub use write::{Compression, ParquetWrite, WriteSummary};

/// What most programs need.
pub mod prelude {
    pub use crate::expr::*;
    pub use crate::{DataFrame, Device, JoinType, Session};
}

/// For the `swathe` binary and the project's tests, which are built with this crate. It changes without notice.
#[doc(hidden)]
pub mod internal {
    pub use swathe_cluster::{
        Board, Callers, Dashboard, Listener, Scheduler, Tls, Token, Worker, WorkerOptions, create_certificates,
        placement,
    };
    pub use swathe_gpu::{DeviceInfo, Survey, support_markdown, survey};
    pub use swathe_ml::find_xgboost;
    pub use swathe_plan::{Resources, ThreadPool, available_cores, hide_secrets, machine_memory, memory_limit};
    pub use swathe_table::confine;

    pub use crate::engine::{CATALOG, SCHEMA, make_engine};
    pub use crate::explain::is_plan;
    pub use crate::gpu_share::{GpuShare, gpu_share};
    pub use crate::limits::{MOST_PARTITIONS, MOST_THREADS, MOST_WORKERS, SQL_BYTES};
    pub use crate::planned::{Description, Planned};
    pub use crate::session::table_kinds;
    pub use crate::sql::parameters::check_parameters;
    pub use crate::sql::script::{is_complete, split_script};
    pub use crate::watching::{board_of, workers_of};
}
