//! A session with no cluster, shown as one worker whose jobs have one task each.

use swathe_core::Usage;
use swathe_plan::Engine;

use super::recorder::{JobRecorder, TaskOutcome};
use super::{Board, Ending, StageRecord, for_display};
use crate::net::protocol::WorkerInfo;

const TITLE: &str = "The whole statement";
const TASK: (usize, usize) = (1, 0);

/// A statement that runs in this process. Dropping it before its end marks it cancelled.
#[derive(Debug)]
pub struct LocalJob {
    recorder: JobRecorder,
    engine: Engine,
}

fn this_process(engine: &Engine, threads: usize) -> WorkerInfo {
    let memory = match engine.state.runtime_env().memory_pool.memory_limit() {
        datafusion::execution::memory_pool::MemoryLimit::Finite(bytes) => bytes as u64,
        _ => 0,
    };
    let (gpu, gpu_memory) = (engine.placement.device_name(), engine.placement.device_memory());
    WorkerInfo { host: "this process".into(), slots: threads, memory, gpu, gpu_memory, ..WorkerInfo::default() }
}

impl Board {
    /// A board for a session that has no cluster.
    pub fn local(engine: &Engine) -> Self {
        let board = Self::default();
        board.add_worker(&this_process(engine, engine.state.config().target_partitions()));
        board
    }

    /// Shows a statement as running.
    pub fn begin_local(&self, statement: &str, engine: &Engine) -> LocalJob {
        let recorder = self.begin(statement, 1);
        recorder.set_stages(vec![StageRecord::new(TASK.0, TITLE.into(), Vec::new())]);
        recorder.open_stage(TASK.0, 1, 0);
        recorder.start_task(TASK, &this_process(engine, 1), 1);
        LocalJob { recorder, engine: engine.clone() }
    }
}

impl LocalJob {
    /// Records the statement's progress, and the memory in use.
    pub fn update(&self, share_done: f64) {
        self.recorder.with(|job| job.share_done = share_done);
        let used = self.engine.state.runtime_env().memory_pool.reserved() as u64;
        self.recorder.board.update_worker("", |worker| worker.memory_used = used);
    }

    /// Names the tables that it has scanned so far.
    pub fn name_tables(&self, tables: impl Iterator<Item = impl AsRef<str>>) {
        let title = tables.fold(TITLE.to_string(), |title, table| format!("{title}, scan {}", table.as_ref()));
        self.recorder.with(|job| job.stages.iter_mut().for_each(|stage| stage.title = for_display(&title)));
    }

    /// Records how it ended.
    pub fn end(self, ending: Ending, rows: u64, usage: Usage) {
        let has_failed = !matches!(ending, Ending::Finished);
        self.recorder.end_task(TASK, TaskOutcome { has_failed, rows, bytes: 0, usage });
        self.recorder.end(ending);
    }
}

impl Drop for LocalJob {
    fn drop(&mut self) {
        self.recorder.end(Ending::Cancelled);
        self.update(0.0);
    }
}
