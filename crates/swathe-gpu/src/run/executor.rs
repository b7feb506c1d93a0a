//! Walks an island's tree, and runs each of its pipelines in turn.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::Count;
use swathe_core::Plan;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::aggregate::{AggregateSink, GroupTable};
use super::feed::Feed;
use super::host_sink::HostSink;
use super::offloaded::Offloaded;
use super::pipeline::Pipeline;
use super::rehearsal::while_compiling;
use super::sink::Sink;
use crate::codegen::{Origin, Step};
use crate::cuda::{Gpu, Meter, Stream};
use crate::data::Source;
use crate::error::{GpuError, GpuResult};
use crate::ir::{Grouping, Node};
use crate::plan::Island;

/// What an island is run with.
#[derive(Clone)]
pub(crate) struct Setting {
    pub island: Arc<Island>,
    pub inputs: Vec<Plan>,
    pub context: Arc<TaskContext>,
    /// The first holds join tables, groups and sorted rows. The others process a share of the inputs and of the partitions.
    pub gpus: Vec<Arc<Gpu>>,
    pub meter: Meter,
    pub spilled_bytes: Count,
    pub cancelled: CancellationToken,
    /// Set before any row is given, if rows are offloaded. The CPU can then no longer take over midway.
    pub has_offloaded: Arc<AtomicBool>,
}

pub(crate) struct Executor {
    pub(super) setting: Setting,
    /// After a failure, the input that was being read.
    pub interrupted: Option<(usize, Feed)>,
    /// The inputs that have been started.
    pub(super) started: HashSet<usize>,
    /// The addresses of the nodes whose rows have proved not to fit. Their parents may run them again.
    pub(super) too_large: HashSet<usize>,
}

/// What an operator reads.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    Of(&'a Node),
    Offloaded(&'a Offloaded),
}

impl Executor {
    pub fn new(setting: Setting) -> Self {
        Self { setting, interrupted: None, started: HashSet::new(), too_large: HashSet::new() }
    }

    pub fn finish(&mut self, schema: &SchemaRef, batches: mpsc::Sender<RecordBatch>) -> GpuResult {
        let Setting { island, gpus, meter, cancelled, .. } = self.setting.clone();
        let deliver = |batch: RecordBatch| {
            meter.lock().rows_shuffled += if island.divides { batch.num_rows() as u64 } else { 0 };
            batches.blocking_send(batch).map_err(|_| GpuError::Cancelled)
        };
        let sink = HostSink::new(schema, &deliver);
        let mut sink = if island.divides { sink.dividing()? } else { sink };
        let mut run = |stream: &Stream| {
            self.push(stream, Rows::Of(&island.node), &Pipeline::default(), &mut sink)?;
            stream.check()
        };
        let gpu = &gpus[0];
        let outcome = on_device(gpu, &meter, &cancelled, |stream| {
            let sources = if gpu.is_new_island(island.shape()) { Stream::rehearse(gpu, &mut run)? } else { Vec::new() };
            while_compiling(gpu, &meter, sources, || run(stream))
        });
        // A table may have been uncached while this was reading it.
        gpus.iter().for_each(|gpu| gpu.free_uncached());
        outcome
    }

    pub(super) fn push<'a>(
        &mut self,
        stream: &Stream,
        rows: Rows<'a>,
        above: &Pipeline<'a>,
        sink: &mut impl Sink,
    ) -> GpuResult {
        let node = match rows {
            Rows::Of(node) => node,
            Rows::Offloaded(rows) => return self.scan_offloaded(stream, rows, above, sink),
        };
        match node {
            Node::Input(input) => self.scan_input(stream, *input, above, sink),
            Node::Filter(input, test) => {
                self.push(stream, Rows::Of(input), &above.after(Step::Filter(test), None), sink)
            }
            Node::Project(input, columns) => {
                self.push(stream, Rows::Of(input), &above.after(Step::Project(columns), None), sink)
            }
            Node::Union(branches) => {
                branches.iter().try_for_each(|branch| self.push(stream, Rows::Of(branch), &above.sharing_sink(), sink))
            }
            Node::Join { build, probe, join } => {
                self.join(stream, [Rows::Of(build), Rows::Of(probe)], join, above, sink)
            }
            Node::Aggregate(input, grouping) => self.aggregate(stream, Rows::Of(input), grouping, above, sink),
            Node::Sort(input, sort) => self.sort(stream, Rows::Of(input), sort, above, sink),
            Node::Window(input, window) => self.window(stream, Rows::Of(input), window, above, sink),
        }
    }

    fn aggregate(
        &mut self,
        stream: &Stream,
        rows: Rows,
        grouping: &Grouping,
        above: &Pipeline,
        sink: &mut impl Sink,
    ) -> GpuResult {
        let keys = grouping.common_keys();
        let columns = grouping.input.as_ref().filter(|_| !keys.is_empty());
        let groups = self.if_it_fits(stream, rows, columns.is_some(), |this| {
            let mut aggregation = AggregateSink::new(grouping);
            this.push(stream, rows, &Pipeline::default(), &mut aggregation)?;
            aggregation.finish(stream)
        })?;
        if let Some(GroupTable { table, layout }) = groups {
            return above.push_all(stream, Origin::Groups(grouping, &layout), &Source::stored(table, None), sink);
        }
        let parts = self.divide_by_hash(stream, rows, columns.ok_or(GpuError::OutOfMemory)?, &keys)?;
        let parts = self.joined_to_fit(stream, parts.into_iter().map(|part| [part]).collect());
        self.each_part(stream, parts, above, sink, &|this, stream, [part], above, sink| {
            this.aggregate(stream, Rows::Offloaded(part), grouping, above, sink)
        })
    }
}

/// A device whose driver fails is not used again.
pub(super) fn on_device<T>(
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
