//! An island as a DataFusion operator. It gathers batches into chunks that are worth a transfer. A chunk that does
//! not fit on the device waits to have it alone, and is then halved. One that the device cannot finish goes to the
//! island's CPU twin.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::memory::MemorySourceConfig;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, displayable, replace_children_if_necessary,
};
use futures::stream::{self, BoxStream, Fuse};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use swathe_plan::Plan;

use crate::codegen::Fault;
use crate::cuda::Failure;
use crate::island::Island;
use crate::launch;
use crate::placement::LazyGpu;

const CHUNK_ROWS: usize = 1 << 20;
const CHUNK_BYTES: usize = 256 << 20;
/// Below this, the CPU is quicker than another launch.
const FEWEST_ROWS_TO_SPLIT: usize = 1024;

type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug)]
struct Shared {
    island: Island,
    gpu: Arc<LazyGpu>,
    launched: AtomicBool,
    fallbacks: Mutex<BTreeSet<String>>,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Debug)]
pub(crate) struct GpuExec {
    shared: Arc<Shared>,
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl GpuExec {
    pub fn new(island: Island, input: Plan, gpu: Arc<LazyGpu>) -> Self {
        let properties = Arc::clone(island.chain.last().unwrap_or(&input).properties());
        let shared =
            Shared { island, gpu, launched: false.into(), fallbacks: Mutex::default(), metrics: Default::default() };
        Self { shared: Arc::new(shared), input, properties }
    }

    /// How many operators the GPU has run for at least one chunk.
    pub fn operators_run(&self) -> usize {
        if self.shared.launched.load(Ordering::Relaxed) { self.shared.island.chain.len() } else { 0 }
    }

    /// Why chunks went to the CPU.
    pub fn fallbacks(&self) -> Vec<String> {
        let operator = self.shared.island.chain.last().map_or("", |operator| operator.name());
        self.shared.fallbacks.lock().iter().map(|reason| format!("{operator}: {reason}")).collect()
    }
}

impl DisplayAs for GpuExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("GpuExec: one kernel for")?;
        let mut chain = self.shared.island.chain.iter().rev();
        chain.try_for_each(|operator| {
            write!(f, "\n| {}", displayable(operator.as_ref()).one_line().to_string().trim_end())
        })
    }
}

impl ExecutionPlan for GpuExec {
    fn name(&self) -> &str {
        "GpuExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let (shared, properties) = (Arc::clone(&self.shared), Arc::clone(&self.properties));
        Ok(Arc::new(Self { shared, input: children.swap_remove(0), properties }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.shared.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.shared.metrics, partition);
        let state = Partition {
            shared: Arc::clone(&self.shared),
            input: self.input.execute(partition, Arc::clone(&context))?.fuse(),
            memory: MemoryConsumer::new("GpuExec").with_can_spill(true).register(context.memory_pool()),
            context,
            chunk_rows: CHUNK_ROWS,
            halves: Vec::new(),
            table_slots: launch::FIRST_TABLE_SLOTS,
            given_up: false,
            metrics: metrics.clone(),
        };
        let step = |mut state: Partition| async move { state.next().await.map(|batches| Some((batches?, state))) };
        let batches = stream::try_unfold(state, step).try_flatten();
        let batches = batches.inspect_ok(move |batch: &RecordBatch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

struct Partition {
    shared: Arc<Shared>,
    input: Fuse<SendableRecordBatchStream>,
    context: Arc<TaskContext>,
    memory: MemoryReservation,
    chunk_rows: usize,
    /// The parts of a chunk that was too large, last first.
    halves: Vec<Vec<RecordBatch>>,
    table_slots: u32,
    /// Set by a failure that the next chunk would meet too.
    given_up: bool,
    metrics: BaselineMetrics,
}

impl Partition {
    /// The result of the next chunk.
    async fn next(&mut self) -> Result<Option<Batches>> {
        loop {
            let chunk = match self.halves.pop() {
                Some(half) => half,
                None => self.gather().await?,
            };
            if chunk.is_empty() {
                return Ok(None);
            }
            if self.given_up {
                return self.on_cpu(chunk).map(Some);
            }
            let failure = match self.on_gpu(chunk.clone()).await? {
                Ok(results) => return Ok(Some(self.in_batches(results))),
                Err(failure) => failure,
            };
            let rows: usize = chunk.iter().map(RecordBatch::num_rows).sum();
            if matches!(failure, Failure::OutOfMemory) && rows >= FEWEST_ROWS_TO_SPLIT {
                self.chunk_rows = rows / 2;
                self.halves.extend(halve(chunk).into_iter().rev());
                continue;
            }
            self.given_up = !matches!(failure, Failure::Fault(Fault::Arithmetic));
            if self.shared.fallbacks.lock().insert(failure.to_string()) && matches!(failure, Failure::Device(_)) {
                tracing::warn!("{failure}; the CPU takes over");
            }
            return self.on_cpu(chunk).map(Some);
        }
    }

    async fn gather(&mut self) -> Result<Vec<RecordBatch>> {
        self.memory.free();
        let (mut chunk, mut rows) = (Vec::new(), 0);
        while let Some(batch) = self.input.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            rows += batch.num_rows();
            let fits = self.memory.try_grow(batch.get_array_memory_size()).is_ok();
            chunk.push(batch);
            if !fits || rows >= self.chunk_rows || self.memory.size() >= CHUNK_BYTES {
                break;
            }
        }
        Ok(chunk)
    }

    async fn on_gpu(&mut self, chunk: Vec<RecordBatch>) -> Result<Result<Vec<RecordBatch>, Failure>> {
        let (shared, mut slots, started) = (Arc::clone(&self.shared), self.table_slots, Instant::now());
        let task = SpawnedTask::spawn_blocking(move || {
            let gpu = shared.gpu.get().map_err(Failure::Device)?;
            let mut run = || launch::run(gpu, &shared.island.program, &chunk, &mut slots);
            let beside_others = {
                let _turn = gpu.turn.read();
                run()
            };
            let results = match beside_others {
                Err(Failure::OutOfMemory) => {
                    let _turn = gpu.turn.write();
                    run()?
                }
                outcome => outcome?,
            };
            shared.launched.store(true, Ordering::Relaxed);
            Ok((results, slots))
        });
        let outcome = task.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?;
        self.metrics.elapsed_compute().add_duration(started.elapsed());
        Ok(outcome.map(|(results, slots)| {
            self.table_slots = slots;
            results
        }))
    }

    fn on_cpu(&self, chunk: Vec<RecordBatch>) -> Result<Batches> {
        let schema = chunk[0].schema();
        let mut twin: Plan = MemorySourceConfig::try_new_exec(&[chunk], schema, None)?;
        for operator in &self.shared.island.chain {
            twin = replace_children_if_necessary(Arc::clone(operator), vec![twin])?;
        }
        Ok(twin.execute(0, Arc::clone(&self.context))?.boxed())
    }

    fn in_batches(&self, results: Vec<RecordBatch>) -> Batches {
        let size = self.context.session_config().batch_size();
        let pieces = results.into_iter().flat_map(move |result| {
            (0..result.num_rows())
                .step_by(size)
                .map(move |start| Ok(result.slice(start, size.min(result.num_rows() - start))))
        });
        stream::iter(pieces).boxed()
    }
}

fn halve(mut chunk: Vec<RecordBatch>) -> [Vec<RecordBatch>; 2] {
    if let [batch] = &chunk[..] {
        let middle = batch.num_rows() / 2;
        return [vec![batch.slice(0, middle)], vec![batch.slice(middle, batch.num_rows() - middle)]];
    }
    let second = chunk.split_off(chunk.len() / 2);
    [chunk, second]
}
