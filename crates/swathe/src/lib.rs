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
//! This crate wires the other `swathe-*` crates together, and is the only one whose interface is stable. Inside it,
//! `frame` builds plans, `session` starts statements, `run` carries them out, and `engine` does the wiring.

#[cfg(feature = "arrays")]
pub mod array;
mod engine;
mod error;
pub mod expr;
mod frame;
mod layouts;
mod limits;
pub mod partitions;
mod run;
mod session;
mod worker;

pub use bytesize::ByteSize;
/// The version of Arrow whose batches go in and out.
pub use datafusion::arrow;
/// The value of a parameter.
pub use datafusion::common::ScalarValue;
pub use error::{Error, Result};
pub use frame::{
    Compression, CreateFeatures, CreateModel, CsvRead, DataFrame, GroupBy, JoinType, Merge, ParquetWrite, StoredTable,
    TextWrite, Version, WriteSummary,
};
pub use run::metrics::{Metrics, Stage};
pub use session::{Execution, Session, SessionBuilder, Setup, init};
pub use swathe_core::{CountingAllocator, Device, ErrorKind, GpuUsage};
pub use worker::{Worker, WorkerStart};

/// What most programs need.
pub mod prelude {
    pub use crate::expr::*;
    pub use crate::{DataFrame, Device, JoinType, Session};
}

/// For the `swathe` command, the Python package and the project's tests, which are built with this crate. It changes without notice.
#[doc(hidden)]
pub mod internal {
    pub use swathe_cluster::{
        Board, Callers, Dashboard, Listener, Scheduler, Tls, Token, Worker, WorkerOptions, create_certificates,
        placement,
    };
    pub use swathe_core::export::{conform, with_child_types, without_views};
    pub use swathe_core::json::json_lines;
    pub use swathe_core::python::{set_host, this_program};
    pub use swathe_core::{
        Resources, STACK_BYTES, ThreadPool, available_cores, hide_secrets, machine_memory, memory_limit,
    };
    pub use swathe_gpu::{DeviceInfo, Survey, support_markdown, survey};
    pub use swathe_ml::find_xgboost;
    pub use swathe_partition::FunctionKind;
    pub use swathe_sql::limits::SQL_BYTES;
    pub use swathe_sql::script::is_complete;
    pub use swathe_sql::{CATALOG, SCHEMA, Unbound, function_reference};
    pub use swathe_table::{confine, csv_field};

    #[cfg(feature = "arrays")]
    pub use crate::array::{array_in, graph_of};
    pub use crate::engine::make_engine;
    pub use crate::frame::quoted;
    pub use crate::limits::{MAX_PARTITIONS, MAX_THREADS, MAX_WORKERS};
    pub use crate::run::is_plan;
    pub use crate::session::{
        Description, GpuShare, Planned, board_of, end_session, gpu_share, table_kinds, until_stopped,
        with_own_settings, workers_of,
    };

    /// Each statement of `script`, with the line on which it starts.
    pub fn split_script(script: &str) -> crate::Result<Vec<(u64, &str)>> {
        Ok(swathe_sql::script::split_script(script)?)
    }

    /// Fails if `statement` uses a parameter that is not among `names`.
    pub fn check_parameters<'a>(statement: &str, names: impl IntoIterator<Item = &'a str>) -> crate::Result<()> {
        Ok(swathe_sql::parameters::check_parameters(statement, names)?)
    }
}
