//! Runs a pipeline over an input, on all the devices that can share it.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use swathe_core::Plan;
use swathe_cpu::encoded::EncodedScan;

use super::cached_columns::cached_source;
use super::executor::{Executor, Setting, on_device};
use super::feed::{Feed, FeedQueue, deal_pieces};
use super::offloaded::Offloaded;
use super::pipeline::Pipeline;
use super::reader::Reader;
use super::rehearsal::guessed_source;
use super::runtime_filters::keys_for;
use super::sink::Sink;
use crate::codegen::Origin;
use crate::cuda::{Gpu, Meter, Stream};
use crate::data::{FixedKernels, Source};
use crate::error::{GpuError, GpuResult};

impl Executor {
    pub(super) fn scan_input(
        &mut self,
        stream: &Stream,
        position: usize,
        pipeline: &Pipeline,
        sink: &mut impl Sink,
    ) -> GpuResult {
        let mut input = Arc::clone(&self.setting.inputs[position]);
        if !stream.is_rehearsal() && !self.started.insert(position) {
            input = reset_plan_states(input).map_err(GpuError::Input)?;
        }
        let parquet = self.setting.island.scans[position].clone();
        self.scan(stream, (position, &input, parquet), pipeline, sink)
    }

    pub(super) fn scan_offloaded(
        &mut self,
        stream: &Stream,
        rows: &Offloaded,
        pipeline: &Pipeline,
        sink: &mut impl Sink,
    ) -> GpuResult {
        self.scan(stream, (usize::MAX, &rows.scan().map_err(GpuError::Input)?, None), pipeline, sink)
    }

    /// If `parquet` is set, `input` gives the rows of that scan, and is not run.
    fn scan<S: Sink>(
        &mut self,
        stream: &Stream,
        (position, input, parquet): (usize, &Plan, Option<Plan>),
        pipeline: &Pipeline,
        sink: &mut S,
    ) -> GpuResult {
        let (Setting { gpus, context, meter, cancelled, .. }, schema) = (&self.setting, input.schema());
        let gpus = &gpus[..if input.output_ordering().is_none() && pipeline.can_be_shared() { gpus.len() } else { 1 }];
        let (origin, pipeline) =
            (Origin::Input(&schema), if gpus.len() > 1 { &pipeline.sharing_sink() } else { pipeline });
        let reader = Reader::new(pipeline.input_columns(origin, sink)?, &schema, gpus, meter);
        if stream.is_rehearsal() {
            parquet.map(|_| FixedKernels::of_pages(stream)).transpose()?;
            return pipeline.push_all(stream, origin, &self.rehearsed_source(stream, input, &reader)?, sink);
        }
        let encoded =
            |scan| EncodedScan::new(&scan, &keys_for(stream, &scan, pipeline)?, context).map_err(GpuError::Input);
        let encoded = parquet.map(encoded).transpose()?.flatten();
        let mut feed = Feed::start((input, encoded), context, reader, cancelled).map_err(GpuError::Input)?;

        // Other devices copy what this one has built.
        let outcome = if gpus.len() > 1 { stream.synchronize() } else { Ok(()) }.and_then(|()| {
            let (own, others) = feed.queues.split_at_mut(1);
            std::thread::scope(|threads| {
                let help = |(gpu, queue)| {
                    let sink = sink.fork();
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
        let Setting { gpus, context, meter, cancelled, .. } = &self.setting;
        let (gpu, shares) = (&gpus[0], deal_pieces(input, context, reader).map_err(GpuError::Input)?);
        let pieces: Vec<_> = shares[0].iter().map(|piece| &piece.reader).collect();
        if pieces.is_empty() || gpu.free_memory() < gpu.memory_limit() / 2 {
            return guessed_source(rehearsal, input, &reader.columns);
        }
        let load = |stream: &Stream| cached_source(stream, &reader.runtime, &pieces, &reader.columns);
        let source = on_device(gpu, meter, cancelled, load)?;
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
