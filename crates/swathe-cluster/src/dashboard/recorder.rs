//! Records a job's progress on the board, as its stages and tasks start and end.

use swathe_core::{StageMetrics, Usage, hide_secrets};

use super::board::Board;
use super::record::{JobRecord, StageRecord, TaskRecord};
use crate::net::protocol::WorkerInfo;

/// How a job ended.
#[derive(Debug)]
pub enum Ending {
    /// With a result.
    Finished,
    /// With this error.
    Failed(String),
    /// Its client cancelled it, or disconnected.
    Cancelled,
}

#[derive(Default)]
pub(crate) struct TaskOutcome {
    pub has_failed: bool,
    pub rows: u64,
    pub bytes: u64,
    pub usage: Usage,
}

impl Board {
    /// Shows a new job as running.
    pub(crate) fn begin(&self, statement: &str, attempt: usize) -> JobRecorder {
        let job = JobRecord::new(statement, attempt);
        let mut records = self.0.lock();
        records.begun += 1;
        let number = records.begun;
        records.jobs.insert(number, job);
        JobRecorder { board: self.clone(), number }
    }
}

/// A handle that updates one job's record.
#[derive(Clone, Debug)]
pub(crate) struct JobRecorder {
    pub(super) board: Board,
    pub(super) number: u64,
}

impl JobRecorder {
    pub(super) fn with<T: Default>(&self, change: impl FnOnce(&mut JobRecord) -> T) -> T {
        self.board.0.lock().jobs.get_mut(&self.number).map(change).unwrap_or_default()
    }

    pub fn progress(&self) -> f64 {
        self.with(|job| job.progress())
    }

    pub fn metrics(&self) -> Vec<StageMetrics> {
        self.with(|job| job.stages.iter().map(|stage| stage.metrics.clone()).collect())
    }

    pub fn set_stages(&self, stages: Vec<StageRecord>) {
        self.with(|job| job.stages = stages);
    }

    pub fn open_stage(&self, id: usize, partitions: usize, split: usize) {
        self.with(|job| {
            for stage in job.stages.iter_mut().filter(|stage| stage.id == id) {
                (stage.partitions, stage.metrics.split_partitions) = (partitions, split);
            }
        });
    }

    pub fn start_task(&self, key: (usize, usize), worker: &WorkerInfo, partitions: usize) {
        self.with(|job| {
            let task = TaskRecord {
                stage: key.0,
                worker_id: worker.id.clone(),
                worker: worker.address(),
                device: worker.device().to_string(),
                partitions,
                start: job.seconds(),
                end: None,
                has_failed: false,
                used_gpu: false,
                rows: 0,
                spill_bytes: 0,
            };
            job.running.insert(key, task)
        });
    }

    pub fn count_redone(&self, id: usize) {
        self.with(|job| {
            job.stages.iter_mut().filter(|stage| stage.id == id).for_each(|stage| stage.metrics.tasks_redone += 1)
        });
    }

    /// Ends a task whose result is no longer wanted. That is no failure.
    pub fn stop_task(&self, key: (usize, usize)) {
        self.with(|job| job.running.remove(&key).map(|task| job.keep(TaskRecord { has_failed: true, ..task })));
    }

    pub fn end_task(&self, key: (usize, usize), TaskOutcome { has_failed, rows, bytes, usage }: TaskOutcome) {
        let records = &mut *self.board.0.lock();
        let Some(job) = records.jobs.get_mut(&self.number) else { return };
        let stage = job.stages.iter_mut().find(|stage| stage.id == key.0);
        let (Some(task), Some(stage)) = (job.running.remove(&key), stage) else { return };
        let (spill_bytes, used_gpu) = (usage.spill_bytes, usage.gpu_operators > 0);
        let shuffled = if stage.feeds.is_empty() { 0 } else { bytes };
        if has_failed {
            records.totals.failed_tasks += 1;
            stage.metrics.retries += 1;
        } else {
            records.totals.tasks += 1;
            stage.metrics.tasks += 1;
            stage.done = stage.partitions.min(stage.done + task.partitions);
        }
        stage.metrics.rows += rows;
        stage.metrics.shuffle_bytes += shuffled;
        stage.metrics.usage.add_task(usage);
        records.totals.shuffle_bytes += shuffled;
        records.totals.spill_bytes += spill_bytes;
        records.workers.get_mut(&task.worker_id).into_iter().for_each(|worker| worker.spill_bytes += spill_bytes);
        job.keep(TaskRecord { has_failed, used_gpu, rows, spill_bytes, ..task });
    }

    /// Does nothing if the job has ended already.
    pub fn end(&self, ending: Ending) {
        let (state, error) = match ending {
            Ending::Finished => ("finished", None),
            Ending::Failed(error) => ("failed", Some(hide_secrets(&error))),
            Ending::Cancelled => ("cancelled", None),
        };
        let records = &mut *self.board.0.lock();
        let Some(job) = records.jobs.get_mut(&self.number).filter(|job| job.ended.is_none()) else { return };
        job.ended = Some((state, error, job.seconds()));
        std::mem::take(&mut job.running)
            .into_values()
            .for_each(|task| job.keep(TaskRecord { has_failed: true, ..task }));
        *records.totals.jobs.entry(state).or_default() += 1;
        records.retire(self.number);
    }
}
