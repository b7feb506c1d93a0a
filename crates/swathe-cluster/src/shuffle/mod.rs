//! Writing, serving and reading shuffles, in Ballista's layouts.

pub(crate) mod direct;
mod fetch;
mod operator;
mod service;
mod share;

pub(crate) use fetch::Fetcher;
pub(crate) use operator::ShuffleExec;
pub(crate) use service::{is_job_id, service};
pub(crate) use share::Share;

use ballista_core::serde::protobuf::PartitionStats;
use ballista_core::serde::scheduler::PartitionLocation;

/// The rows and bytes of the whole file part at `location`.
pub(crate) fn size(location: &PartitionLocation) -> (u64, u64) {
    let size: PartitionStats = location.partition_stats.into();
    (size.num_rows.max(0) as u64, size.num_bytes.max(0) as u64)
}
