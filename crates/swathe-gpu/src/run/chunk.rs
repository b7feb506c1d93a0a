//! The rows of an input that one launch reads.

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use swathe_cpu::encoded::Batches;

use crate::data::{FetchedGroup, Source};

/// It has batches, or else row groups that are not decoded yet.
#[derive(Default)]
pub(super) struct Chunk {
    pub partition: usize,
    pub batches: Vec<RecordBatch>,
    pub groups: Vec<FetchedGroup>,
    /// The rows at its start that have reached the sink.
    pub taken: usize,
    pub source: Option<Source>,
    pub memory: Vec<MemoryReservation>,
}

pub(super) type Chunks = BoxStream<'static, Result<Chunk>>;

impl Chunk {
    pub fn new(partition: usize, batches: Vec<RecordBatch>) -> Self {
        Self { partition, batches, ..Self::default() }
    }

    pub fn rows(&self) -> usize {
        let groups = self.groups.iter().map(|fetched| fetched.group.rows());
        self.batches.iter().map(RecordBatch::num_rows).chain(groups).sum()
    }

    /// Of one that has batches.
    pub fn slice(&self, from: usize, to: usize) -> Self {
        let (mut batches, mut start) = (Vec::new(), 0);
        for batch in &self.batches {
            let end = start + batch.num_rows();
            let (first, last) = (from.clamp(start, end), to.clamp(start, end));
            batches.extend((first < last).then(|| batch.slice(first - start, last - first)));
            start = end;
        }
        Self::new(self.partition, batches)
    }

    /// The rows that have not been taken, with all of the input's columns. The host decodes its row groups.
    pub fn into_batches(self) -> Batches {
        let decoded = stream::iter(self.groups).flat_map(|fetched| fetched.group.batches());
        let mut taken = self.taken;
        let rest = move |batch: RecordBatch| {
            let skipped = taken.min(batch.num_rows());
            taken -= skipped;
            future::ok((skipped < batch.num_rows()).then(|| batch.slice(skipped, batch.num_rows() - skipped)))
        };
        stream::iter(self.batches).map(Ok).chain(decoded).try_filter_map(rest).boxed()
    }
}
