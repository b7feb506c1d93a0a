//! Reads a job's result from the workers, and goes on where it stopped if one of them is lost.
//!
//! A task that is redone may give its rows in another order. So all of a task's rows are fetched before any is
//! returned, and wait on this machine's disk if they are many. If redoing some tasks could change the rows of others,
//! all are fetched.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use swathe_core::buffer::{BatchBuffer, Buffered, share_of_memory};
use swathe_core::{Error, StageMetrics, describe, failure};
use swathe_plan::Engine;

use super::Client;
use crate::net::Dialer;
use crate::net::protocol::{JobResult, Link, Replies, Reply, Request, ResultPart};
use crate::shuffle::{Fetcher, decode_locations};

/// This much of a result may wait in memory. As much is fetched before the first row is returned, since until then the
/// job can survive the loss of the scheduler too.
const READ_AHEAD_BYTES: usize = 256 << 20;

pub(super) enum JobError {
    Failed(DataFusionError),
    /// The scheduler is lost.
    Scheduler(DataFusionError),
}

impl From<DataFusionError> for JobError {
    fn from(error: DataFusionError) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct ResultReader {
    pub stages: Vec<StageMetrics>,
    link: Link,
    dialer: Dialer,
    /// It is replaced after each failure.
    fetcher: Fetcher,
    /// The job's files are kept while this is open.
    replies: Option<Replies>,
    job: String,
    is_repeatable: bool,
    /// The parts that are still to be fetched.
    parts: VecDeque<ResultPart>,
    /// The partitions of the others.
    fetched: HashSet<u64>,
    /// The batches that have not been returned, by partition.
    waiting: BTreeMap<u64, VecDeque<Buffered>>,
    fetched_bytes: usize,
    buffer: BatchBuffer,
}

impl ResultReader {
    /// Waits until the job has finished, and reads ahead.
    pub async fn open(
        client: &Client,
        replies: Replies,
        engine: &Engine,
        progress: &(impl Fn(f64) + Sync),
    ) -> Result<Self, JobError> {
        let runtime = Arc::clone(engine.state.runtime_env());
        let room = READ_AHEAD_BYTES.min(share_of_memory(&runtime, 4));
        let (stages, job, parts, fetched, waiting) = Default::default();
        let mut reader = Self {
            stages,
            link: client.link.clone(),
            dialer: client.dialer.clone(),
            fetcher: Fetcher::new(client.dialer.clone(), None),
            replies: Some(replies),
            job,
            is_repeatable: true,
            parts,
            fetched,
            waiting,
            fetched_bytes: 0,
            buffer: BatchBuffer::new("a result", room, runtime),
        };
        reader.await_result(progress).await?;
        while !reader.parts.is_empty() && (reader.fetched_bytes < room || !reader.is_repeatable) {
            reader.fetch_next().await?;
        }
        Ok(reader)
    }

    async fn await_result(&mut self, progress: &(impl Fn(f64) + Sync)) -> Result<(), JobError> {
        loop {
            let Some(replies) = &mut self.replies else { return Ok(()) };
            match replies.next().await.unwrap_or_else(|| Err(self.link.lost())).map_err(JobError::Scheduler)? {
                (Reply::Progress(done), _) => progress(done),
                (Reply::Warning(warning), _) => tracing::warn!("{warning}"),
                (Reply::Failed(error), _) => return Err(JobError::Failed(error.seen_from_client().into())),
                (Reply::Finished(stages), result) => {
                    let result =
                        JobResult::decode(&*result).map_err(|error| JobError::Failed(Error::internal(error).into()))?;
                    if !result.is_repeatable {
                        (self.fetched, self.waiting) = Default::default();
                    }
                    let is_needed = |part: &ResultPart| !part.partitions.iter().any(|own| self.fetched.contains(own));
                    self.parts = result.parts.into_iter().filter(is_needed).collect();
                    (self.stages, self.job, self.is_repeatable) = (stages, result.job, result.is_repeatable);
                    return Ok(());
                }
                _ => {}
            }
        }
    }

    /// Fetches the first part that is left. If it is lost, waits instead until it has been made again.
    async fn fetch_next(&mut self) -> Result<(), JobError> {
        let Some(part) = self.parts.pop_front() else { return Ok(()) };
        match (self.fetch(&part).await, self.fetcher.lost()) {
            (Ok(partitions), _) => {
                self.fetched.extend(part.partitions);
                self.fetched_bytes += partitions.values().flatten().map(Buffered::bytes).sum::<usize>();
                self.waiting.extend(partitions);
                self.replies.take_if(|_| self.parts.is_empty());
                Ok(())
            }
            (Err(_), Some(lost)) => {
                self.fetcher = Fetcher::new(self.dialer.clone(), None);
                self.link
                    .tell(&Request::Unreadable(self.job.clone(), lost), Vec::new())
                    .await
                    .map_err(JobError::Scheduler)?;
                self.await_result(&|_| {}).await
            }
            (Err(error), None) => Err(error.into()),
        }
    }

    async fn fetch(&mut self, part: &ResultPart) -> Result<BTreeMap<u64, VecDeque<Buffered>>> {
        // A spill file goes with its last batch, so parts that are read in turn do not share one.
        if self.is_repeatable {
            self.buffer = self.buffer.clone();
        }
        let mut partitions = BTreeMap::<_, VecDeque<_>>::new();
        for location in decode_locations(part.locations.clone())? {
            let kept = partitions.entry(location.partition_id.partition_id as u64).or_default();
            let mut batches = self.fetcher.read(vec![location]);
            while let Some(batch) = batches.try_next().await? {
                kept.push_back(self.buffer.keep(&batch)?);
            }
        }
        partitions.retain(|_, batches| !batches.is_empty());
        Ok(partitions)
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>, JobError> {
        loop {
            let unfetched = self.parts.front().and_then(|part| part.partitions.first().copied());
            match self.waiting.first_entry().filter(|first| unfetched.is_none_or(|unfetched| *first.key() < unfetched))
            {
                Some(mut first) => match first.get_mut().pop_front() {
                    Some(batch) => return Ok(Some(batch.read()?)),
                    None => _ = first.remove(),
                },
                None if self.parts.is_empty() => return Ok(None),
                None => self.fetch_next().await?,
            }
        }
    }

    /// The rows, in the order of their partitions. Tasks that are redone from now on are added to `redone`.
    pub fn into_batches(self, redone: Arc<AtomicUsize>) -> BoxStream<'static, Result<RecordBatch>> {
        let so_far = |reader: &Self| reader.stages.iter().map(|stage| stage.tasks_redone).sum::<usize>();
        let step = move |(mut reader, redone): (Self, Arc<AtomicUsize>)| async move {
            let before = so_far(&reader);
            let batch = reader.next().await.map_err(|error| match error {
                JobError::Failed(error) => error,
                JobError::Scheduler(error) => {
                    let advice = "some rows have been given out, so run the statement again, or COPY them to files";
                    failure!(Cluster, "{}; {advice}", describe(&error))
                }
            })?;
            redone.fetch_add(so_far(&reader).saturating_sub(before), Ordering::Relaxed);
            Ok(batch.map(|batch| (batch, (reader, redone))))
        };
        stream::try_unfold((self, redone), step).boxed()
    }
}
