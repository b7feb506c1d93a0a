//! What workers tell the scheduler.

use ballista_core::serde::protobuf::SuccessfulTask;
use prost::Message;
use tokio::sync::mpsc;

use super::SchedulerState;
use super::job::LiveJob;
use crate::net::protocol::{Envelope, Reply, TaskReport, WorkerInfo};

impl SchedulerState {
    pub(super) async fn list_workers(&self, replies: &mpsc::Sender<Envelope>) {
        let mut workers = self.ledger.lock().listed.subscribe();
        loop {
            let now = workers.borrow_and_update().clone();
            if replies.send(Reply::Workers(now).into()).await.is_err() || workers.changed().await.is_err() {
                return;
            }
        }
    }

    pub(super) async fn attach(&self, mut worker: WorkerInfo, replies: &mpsc::Sender<Envelope>) {
        worker.is_open |= self.is_open;
        tracing::info!("worker {} joined", worker.address());
        let mut outbox = self.ledger.lock().join(worker.clone());
        self.wake.notify_one();
        let relay = async {
            while let Some(message) = outbox.recv().await {
                let _ = replies.send(message).await;
            }
        };
        tokio::select! { () = replies.closed() => {}, () = relay => {} }

        tracing::info!("worker {} left", worker.address());
        self.ledger.lock().leave(&worker.id);
        self.wake.notify_one();
    }

    pub(super) fn task_ended(&self, report: TaskReport, files: &[u8]) {
        let Ok(files) = SuccessfulTask::decode(files) else { return };
        self.ledger.lock().end_task(report, files.partitions);
        self.wake.notify_one();
    }

    /// Changes the job with this id, unless it has ended.
    pub(super) fn update(&self, id: &str, change: impl FnOnce(&mut LiveJob)) {
        self.ledger.lock().jobs.iter_mut().find(|job| job.id.as_str() == id).map(change);
        self.wake.notify_one();
    }
}
