//! Walks an island's tree, and runs each of its pipelines in turn.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use swathe_core::Plan;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::aggregate::{AggregateSink, GroupTable};
use super::cached_columns::cached_source;
use super::feed::{Feed, FeedQueue, deal_pieces};
use super::pipeline::Pipeline;
use super::reader::Reader;
use super::rehearsal::{guessed_source, while_compiling};
use super::row_sinks::{HostSink, MarkSink, TableSink};
use super::sink::Sink;
use crate::codegen::{ExtraColumns, Origin, Step};
use crate::cuda::{Gpu, Meter, Stream};
use crate::data::Source;
use crate::error::{GpuError, GpuResult};
use crate::ir::{Join, Node};
use crate::plan::Island;

pub(crate) struct Executor {
    pub island: Arc<Island>,
    pub inputs: Vec<Plan>,
    pub context: Arc<TaskContext>,
    /// The first holds join tables, groups and sorted rows. The others only process a share of the inputs.
    pub gpus: Vec<Arc<Gpu>>,
    pub meter: Meter,
    pub cancelled: CancellationToken,
    /// After a failure, the input that was being read.
    pub interrupted: Option<(usize, Feed)>,
}

impl Executor {
    pub fn finish(&mut self, schema: SchemaRef, batches: mpsc::Sender<RecordBatch>) -> GpuResult {
        let (island, gpu, meter) = (Arc::clone(&self.island), Arc::clone(&self.gpus[0]), Arc::clone(&self.meter));
        let (mut sink, cancelled) = (HostSink { schema, batches }, self.cancelled.clone());
        let mut run = |stream: &Stream| {
            self.push_rows(stream, &island.node, &Pipeline::default(), &mut sink)?;
            stream.check()
        };
        let outcome = on_device(&gpu, &meter, &cancelled, |stream| {
            let sources =
                if gpu.is_new_island(island.shape()) { Stream::rehearse(&gpu, &mut run)? } else { Vec::new() };
            while_compiling(&gpu, &meter, sources, || run(stream))
        });
        // A table may have been uncached while this was reading it.
        self.gpus.iter().for_each(|gpu| gpu.free_uncached());
        outcome
    }

    fn push_rows<'a>(
        &mut self,
        stream: &Stream,
        node: &'a Node,
        above: &Pipeline<'a>,
        sink: &mut impl Sink,
    ) -> GpuResult {
        match node {
            Node::Input(input) => self.scan(stream, *input, above, sink),
            Node::Filter(input, test) => self.push_rows(stream, input, &above.after(Step::Filter(test), None), sink),
            Node::Project(input, columns) => {
                self.push_rows(stream, input, &above.after(Step::Project(columns), None), sink)
            }
            Node::Union(branches) => {
                branches.iter().try_for_each(|branch| self.push_rows(stream, branch, &above.sharing_sink(), sink))
            }
            Node::Join { build, probe, join } => self.join(stream, (build, probe), join, above, sink),
            Node::Aggregate(input, grouping) => {
                let mut aggregation = AggregateSink::new(grouping);
                self.push_rows(stream, input, &Pipeline::default(), &mut aggregation)?;
                let GroupTable { table, layout } = aggregation.finish(stream)?;
                above.push_all(stream, Origin::Groups(grouping, &layout), &Source::stored(table, None), sink)
            }
            Node::Sort(input, sort) => {
                let mut table_sink = TableSink::new(ExtraColumns::SortKeys(sort));
                self.push_rows(stream, input, &Pipeline::default(), &mut table_sink)?;
                let mut sorted = table_sink.sorted(stream, sort)?;
                sorted.rows.start = sort.skip.min(sorted.rows.end);
                above.push_all(stream, Origin::Sorted(&sort.columns), &sorted, sink)
            }
        }
    }

    fn join<'a>(
        &mut self,
        stream: &Stream,
        (build, probe): (&'a Node, &'a Node),
        join: &'a Join,
        above: &Pipeline<'a>,
        sink: &mut impl Sink,
    ) -> GpuResult {
        let (mut table_sink, mut below) = (TableSink::new(ExtraColumns::JoinKeys(join)), Pipeline::default());
        below.shares_sink = self.gpus.len() > 1;
        self.push_rows(stream, build, &below, &mut table_sink)?;
        let mut built = table_sink.build_side(stream, join, build.is_reduced())?;
        if built.table.rows == 0 && !join.pads() && !matches!(join.kind, JoinType::RightAnti | JoinType::RightMark) {
            return Ok(());
        }
        if self.gpus.len() > 1 {
            built.table.compact_text(stream)?;
        }
        if !join.marks() {
            return self.push_rows(stream, probe, &above.after(Step::Probe(join), Some(built)), sink);
        }
        built.add_marks(stream)?;
        let marked = Source::stored(built.table.clone(), built.marks().cloned());
        if join.only_marks() {
            self.push_rows(stream, probe, &Pipeline::default().after(Step::Probe(join), Some(built)), &mut MarkSink)?;
            return above.push_all(stream, Origin::Marked(join), &marked, sink);
        }
        let above = above.sharing_sink();
        self.push_rows(stream, probe, &above.after(Step::Probe(join), Some(built)), sink)?;
        above.push_all(stream, Origin::Marked(join), &marked, sink)
    }

    fn scan<S: Sink>(&mut self, stream: &Stream, position: usize, pipeline: &Pipeline, sink: &mut S) -> GpuResult {
        let (input, schema) = (&self.inputs[position], self.inputs[position].schema());
        let shared = input.output_ordering().is_none() && pipeline.builds.iter().all(|build| build.marks().is_none());
        let gpus = &self.gpus[..if shared { self.gpus.len() } else { 1 }];
        let (origin, pipeline) =
            (Origin::Input(&schema), if gpus.len() > 1 { &pipeline.sharing_sink() } else { pipeline });
        let reader = Reader::new(pipeline.input_columns(origin, sink)?, &schema, gpus, &self.meter);
        if stream.is_rehearsal() {
            return pipeline.push_all(stream, origin, &self.rehearsed_source(stream, input, &reader)?, sink);
        }
        let mut feed = Feed::start(input, &self.context, reader, &self.cancelled).map_err(GpuError::Input)?;

        // Other devices copy what this one has built.
        let outcome = if gpus.len() > 1 { stream.synchronize() } else { Ok(()) }.and_then(|()| {
            let (own, others) = feed.queues.split_at_mut(1);
            std::thread::scope(|threads| {
                let help = |(gpu, queue)| {
                    let (meter, sink) = (&self.meter, sink.fork());
                    threads.spawn(move || run_on_other_device(gpu, meter, queue, (origin, pipeline), sink))
                };
                let helpers: Vec<_> = gpus[1..].iter().zip(others).map(help).collect();
                let mut outcome = own[0].drain(stream, (origin, pipeline), sink);
                own[0].close();
                for helper in helpers {
                    let share = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                    outcome = outcome.and_then(|()| share?.map_or(Ok(()), |share| sink.merge_fork(stream, share)));
                }
                outcome
            })
        });
        if outcome.is_err() {
            self.interrupted = Some((position, feed));
        }
        outcome
    }

    /// A cached table's columns are loaded now, unless that might evict others. The run would load them anyway.
    fn rehearsed_source(&self, rehearsal: &Stream, input: &Plan, reader: &Reader) -> GpuResult<Source> {
        let (gpu, shares) = (&self.gpus[0], deal_pieces(input, &self.context, reader).map_err(GpuError::Input)?);
        let pieces: Vec<_> = shares[0].iter().map(|piece| &piece.reader).collect();
        if pieces.is_empty() || gpu.free_memory() < gpu.memory_limit() / 2 {
            return guessed_source(rehearsal, input, &reader.columns);
        }
        let load = |stream: &Stream| cached_source(stream, &reader.runtime, &pieces, &reader.columns);
        let source = on_device(gpu, &self.meter, &self.cancelled, load)?;
        Ok(Source { is_whole: source.pieces.len() == pieces.len(), ..source })
    }
}

/// Runs a pipeline over another device's rows, with its own copies of the build sides. `None` if it got no rows.
fn run_on_other_device<S: Sink>(
    gpu: &Arc<Gpu>,
    meter: &Meter,
    queue: &mut FeedQueue,
    (origin, pipeline): (Origin, &Pipeline),
    mut sink: S,
) -> GpuResult<Option<S>> {
    let outcome = on_device(gpu, meter, &queue.stopped.clone(), |stream| {
        if !queue.has_more()? {
            return Ok(None);
        }
        queue.drain(stream, (origin, &pipeline.copy_to(stream)?), &mut sink)?;
        sink.close_fork(stream)?;
        stream.check().map(|()| Some(sink))
    });
    queue.close();
    outcome
}

/// A device whose driver fails is not used again.
fn on_device<T>(
    gpu: &Arc<Gpu>,
    meter: &Meter,
    cancelled: &CancellationToken,
    work: impl FnOnce(&Stream) -> GpuResult<T>,
) -> GpuResult<T> {
    let run = |mut stream: Stream| {
        stream.cancelled = cancelled.clone();
        work(&stream)
    };
    Stream::new(gpu, meter).and_then(run).map_err(|error| match error {
        GpuError::DeviceLost(reason) => GpuError::Kernel(gpu.lost.get_or_init(|| reason).clone()),
        other => other,
    })
}
