//! Writes, serves and reads shuffle files, in Ballista's layouts.
//!
//! A task writes to its worker's scratch folder: through `direct` if there are few output partitions, and else through
//! Ballista's sort-based writer. A later task's `operator` uses `fetch` to read them, from the disk if they are on the
//! same machine, and else from the writer's `service`. `share` lets a task read part of a skewed partition, and
//! `replica` copies files to a second worker.

pub(crate) mod direct;
mod fetch;
mod operator;
pub(crate) mod replica;
mod service;
mod share;

pub(crate) use fetch::Fetcher;
pub(crate) use operator::ShuffleExec;
pub(crate) use service::{is_job_id, service};
pub(crate) use share::BatchShare;

use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::{self, PartitionStats};
use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::error::Result;

/// The rows and bytes at `location`, ignoring any [`BatchShare`] of them.
pub(crate) fn size(location: &PartitionLocation) -> (u64, u64) {
    let size: PartitionStats = location.partition_stats.into();
    (size.num_rows.max(0) as u64, size.num_bytes.max(0) as u64)
}

pub(crate) fn encode_locations(locations: Vec<PartitionLocation>) -> Result<Vec<protobuf::PartitionLocation>> {
    locations.into_iter().map(|location| location.try_into().map_err(BallistaError::into_datafusion)).collect()
}

pub(crate) fn decode_locations(locations: Vec<protobuf::PartitionLocation>) -> Result<Vec<PartitionLocation>> {
    locations.into_iter().map(|location| location.try_into().map_err(BallistaError::into_datafusion)).collect()
}
