//! Which workers hold a job's shuffle files.
//!
//! Ballista can forget only all the files of one executor. So it is not told of workers: each *output*, which is what
//! one worker has written for one stage between two losses, is an executor of its own. Any of them can then be declared
//! lost, and one that has a replica need not be.

use std::collections::BTreeMap;

use ballista_core::serde::scheduler::PartitionLocation;

use crate::net::protocol::WorkerInfo;
use crate::shuffle::replica;

/// A job that has lost files this often keeps a replica of each finished stage's. A loss then costs only the work on
/// the stages that are running. Otherwise it reaches back to the first, and frequent losses could undo all progress.
const LOSSES_BEFORE_REPLICAS: usize = 2;
/// No replica is made of an output after so many attempts have failed.
const MAX_FAILED_REPLICAS: usize = 3;

#[derive(Clone)]
struct FileCopy {
    worker: WorkerInfo,
    is_replica: bool,
}

struct Output {
    stage: usize,
    /// With none left, it is lost for good.
    copies: Vec<FileCopy>,
    /// The worker that is making a replica.
    replicating: Option<WorkerInfo>,
    failed_replicas: usize,
}

#[derive(Default)]
pub(super) struct Outputs {
    by_id: BTreeMap<String, Output>,
    /// Goes up whenever an output loses a copy.
    pub epoch: usize,
    losses: usize,
}

impl Outputs {
    /// The id of the output to which a task that has just finished belongs.
    pub fn add(&mut self, stage: usize, worker: &WorkerInfo) -> String {
        let id = format!("{stage}/{}/{}", self.epoch, worker.id);
        let copies = vec![FileCopy { worker: worker.clone(), is_replica: false }];
        self.by_id.entry(id.clone()).or_insert(Output { stage, copies, replicating: None, failed_replicas: 0 });
        id
    }

    pub fn is_lost(&self, id: &str) -> bool {
        self.by_id.get(id).is_none_or(|output| output.copies.is_empty())
    }

    /// Each output's id and stage, the last stages first.
    pub fn all(&self) -> Vec<(String, usize)> {
        let mut all: Vec<_> = self.by_id.iter().map(|(id, output)| (id.clone(), output.stage)).collect();
        all.sort_by_key(|(_, stage)| std::cmp::Reverse(*stage));
        all
    }

    /// Forgets a worker's copies, and says whether it had any.
    pub fn lose_worker(&mut self, worker: &str) -> bool {
        let mut had_any = false;
        for output in self.by_id.values_mut() {
            had_any |= output.copies.extract_if(.., |copy| copy.worker.id == worker).count() > 0;
            output.replicating.take_if(|target| target.id == worker);
        }
        self.epoch += usize::from(had_any);
        self.losses += usize::from(had_any);
        had_any
    }

    /// Declares all outputs of `stage` lost.
    pub fn discard(&mut self, stage: usize) {
        self.by_id.values_mut().filter(|output| output.stage == stage).for_each(|output| output.copies.clear());
        self.epoch += 1;
    }

    /// Changes a location as Ballista has it to one that can be fetched.
    pub fn locate(&self, location: &mut PartitionLocation) {
        let Some(copy) = self.by_id.get(&location.executor_meta.id).and_then(|output| output.copies.first()) else {
            return;
        };
        let (executor, worker) = (&mut location.executor_meta, &copy.worker);
        (executor.id, executor.host, executor.port) = (worker.id.clone(), worker.host.clone(), worker.port);
        if copy.is_replica {
            replica::redirect(location);
        }
    }

    /// Chooses among `workers` one to copy each output of `stages` that needs it. Gives the ids of both.
    pub fn begin_replicas(&mut self, stages: impl Fn(usize) -> bool, workers: &[&WorkerInfo]) -> Vec<(String, String)> {
        let mut begun = Vec::new();
        for (id, output) in self.by_id.iter_mut().filter(|_| self.losses >= LOSSES_BEFORE_REPLICAS) {
            let ([only], None, ..MAX_FAILED_REPLICAS) =
                (&output.copies[..], &output.replicating, output.failed_replicas)
            else {
                continue;
            };
            // Each worker's files go to the next, so that all get as many.
            let next = workers.iter().position(|worker| worker.id == only.worker.id).map_or(0, |own| own + 1);
            let target = workers.get(next).or(workers.first()).filter(|target| target.id != only.worker.id);
            if let Some(&target) = target.filter(|_| stages(output.stage)) {
                output.replicating = Some(target.clone());
                begun.push((id.clone(), target.id.clone()));
            }
        }
        begun
    }

    pub fn end_replica(&mut self, id: &str, worker: &str, is_whole: bool) {
        let Some(output) = self.by_id.get_mut(id).filter(|output| !output.copies.is_empty()) else { return };
        match output.replicating.take_if(|target| target.id == worker) {
            Some(worker) if is_whole => output.copies.push(FileCopy { worker, is_replica: true }),
            _ => output.failed_replicas += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_two_losses_an_output_survives_its_worker() {
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|id| WorkerInfo { id: id.into(), ..WorkerInfo::default() });
        let mut outputs = Outputs::default();
        let ids = [&a, &b, &c].map(|worker| outputs.add(1, worker));
        assert!(outputs.lose_worker("a") && outputs.begin_replicas(|_| true, &[&b, &c, &d]).is_empty());
        assert!(outputs.lose_worker("b"));
        assert_eq!(outputs.begin_replicas(|_| true, &[&c, &d]), [(ids[2].clone(), "d".to_string())]);
        outputs.end_replica(&ids[2], "d", true);
        assert!(outputs.lose_worker("c"));
        assert_eq!(ids.each_ref().map(|id| outputs.is_lost(id)), [true, true, false]);
        assert!(outputs.lose_worker("d") && outputs.is_lost(&ids[2]));
    }

    #[test]
    fn what_a_worker_writes_after_a_loss_is_another_output() {
        let (mut outputs, worker) = (Outputs::default(), WorkerInfo::default());
        let before = outputs.add(1, &worker);
        outputs.discard(1);
        let after = outputs.add(1, &worker);
        assert!(outputs.is_lost(&before) && !outputs.is_lost(&after));
    }
}
