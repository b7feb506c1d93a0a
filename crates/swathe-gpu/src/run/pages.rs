//! Gathers the row groups of a Parquet scan into chunks that the device decodes.

use std::pin::Pin;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::{StreamExt, TryStreamExt, stream};
use swathe_cpu::encoded::{Batches, EncodedGroup, EncodedScan, Part};

use super::chunk::{Chunk, Chunks};
use super::reader::Reader;
use crate::data::FetchedGroup;
use crate::tuning::sizes;

/// A row group cannot be split, so it may take this many times the room of a chunk.
const MAX_GROUP_ROOMS: usize = 4;
/// Row groups that one partition fetches at once.
const FETCHES: usize = 2;

/// The chunks of one partition of `scan`.
pub(super) fn gather(
    reader: &Arc<Reader>,
    scan: &Arc<EncodedScan>,
    partition: usize,
    context: &Arc<TaskContext>,
) -> Chunks {
    let gatherer = Arc::new(Gatherer { reader: Arc::clone(reader), partition, context: Arc::clone(context) });
    let fetcher = Arc::clone(&gatherer);
    let singly = Arc::clone(scan).parts(partition).map(move |part| Arc::clone(&fetcher).fetch(part));
    let singly = singly.buffered(FETCHES).try_flatten().boxed().peekable();
    let joined = stream::try_unfold((singly, gatherer), async |(mut singly, gatherer)| {
        let Some(mut chunk) = singly.try_next().await? else { return Ok(None) };
        while gatherer.has_room(&chunk, None) {
            let fits = |next: &Result<Chunk>| next.as_ref().is_ok_and(|next| gatherer.has_room(&chunk, Some(next)));
            let Some(Ok(next)) = Pin::new(&mut singly).next_if(fits).await else { break };
            chunk.groups.extend(next.groups);
            chunk.memory.extend(next.memory);
        }
        Ok::<_, DataFusionError>(Some((chunk, (singly, gatherer))))
    });
    joined.boxed()
}

struct Gatherer {
    reader: Arc<Reader>,
    partition: usize,
    context: Arc<TaskContext>,
}

impl Gatherer {
    /// The bytes that it takes on the host, and those on the device.
    fn sizes(&self, group: &EncodedGroup) -> [usize; 2] {
        let [stored, plain] = group.sizes(&self.reader.columns);
        [stored, stored.saturating_add(plain).saturating_add(group.rows() * self.reader.row_bytes())]
    }

    /// Whether `chunk` can take `next`, or any row group at all. Each has its own dictionaries, so those stay apart.
    fn has_room(&self, chunk: &Chunk, next: Option<&Chunk>) -> bool {
        let chunks = || [chunk].into_iter().chain(next);
        let groups = chunks().flat_map(|chunk| &chunk.groups).map(|fetched| self.sizes(&fetched.group));
        let [on_host, on_device] = groups.fold([0; 2], |sums, own| [sums[0] + own[0], sums[1] + own[1]]);
        chunks().all(|chunk| !chunk.groups.is_empty())
            && self.reader.coded.is_empty()
            && on_host <= sizes().chunk_bytes
            && on_device <= self.reader.room.min(sizes().decoded_bytes)
    }

    /// A row group that is too large for the device, or for the memory limit, is decoded on the host in batches.
    async fn fetch(self: Arc<Self>, part: Part) -> Result<Chunks> {
        let group = match part {
            Part::Group(group) => group,
            Part::File(batches) => return Ok(self.on_host(batches)),
        };
        let [on_host, on_device] = self.sizes(&group);
        let memory = MemoryConsumer::new("GpuExec").with_can_spill(true).register(self.context.memory_pool());
        if on_device > MAX_GROUP_ROOMS * self.reader.room || memory.try_grow(on_host).is_err() {
            return Ok(self.on_host(group.batches()));
        }
        let chunks = group.fetch(&self.reader.columns, &self.reader.coded).await?;
        let groups = vec![FetchedGroup { group, chunks }];
        Ok(stream::iter([Ok(Chunk { partition: self.partition, groups, memory: vec![memory], ..Chunk::default() })])
            .boxed())
    }

    fn on_host(&self, batches: Batches) -> Chunks {
        self.reader.meter.lock().chunks_decoded_on_host += self.reader.columns.len() as u64;
        self.reader.gather(batches, self.partition, &self.context)
    }
}
