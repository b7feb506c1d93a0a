//! Merges a shuffle's small partitions, once their sizes are known, so that each task has enough to do.

use std::ops::Range;

use swathe_core::Plan;

use super::stage::divided_readers;
use crate::shuffle::size;

/// Partitions are merged up to this size.
const MERGED_BYTES: u64 = 4 << 20;
/// A stage keeps at least this many partitions, and this many for each slot, since small ones may still be slow.
const LEAST_PARTITIONS: usize = 16;
const LEAST_PER_SLOT: usize = 4;

/// Runs of partitions. The first of each reads the rows of all, and the others are not run.
#[derive(Debug, Default)]
pub(super) struct Merged(Vec<Range<usize>>);

impl Merged {
    /// Nothing is merged unless all that the stage divides among its tasks is shuffles.
    pub fn of(writer: &Plan, slots: usize) -> Self {
        let mut bytes = Vec::new();
        for (_, reader) in divided_readers(writer)
            .filter(|(fragment, _)| fragment.sealed.mergeable)
            .map(|(_, readers)| readers)
            .unwrap_or_default()
        {
            bytes.resize(reader.partition.len(), 0);
            let own =
                reader.partition.iter().map(|locations| locations.iter().map(|location| size(location).1).sum::<u64>());
            bytes.iter_mut().zip(own).for_each(|(all, own)| *all += own);
        }
        Self::by_size(&bytes, LEAST_PARTITIONS.max(LEAST_PER_SLOT * slots))
    }

    fn by_size(bytes: &[u64], least: usize) -> Self {
        let (mut runs, mut run_bytes) = (Vec::<Range<usize>>::new(), 0);
        for (partition, &own) in bytes.iter().enumerate() {
            match runs.last_mut() {
                Some(run) if run_bytes + own <= MERGED_BYTES && run.len() < bytes.len() / least => run.end += 1,
                _ => {
                    runs.push(partition..partition + 1);
                    run_bytes = 0;
                }
            }
            run_bytes += own;
        }
        runs.retain(|run| run.len() > 1);
        Self(runs)
    }

    pub fn runs(&self) -> &[Range<usize>] {
        &self.0
    }

    /// The partitions whose rows `partition` reads. There are none if another reads its own.
    pub fn read_by(&self, partition: usize) -> Range<usize> {
        match self.0.get(self.0.partition_point(|run| run.end <= partition)) {
            Some(run) if run.start == partition => run.clone(),
            Some(run) if run.contains(&partition) => 0..0,
            _ => partition..partition + 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_neighbours_are_merged_and_each_partition_is_read_once() {
        let merged = Merged::by_size(&[1, 1, 1, 1, MERGED_BYTES, 1, 1, MERGED_BYTES - 2, 1], 3);
        assert_eq!(merged.runs(), [0..3, 5..8]);
        assert!((0..9).flat_map(|partition| merged.read_by(partition)).eq(0..9));
        assert!(Merged::by_size(&[1; 31], 16).runs().is_empty());
    }
}
