//! One job's tasks: which have been started, where they run, and how they ended. Reports and losses are only recorded
//! here. `recovery` passes them on to Ballista.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use ballista_core::JobId;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use swathe_core::{Error, ErrorKind};
use tokio::sync::watch;

use super::merging::Merged;
use super::outputs::Outputs;
use super::stage::StageProfile;
use crate::dashboard::{JobRecorder, TaskOutcome};
use crate::net::protocol::{Envelope, Failure, JobResult, Reply, TaskId, TaskReport, Unreadable, WorkerInfo};

/// A job fails once this many workers have been lost while they ran one partition, which may be what crashes them.
const MAX_CRASHES: usize = 10;
/// It also fails if one worker's files are found unreadable this often.
const MAX_UNREADABLE: usize = 10;

pub(super) enum TaskState {
    Running,
    Finished {
        output: String,
        files: Vec<ShuffleWritePartition>,
    },
    /// `is_counted` if the task itself failed, as Ballista allows only a few times.
    Failed {
        is_counted: bool,
    },
}

pub(super) struct Task {
    /// With those that have been merged into them.
    pub partitions: Vec<usize>,
    pub state: TaskState,
    /// Whether a second attempt has been started beside the first.
    pub is_speculated: bool,
}

/// A task, as it runs on one worker.
#[derive(Clone)]
pub(super) struct Attempt {
    pub worker: String,
    pub stage: usize,
    pub task: usize,
    /// Counts the job's attempts.
    pub number: usize,
    pub slots: usize,
    pub memory: u64,
    /// The bytes of input for each of its slots.
    pub work: f64,
    pub is_extra: bool,
    pub at: Instant,
}

/// What is kept of a stage even when Ballista rolls it back.
#[derive(Default)]
pub(super) struct JobStage {
    /// The stage that reads it. The last has none, and stands for the client.
    pub consumer: Option<usize>,
    /// Whether a task that runs again may give other rows.
    pub varies: bool,
    /// Whether partitions have been split. Which rows each has then depends on the batches of its input.
    pub is_split: bool,
    /// Decided when it first becomes ready.
    pub merged: Option<Merged>,
    /// By id. No id is used twice, since it names the task's files.
    pub tasks: Vec<Task>,
    /// The partitions that a task has had.
    pub started: HashSet<usize>,
    /// The work and the seconds of each attempt that has succeeded.
    pub timings: Vec<(f64, f64)>,
    /// Set while it runs.
    pub profile: Option<StageProfile>,
    crashes: HashMap<usize, usize>,
}

/// What the client is to be told.
pub(super) type Outcome = Option<Result<JobResult, Error>>;

pub(super) struct LiveJob {
    pub id: JobId,
    pub recorder: JobRecorder,
    /// The workers whose files could not be fetched, with how often.
    pub suspects: HashMap<String, usize>,
    /// The workers that may hold its files.
    pub workers: HashSet<String>,
    pub running: Vec<Attempt>,
    pub attempts: usize,
    /// Empty until Ballista has planned it.
    pub stages: BTreeMap<usize, JobStage>,
    pub outputs: Outputs,
    /// The epoch of `outputs` whose losses Ballista knows, and that of the result which the client was last sent.
    pub recovered: usize,
    pub published: Option<usize>,
    /// Messages to send, each with its worker's id.
    pub outbox: Vec<(String, Envelope)>,
    /// Those that the client has not been sent.
    pub warnings: Vec<String>,
    pub seconds_used: f64,
    /// When it last had a slot of its own.
    pub waits_since: Instant,
    /// The latest failure after which a task was tried again.
    pub transient: Option<Error>,
    pub outcome: watch::Sender<Outcome>,
}

impl LiveJob {
    pub fn new(id: JobId, recorder: JobRecorder) -> Self {
        let (suspects, workers, running, stages, outputs, outbox, outcome) = Default::default();
        Self {
            id,
            recorder,
            suspects,
            workers,
            running,
            attempts: 0,
            stages,
            outputs,
            recovered: 0,
            published: None,
            outbox,
            warnings: Vec::new(),
            seconds_used: 0.0,
            waits_since: Instant::now(),
            transient: None,
            outcome,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(*self.outcome.borrow(), Some(Err(_)))
    }

    pub fn fail(&self, error: Error) {
        if !self.has_failed() {
            self.outcome.send_replace(Some(Err(error)));
        }
    }

    /// Whether `task` is running, or its files are still there.
    pub fn is_live(&self, task: &Task) -> bool {
        match &task.state {
            TaskState::Running => true,
            TaskState::Finished { output, .. } => !self.outputs.is_lost(output),
            TaskState::Failed { .. } => false,
        }
    }

    /// Gives the attempt that has ended, unless it had been given up.
    pub fn end_attempt(
        &mut self,
        report: TaskReport,
        worker: &WorkerInfo,
        mut files: Vec<ShuffleWritePartition>,
    ) -> Option<Attempt> {
        let TaskId { stage, task, .. } = report.id;
        let is_reported =
            |attempt: &mut Attempt| (attempt.stage, attempt.task, &attempt.worker) == (stage, task, &worker.id);
        let attempt = self.running.extract_if(.., is_reported).next()?;
        let seconds = attempt.at.elapsed().as_secs_f64();
        self.seconds_used += seconds * attempt.slots as f64;
        let outcome = TaskOutcome {
            has_failed: report.failure.is_some(),
            rows: files.iter().map(|file| file.num_rows).sum(),
            bytes: files.iter().map(|file| file.num_bytes).sum(),
            usage: report.usage,
        };
        self.recorder.end_task((stage, attempt.number), outcome);
        let is_counted = matches!(report.failure, Some(Failure::Transient(_)));
        match report.failure {
            Some(Failure::Final(error)) => self.fail(error),
            Some(Failure::Transient(error)) => self.transient = Some(error),
            Some(Failure::Unreadable(files)) => self.suspect(files),
            None => {
                // Ballista reruns a task only if a file of it is lost, so an empty one is kept if there is no other.
                files.retain(|file| file.num_rows > 0);
                files.resize_with(files.len().max(1), Default::default);
                self.stop(|other| (other.stage, other.task) == (stage, task));
                let (output, stage) = (self.outputs.add(stage, worker), self.stages.get_mut(&stage)?);
                stage.timings.push((attempt.work, seconds));
                stage.tasks[task].state = TaskState::Finished { output, files };
                return Some(attempt);
            }
        }
        self.give_up(&attempt, is_counted);
        Some(attempt)
    }

    /// Marks the task of an attempt that has ended as failed, unless another attempt at it still runs.
    fn give_up(&mut self, attempt: &Attempt, is_counted: bool) {
        let has_another = self.running.iter().any(|other| (other.stage, other.task) == (attempt.stage, attempt.task));
        if let Some(stage) = self.stages.get_mut(&attempt.stage).filter(|_| !has_another) {
            stage.tasks[attempt.task].state = TaskState::Failed { is_counted };
        }
    }

    /// Stops the attempts that are `unwanted`.
    pub fn stop(&mut self, unwanted: impl Fn(&Attempt) -> bool) {
        for attempt in self.running.extract_if(.., |attempt| unwanted(attempt)).collect::<Vec<_>>() {
            let id = TaskId { job: self.id.to_string(), stage: attempt.stage, task: attempt.task };
            self.outbox.push((attempt.worker.clone(), Reply::Stop(id).into()));
            self.recorder.stop_task((attempt.stage, attempt.number));
            self.give_up(&attempt, false);
        }
    }

    pub fn lose_worker(&mut self, worker: &WorkerInfo) {
        if self.workers.remove(&worker.id) {
            self.warnings.push(format!("the worker at {} was lost; its work is redone", worker.address()));
        }
        self.outputs.lose_worker(&worker.id);
        let mut struck = HashSet::new();
        for attempt in self.running.extract_if(.., |attempt| attempt.worker == worker.id).collect::<Vec<_>>() {
            self.recorder
                .end_task((attempt.stage, attempt.number), TaskOutcome { has_failed: true, ..TaskOutcome::default() });
            self.give_up(&attempt, false);
            struck.extend(
                self.stages[&attempt.stage].tasks[attempt.task].partitions.iter().map(|&own| (attempt.stage, own)),
            );
        }
        for (stage, partition) in struck {
            let crashes = self.stages.entry(stage).or_default().crashes.entry(partition).or_default();
            *crashes += 1;
            if *crashes == MAX_CRASHES {
                let message = format!(
                    "{MAX_CRASHES} workers were lost while they ran the same task, the last at {}; it may need more memory than they have",
                    worker.address()
                );
                self.fail(Error::new(ErrorKind::Cluster, message));
            }
        }
    }

    /// Gives up the files of a worker that may still be running, and avoids it from now on.
    pub fn suspect(&mut self, Unreadable { worker, cause }: Unreadable) {
        if self.outputs.lose_worker(&worker) {
            self.warnings.push(format!("{cause}; its work is redone"));
            let times = self.suspects.entry(worker).or_default();
            *times += 1;
            if *times == MAX_UNREADABLE {
                self.fail(cause);
            }
        }
    }
}
