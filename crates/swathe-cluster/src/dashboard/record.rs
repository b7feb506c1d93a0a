//! One job's stages and tasks.

use std::collections::HashMap;
use std::time::{Instant, SystemTime};

use serde::Serialize;
use serde_json::{Value, json};
use swathe_core::{StageMetrics, hide_secrets};

/// Further tasks count in their stages' totals, but are not drawn on the timeline.
const MAX_TASKS: usize = 5_000;
const SUMMARY_CHARACTERS: usize = 200;
const MAX_CHARACTERS: usize = 20_000;

/// A statement as the dashboard shows it. Both the client and the scheduler hide secrets, since each knows different
/// ones.
pub(crate) fn for_display(statement: &str) -> String {
    hide_secrets(statement).chars().take(MAX_CHARACTERS).collect()
}

#[derive(Debug, Serialize)]
pub(crate) struct StageRecord {
    pub id: usize,
    pub(super) title: String,
    /// The stages that read it.
    pub(super) feeds: Vec<usize>,
    /// Zero until the stages that it reads have finished.
    pub(super) partitions: usize,
    pub(super) done: usize,
    #[serde(flatten)]
    pub(super) metrics: StageMetrics,
}

impl StageRecord {
    pub fn new(id: usize, title: String, feeds: Vec<usize>) -> Self {
        Self { id, title, feeds, partitions: 0, done: 0, metrics: StageMetrics::default() }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct TaskRecord {
    pub stage: usize,
    #[serde(skip)]
    pub worker_id: String,
    pub worker: String,
    pub device: String,
    pub partitions: usize,
    /// Both in seconds since the job began.
    pub start: f64,
    pub end: Option<f64>,
    pub has_failed: bool,
    pub used_gpu: bool,
    pub rows: u64,
    pub spill_bytes: u64,
}

#[derive(Debug)]
pub(super) struct JobRecord {
    statement: String,
    attempt: usize,
    began: (Instant, SystemTime),
    /// Once it has ended: its final state, its error and its duration in seconds.
    pub ended: Option<(&'static str, Option<String>, f64)>,
    /// The progress of a job that runs in one process, and so has no tasks to count.
    pub share_done: f64,
    pub stages: Vec<StageRecord>,
    /// By stage and task.
    pub running: HashMap<(usize, usize), TaskRecord>,
    tasks: Vec<TaskRecord>,
}

impl JobRecord {
    pub fn new(statement: &str, attempt: usize) -> Self {
        let (statement, began) = (for_display(statement), (Instant::now(), SystemTime::now()));
        let (stages, running, tasks) = Default::default();
        Self { statement, attempt, began, ended: None, share_done: 0.0, stages, running, tasks }
    }

    pub fn seconds(&self) -> f64 {
        self.ended.as_ref().map_or_else(|| self.began.0.elapsed().as_secs_f64(), |(.., seconds)| *seconds)
    }

    /// The mean progress of its stages.
    pub fn progress(&self) -> f64 {
        let done = self.stages.iter().map(|stage| stage.done as f64 / stage.partitions.max(1) as f64);
        (done.sum::<f64>() / self.stages.len().max(1) as f64).max(self.share_done)
    }

    pub fn summary(&self, number: u64) -> Value {
        let sum = |part: fn(&StageMetrics) -> u64| self.stages.iter().map(|stage| part(&stage.metrics)).sum::<u64>();
        json!({
            "number": number,
            "statement": self.statement.chars().take(SUMMARY_CHARACTERS).collect::<String>(),
            "attempt": self.attempt,
            "began": self.began.1.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
            "state": self.ended.as_ref().map_or("running", |(state, ..)| state),
            "seconds": self.seconds(),
            "progress": self.progress(),
            "shuffle_bytes": sum(|stage| stage.shuffle_bytes),
            "spill_bytes": sum(|stage| stage.usage.spill_bytes),
        })
    }

    pub fn details(&self, number: u64) -> Value {
        let mut job = self.summary(number);
        job["statement"] = json!(self.statement);
        job["error"] = json!(self.ended.as_ref().and_then(|(_, error, _)| error.as_ref()));
        job["stages"] = json!(self.stages);
        job["tasks"] = json!(self.tasks.iter().chain(self.running.values()).collect::<Vec<_>>());
        job
    }

    pub fn keep(&mut self, task: TaskRecord) {
        let task = TaskRecord { end: Some(self.seconds()), ..task };
        self.tasks.extend((self.tasks.len() < MAX_TASKS).then_some(task));
    }
}
