//! A join whose build side has spilled. The probe side is bucketed the same way, and the buckets are joined one by one.
//!
//! A bucket that is still too large is divided again. That does not help if its rows share a key. Such a bucket is
//! loaded one part at a time, and each part is matched with all of the bucket's probe rows.

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use futures::{Stream, TryStreamExt};
use swathe_core::buffer::Buffered;

use super::JoinSpec;
use super::build::{BuildLoader, MatchedRows};
use super::probe::Prober;
use crate::Expr;
use crate::batches::Coalescer;
use crate::buckets::Buckets;
use crate::operator::{OperatorTask, Output, yield_if_due};

/// A bucket of at most this size is not divided, whatever the memory limit.
const MIN_DIVIDED_BYTES: usize = 1 << 20;

pub(super) struct SpilledJoin<'a> {
    pub spec: &'a JoinSpec,
    pub task: &'a OperatorTask,
    pub marks: Option<&'a MatchedRows>,
}

fn rows(pieces: &[Buffered]) -> usize {
    pieces.iter().map(Buffered::rows).sum()
}

impl SpilledJoin<'_> {
    pub async fn join(
        &self,
        build: &[Vec<Buffered>],
        mut probe: impl Stream<Item = Result<RecordBatch>> + Unpin,
        output: &mut Output,
    ) -> Result<()> {
        let mut buckets = Buckets::new(self.task, &self.spec.probe_keys, 0, 0);
        while let Some(batch) = probe.try_next().await? {
            buckets.push(&batch)?;
        }
        drop(probe);
        let mut waiting = Vec::new();
        let add = |waiting: &mut Vec<_>, build: Vec<Vec<Buffered>>, probe: Vec<Vec<Buffered>>, level: usize| {
            let all: usize = build.iter().map(|pieces| rows(pieces)).sum();
            let pairs = build.into_iter().zip(probe).filter(|(_, probe)| !probe.is_empty());
            waiting.extend(pairs.map(|(build, probe)| (rows(&build) <= all / 2, build, probe, level)));
        };
        add(&mut waiting, build.to_vec(), buckets.finish()?, 0);
        while let Some((has_shrunk, build, probe, level)) = waiting.pop() {
            let bytes = build.iter().map(Buffered::bytes).sum();
            let fits = || self.task.memory("a join").try_grow(BuildLoader::peak(bytes, rows(&build))).is_ok();
            if has_shrunk && bytes > MIN_DIVIDED_BYTES && !fits() {
                let build = self.divide(build, &self.spec.build_keys, level + 1).await?;
                add(&mut waiting, build, self.divide(probe, &self.spec.probe_keys, level + 1).await?, level + 1);
            } else {
                self.join_in_parts(&build, &probe, output).await?;
            }
        }
        Ok(())
    }

    async fn divide(&self, pieces: Vec<Buffered>, keys: &[Expr], level: usize) -> Result<Vec<Vec<Buffered>>> {
        let mut buckets = Buckets::new(self.task, keys, level, 0);
        for piece in pieces {
            buckets.push(&piece.read()?)?;
            yield_if_due().await;
        }
        buckets.finish()
    }

    async fn join_in_parts(&self, mut build: &[Buffered], probe: &[Buffered], output: &mut Output) -> Result<()> {
        let (spec, size) = (self.spec, self.task.batch_size());
        let mut matched = vec![false; if spec.marks_probe() { rows(probe) } else { 0 }];
        loop {
            let schema =
                build.first().map_or(Ok(self.task.inputs[0].schema()), |first| first.read().map(|b| b.schema()))?;
            let mut loader = BuildLoader::new(schema, self.task.memory("a join"));
            let marks = self.marks.filter(|_| !build.is_empty());
            while let Some((piece, rest)) = build.split_first()
                && loader.add(&piece.read()?)
            {
                build = rest;
            }
            let table = loader.finish(spec)?;
            let prober = Prober { spec, table: &table, marks, is_part: true, is_last: build.is_empty(), size };
            let (mut small, mut unseen) = (Coalescer::new(self.task.inputs[1].schema(), size), &mut matched[..]);
            for piece in probe.iter().map(Some).chain([None]) {
                let ready: Vec<_> = match piece {
                    Some(piece) => small.push(piece.read()?)?.collect(),
                    None => small.take()?.into_iter().collect(),
                };
                for batch in ready {
                    let (own, rest) = unseen.split_at_mut(batch.num_rows().min(unseen.len()));
                    prober.probe(&batch, own, output).await?;
                    unseen = rest;
                }
                yield_if_due().await;
            }
            if build.is_empty() {
                return Ok(());
            }
        }
    }
}
