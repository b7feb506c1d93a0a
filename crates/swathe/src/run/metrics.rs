use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use parking_lot::Mutex;
use swathe_cluster::JobLog;
use swathe_core::cache::CachedExec;
use swathe_core::{GpuUsage, Placed, Plan, StageMetrics, Usage, operators};

/// What a statement did. The figures are final once it has ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// Rows returned, written or changed.
    pub rows: u64,
    /// Files that it wrote.
    pub files: usize,
    /// The total size of those files.
    pub written_bytes: u64,
    /// Bytes that stages wrote for later stages. Without a cluster there are none.
    pub shuffle_bytes: u64,
    /// Bytes that operators wrote to disk for lack of memory.
    pub spill_bytes: u64,
    /// Tasks that failed and were run again, and times that the statement started again after a loss.
    pub retries: usize,
    /// Tasks that were started again: after a failure, for output that a lost worker held, or beside one that lagged.
    pub tasks_redone: usize,
    /// How many operators ran on a GPU.
    pub gpu_operators: usize,
    /// Why others did not, each as `operator: reason`. Empty where no GPU is in use.
    pub fallbacks: Vec<String>,
    /// The work that all its tasks did on GPUs.
    pub gpu: GpuUsage,
    /// The stages that ran on a cluster, in order.
    pub stages: Vec<Stage>,
}

/// One stage of a statement that ran on a cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stage {
    /// The tasks that it was divided into.
    pub tasks: usize,
    /// Rows that it produced.
    pub rows: u64,
    /// Bytes that it wrote for later stages.
    pub shuffle_bytes: u64,
    /// Partitions of its join that were far larger than the rest, and were split among tasks.
    pub split_partitions: usize,
    /// How many of its operators ran on a GPU.
    pub gpu_operators: usize,
    /// The work that its tasks did on GPUs.
    pub gpu: GpuUsage,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { tasks, rows, shuffle_bytes, split_partitions, gpu_operators, gpu }, size) =
            (self, |bytes| ByteSize(bytes).display().si());
        write!(f, "tasks={tasks}, rows={rows}, shuffled={}, gpu_operators={gpu_operators}", size(*shuffle_bytes))?;
        if *split_partitions > 0 {
            write!(f, ", split_partitions={split_partitions}")?;
        }
        if gpu.launches > 0 { write!(f, ", {gpu}") } else { Ok(()) }
    }
}

/// The progress and metrics that a running statement shares with its caller.
#[derive(Default)]
pub(crate) struct Tracker {
    pub job: Mutex<JobLog>,
    pub state: Mutex<StatementState>,
    /// The time that `now()` gives, in all of its queries. The first to be planned sets it.
    pub started: Arc<OnceLock<DateTime<Utc>>>,
}

#[derive(Default)]
pub(crate) struct StatementState {
    pub schema: Option<SchemaRef>,
    pub rows: u64,
    /// Files, and their bytes.
    pub written: (usize, u64),
    pub summary: Option<String>,
    /// For a statement that runs many queries: the share that is done, and what it is doing.
    pub status: Option<(f64, String)>,
    /// What its finished queries used in this process.
    parts: Vec<Usage>,
    local: Option<(Plan, Option<Arc<dyn Placed>>)>,
    /// Each scan of the local plan, and the rows that it is expected to read.
    scans: Vec<(Plan, usize)>,
    /// The tables of files that it has read in this process.
    pub tables: BTreeSet<String>,
    pub usage: Usage,
}

impl Tracker {
    /// `statement` is what a dashboard calls it.
    pub fn new(statement: String) -> Self {
        Self { job: Mutex::new(JobLog::new(statement)), ..Self::default() }
    }

    /// A tracker for one query within this statement. Pass it to [`Self::absorb`] when the query has ended.
    pub fn part(&self) -> Self {
        Self { started: Arc::clone(&self.started), ..Self::new(self.job.lock().statement.clone()) }
    }

    /// Watches a plan that runs in this process.
    pub fn follow(&self, plan: Plan, placed: Option<Arc<dyn Placed>>) {
        let expected = |scan: &Plan| {
            let statistics = StatisticsContext::new().compute(scan.as_ref(), &StatisticsArgs::new()).ok()?;
            Some((Arc::clone(scan), *statistics.num_rows.get_value()?))
        };
        let scans = operators(&plan)
            .into_iter()
            .filter(|operator| operator.children().is_empty() || operator.is::<CachedExec>())
            .filter_map(expected)
            .collect();
        let mut state = self.state.lock();
        (state.scans, state.local) = (scans, Some((plan, placed)));
    }

    /// Takes the local plan's measurements and lets go of it, since it holds its joins' hash tables.
    pub fn finish(&self) {
        let mut state = self.state.lock();
        if let Some((plan, placed)) = state.local.take() {
            state.usage = Usage::of(&plan, placed.as_deref());
        }
        state.scans.clear();
    }

    /// Counts a query that has ended as part of this statement.
    pub fn absorb(&self, part: Self) {
        part.finish();
        self.job.lock().absorb(part.job.into_inner());
        let (mut state, part) = (self.state.lock(), part.state.into_inner());
        state.parts.push(part.usage);
        state.tables.extend(part.tables);
    }

    pub fn fall_back(&self, reason: String) {
        let mut usage = Usage::default();
        usage.fallbacks.extend([reason]);
        self.state.lock().parts.push(usage);
    }

    pub fn add_spilled(&self, bytes: usize) {
        self.state.lock().parts.push(Usage { spill_bytes: bytes as u64, ..Usage::default() });
    }

    /// Records the outcome of a statement that returns no rows.
    pub fn report(&self, rows: u64, summary: String) {
        let mut state = self.state.lock();
        (state.rows, state.summary) = (rows, Some(summary));
    }

    pub fn status(&self) -> Option<String> {
        self.state.lock().status.as_ref().map(|(_, status)| status.clone())
    }

    pub fn progress(&self) -> f64 {
        let state = self.state.lock();
        let read = |(scan, expected): &(Plan, usize)| {
            let metrics = scan.metrics()?;
            let scanned = metrics.sum_by_name(swathe_core::SCANNED_ROWS).map(|rows| rows.as_usize());
            Some(scanned.or(metrics.output_rows())?.min(*expected))
        };
        match state.scans.iter().map(|(_, expected)| expected).sum::<usize>() {
            0 => state.status.as_ref().map_or_else(|| self.job.lock().progress, |(share, _)| *share),
            expected => state.scans.iter().filter_map(read).sum::<usize>() as f64 / expected as f64,
        }
    }

    pub fn metrics(&self) -> Metrics {
        let (state, job) = (self.state.lock(), self.job.lock());
        let usages = || job.stages.iter().map(|stage| &stage.usage).chain([&state.usage]).chain(&state.parts);
        let stage = |stage: &StageMetrics| Stage {
            tasks: stage.tasks,
            rows: stage.rows,
            shuffle_bytes: stage.shuffle_bytes,
            split_partitions: stage.split_partitions,
            gpu_operators: stage.usage.gpu_operators,
            gpu: stage.usage.gpu.clone(),
        };
        let mut gpu = GpuUsage::default();
        usages().for_each(|usage| gpu += &usage.gpu);
        Metrics {
            gpu,
            rows: state.rows,
            files: state.written.0,
            written_bytes: state.written.1,
            shuffle_bytes: job.stages.iter().map(|stage| stage.shuffle_bytes).sum(),
            spill_bytes: usages().map(|usage| usage.spill_bytes).sum(),
            retries: job.restarts + job.stages.iter().map(|stage| stage.retries).sum::<usize>(),
            tasks_redone: job.tasks_redone(),
            gpu_operators: usages().map(|usage| usage.gpu_operators).sum(),
            fallbacks: usages()
                .flat_map(|usage| usage.fallbacks.clone())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            stages: job.stages.iter().map(stage).collect(),
        }
    }
}
