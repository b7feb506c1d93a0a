//! The scheduler's record of its workers and jobs.

use std::collections::HashMap;
use std::time::Instant;

use ballista_core::JobId;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use tokio::sync::{mpsc, watch};

use super::job::LiveJob;
use crate::dashboard::Board;
use crate::net::protocol::{Envelope, Reply, TaskReport, WorkerInfo};
use crate::placement::Speeds;

/// How many times as fast as a CPU a GPU is assumed to be, until tasks have been timed on it.
const ASSUMED_GPU_SPEEDUP: f64 = 2.0;

pub(super) struct Member {
    pub info: WorkerInfo,
    pub kind: usize,
    pub is_draining: bool,
    outbox: mpsc::UnboundedSender<Envelope>,
}

impl Member {
    /// A failure is ignored, since the closing of the worker's stream reports its loss.
    pub fn send(&self, message: Envelope) {
        let _ = self.outbox.send(message);
    }
}

pub(super) struct Ledger {
    pub members: Vec<Member>,
    /// The oldest first.
    pub jobs: Vec<LiveJob>,
    pub speeds: Speeds,
    /// The workers that take new jobs, for clients.
    pub listed: watch::Sender<Vec<WorkerInfo>>,
    /// The number that [`Speeds`] has for each device name.
    pub kinds: HashMap<String, usize>,
    board: Board,
}

impl Ledger {
    pub fn new(board: Board) -> Self {
        let (members, jobs, speeds, listed, kinds) = Default::default();
        Self { members, jobs, speeds, listed, kinds, board }
    }

    pub fn member(&self, id: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.info.id == id)
    }

    pub fn job(&self, id: &JobId) -> Option<&LiveJob> {
        self.jobs.iter().find(|job| job.id == *id)
    }

    /// Adds a worker, and gives the stream of messages to send to it.
    pub fn join(&mut self, info: WorkerInfo) -> mpsc::UnboundedReceiver<Envelope> {
        // The same process may attach again before its old connection is found dead.
        let former =
            self.members.iter().find(|member| (&member.info.host, member.info.port) == (&info.host, info.port));
        if let Some(former) = former.filter(|former| crate::scratch::is_same_process(&former.info.id, &info.id)) {
            self.leave(&former.info.id.clone());
        }
        let guess = if info.gpu.is_some() { ASSUMED_GPU_SPEEDUP } else { 1.0 };
        let kind = *self.kinds.entry(info.device().to_string()).or_insert_with(|| self.speeds.add_kind(guess));
        let (outbox, messages) = mpsc::unbounded_channel();
        self.board.add_worker(&info);
        self.listed.send_modify(|listed| listed.push(info.clone()));
        let member = Member { info, kind, is_draining: false, outbox };
        member.send(Reply::Attached(member.info.is_open).into());
        self.members.push(member);
        messages
    }

    pub fn leave(&mut self, id: &str) {
        let Some(member) = self.members.extract_if(.., |member| member.info.id == id).next() else { return };
        self.listed.send_modify(|listed| listed.retain(|worker| worker.id != id));
        self.board.remove_worker(id, !member.is_draining);
        self.jobs.iter_mut().for_each(|job| job.lose_worker(&member.info));
    }

    pub fn drain(&mut self, id: &str) {
        self.members.iter_mut().filter(|member| member.info.id == id).for_each(|member| member.is_draining = true);
        self.listed.send_modify(|listed| listed.retain(|worker| worker.id != id));
        self.board.update_worker(id, |worker| worker.is_draining = true);
        self.release_drained();
    }

    fn release_drained(&self) {
        let is_needed = |member: &Member| self.jobs.iter().any(|job| job.workers.contains(&member.info.id));
        let released = self.members.iter().filter(|member| member.is_draining && !is_needed(member));
        released.for_each(|member| member.send(Reply::Released.into()));
    }

    /// Stops the job's tasks, frees their slots and has its files removed.
    pub fn end_job(&mut self, id: &JobId) {
        let Some(job) = self.jobs.extract_if(.., |job| job.id == *id).next() else { return };
        let holders = self.members.iter().filter(|member| job.workers.contains(&member.info.id));
        holders.for_each(|member| member.send(Reply::Cancel(id.to_string()).into()));
        self.release_drained();
    }

    /// Records the end of a task, unless it has been given up.
    pub fn end_task(&mut self, report: TaskReport, files: Vec<ShuffleWritePartition>) {
        let Some(member) = self.members.iter().find(|member| member.info.id == report.worker) else { return };
        let Some(job) = self.jobs.iter_mut().find(|job| job.id.as_str() == report.id.job) else { return };
        let has_failed = report.failure.is_some();
        let Some(attempt) = job.end_attempt(report, &member.info, files) else { return };
        // A task that ran beyond its worker's slots shared threads, so its time says nothing of the device's speed.
        if !attempt.is_extra && !has_failed {
            job.waits_since = Instant::now();
            let (stage, seconds) = (job.stages.get(&attempt.stage), attempt.at.elapsed().as_secs_f64());
            let signature = stage.and_then(|stage| stage.profile.as_ref()?.signature);
            signature.into_iter().for_each(|stage| self.speeds.observe(stage, member.kind, attempt.work, seconds));
        }
    }
}
