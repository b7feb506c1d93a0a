//! A part of each batch at a location, for a partition that is split among tasks.

use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::arrow::array::RecordBatch;

/// Ballista carries a location's `map_partition_id` to the task, where nothing else reads it. With this bit set, it
/// holds a share instead.
const MARK: usize = 1 << 31;
const BITS: usize = 12;

/// A range of [`Share::WHOLE`] equal parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Share {
    pub from: usize,
    pub to: usize,
}

impl Share {
    pub const WHOLE: usize = 1024;

    pub fn of(location: &PartitionLocation) -> Self {
        match location.map_partition_id.checked_sub(MARK) {
            Some(share) => Self { from: share >> BITS, to: share % (1 << BITS) },
            None => Self { from: 0, to: Self::WHOLE },
        }
    }

    pub fn at(self, location: &PartitionLocation) -> PartitionLocation {
        PartitionLocation { map_partition_id: MARK | self.from << BITS | self.to, ..location.clone() }
    }

    pub fn cut(self, batch: &RecordBatch) -> RecordBatch {
        let [from, to] = [self.from, self.to].map(|end| batch.num_rows() * end / Self::WHOLE);
        batch.slice(from, to - from)
    }
}
