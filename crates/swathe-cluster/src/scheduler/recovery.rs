//! Keeps Ballista's graph of a job in step with its tasks.
//!
//! When files are lost, Ballista reruns the tasks that wrote them, and rolls back the stages that were reading them.
//! Two things are corrected from here:
//!
//! 1. A stage that is rolled back forgets its tasks, but its consumer keeps their files, and would read the rerun's as
//!    well (#2677). So those files are dropped from the consumer. When the stage is ready again, its tasks that are
//!    still running or whose files are still there are given back to it, and only the others are rerun.
//! 2. If a stage that may vary is rerun, the work of the stages above it no longer fits, and is discarded.
//!
//! The job's last stage never runs. It stands for the client, so that a result is recovered like any other shuffle.

use std::collections::{BTreeMap, HashSet};

use ballista_core::error::Result;
use ballista_core::execution_plans::{ShuffleReaderExec, UnresolvedShuffleExec};
use ballista_core::serde::protobuf::{
    FailedTask, IoError, SuccessfulTask, TaskStatus, failed_task, job_status, task_status,
};
use ballista_core::serde::scheduler::{ExecutorMetadata, PartitionLocation};
use ballista_scheduler::state::execution_graph::{ExecutionGraphBox, create_task_info};
use ballista_scheduler::state::execution_stage::{ExecutionStage, RunningStage};
use datafusion::physical_plan::union::UnionExec;
use prost::Message;
use swathe_core::{Error, operators};

use super::job::{JobStage, LiveJob, TaskState};
use crate::dashboard::StageRecord;
use crate::job::FragmentExec;
use crate::net::protocol::{Envelope, JobResult, Reply, ResultPart, WorkerInfo};
use crate::shuffle::encode_locations;

/// How often a task is tried after I/O errors.
const MAX_TASK_FAILURES: usize = 4;

fn is_finished(graph: &ExecutionGraphBox, stage: usize) -> bool {
    matches!(graph.stages().get(&stage), Some(ExecutionStage::Successful(_)))
}

pub(super) fn running_stages(graph: &ExecutionGraphBox) -> impl Iterator<Item = &RunningStage> {
    graph
        .stages()
        .values()
        .filter_map(|stage| if let ExecutionStage::Running(stage) = stage { Some(stage) } else { None })
}

impl LiveJob {
    /// Tells `graph` what has happened since the last call, and the client if that completes the result.
    pub fn synchronise(&mut self, graph: &mut ExecutionGraphBox) -> Result<()> {
        if self.stages.is_empty() {
            self.outline(graph);
        }
        if self.recovered != self.outputs.epoch {
            self.recover(graph)?;
        }
        loop {
            let mut seen = Vec::new();
            while let Some(stage) = graph.fetch_running_stage(&seen) {
                seen.push(stage.stage_id);
                self.restore_tasks(stage);
            }
            let ended: Vec<_> = running_stages(graph).flat_map(|stage| self.ended_tasks(stage)).collect();
            if ended.is_empty() {
                return self.publish(graph);
            }
            for (id, status) in ended {
                let (specification, os_info) = Default::default();
                let executor =
                    ExecutorMetadata { id, host: String::new(), port: 0, grpc_port: 0, specification, os_info };
                graph.update_task_status(&executor, vec![status], MAX_TASK_FAILURES, usize::MAX)?;
            }
            if let Some(job_status::Status::Failed(failure)) = &graph.status().status {
                let error = self.transient.take().unwrap_or_else(|| Error::internal(&failure.error));
                self.fail(error);
                return Ok(());
            }
        }
    }

    fn outline(&mut self, graph: &ExecutionGraphBox) {
        let (mut records, mut read_by_partition) = (Vec::new(), Vec::new());
        for (&id, stage) in graph.stages() {
            let below: Vec<_> = stage.plan().children().into_iter().flat_map(operators).collect();
            let sealed: Vec<_> =
                below.iter().filter_map(|plan| Some(&plan.downcast_ref::<FragmentExec>()?.sealed)).collect();
            let branches = below.iter().filter(|plan| plan.is::<UnionExec>()).flat_map(|union| union.children());
            read_by_partition
                .extend(branches.filter_map(|branch| Some(branch.downcast_ref::<UnresolvedShuffleExec>()?.stage_id)));

            let own = self.stages.entry(id).or_default();
            (own.consumer, own.varies) =
                (stage.output_links().first().copied(), sealed.iter().any(|sealed| sealed.varies));
            let title = sealed.iter().rev().map(|sealed| &*sealed.title).collect::<Vec<_>>().join(", ");
            records.extend(own.consumer.map(|consumer| (id, title, consumer)));
        }
        // The partitions of one task may share their rows out differently each time.
        read_by_partition.into_iter().for_each(|id| self.stages.entry(id).or_default().varies = true);
        records.sort();
        let feeds = |consumer: usize| Vec::from_iter(self.stages[&consumer].consumer.map(|_| consumer));
        self.recorder.set_stages(
            records.into_iter().map(|(id, title, consumer)| StageRecord::new(id, title, feeds(consumer))).collect(),
        );
    }

    fn recover(&mut self, graph: &mut ExecutionGraphBox) -> Result<()> {
        // A stage's consumer comes first, since only its rerun shows that the stage's files are needed.
        while self.recovered != self.outputs.epoch {
            self.recovered = self.outputs.epoch;
            let finished: Vec<_> = self.stages.keys().copied().filter(|&stage| is_finished(graph, stage)).collect();
            for (output, _) in self.outputs.all().into_iter().filter(|(output, _)| self.outputs.is_lost(output)) {
                graph.reset_stages_on_lost_executor(&output)?;
            }
            for rerun in finished.into_iter().filter(|&stage| !is_finished(graph, stage)) {
                let JobStage { varies, consumer, .. } = self.stages[&rerun];
                let mut above = consumer.filter(|consumer| varies || self.stages[consumer].is_split);
                while let Some(stage) = above {
                    self.outputs.discard(stage);
                    self.stop(|attempt| attempt.stage == stage);
                    above = self.stages[&stage].consumer;
                }
            }
        }
        for (output, stage) in self.outputs.all() {
            if matches!(graph.stages().get(&stage), Some(ExecutionStage::UnResolved(_) | ExecutionStage::Resolved(_))) {
                graph.reset_stages_on_lost_executor(&output)?;
            }
        }
        Ok(())
    }

    /// Gives a stage that was rolled back its tasks again, as running ones. One that is gone has no partitions.
    fn restore_tasks(&self, stage: &mut RunningStage) {
        let (tasks, mut taken) = (&self.stages[&stage.stage_id].tasks, HashSet::new());
        for (id, task) in tasks.iter().enumerate().skip(stage.task_infos.len()) {
            let mut record = create_task_info(String::new(), id);
            record.global_input_partition_ids.extend(task.partitions.iter().filter(|_| self.is_live(task)));
            taken.extend(record.global_input_partition_ids.iter().copied());
            stage.task_infos.push(record);
        }
        if !taken.is_empty() {
            let left = stage.pending.next_slice(usize::MAX).into_iter().filter(|partition| !taken.contains(partition));
            stage.pending.reschedule(left);
        }
    }

    /// The status of each task that Ballista takes to be running and is not, with the id of its output.
    fn ended_tasks(&self, stage: &RunningStage) -> Vec<(String, TaskStatus)> {
        let status = |(id, ..): (usize, usize, String)| {
            let (output, status) = match &self.stages[&stage.stage_id].tasks[id].state {
                TaskState::Running => return None,
                TaskState::Finished { output, files } if !self.outputs.is_lost(output) => {
                    let done =
                        SuccessfulTask { executor_id: output.clone(), partitions: files.clone(), ..Default::default() };
                    (output.clone(), task_status::Status::Successful(done))
                }
                state => {
                    let failed = FailedTask {
                        error: String::new(),
                        retryable: true,
                        count_to_failures: matches!(state, TaskState::Failed { is_counted: true }),
                        failed_reason: Some(failed_task::FailedReason::IoError(IoError {})),
                    };
                    (String::new(), task_status::Status::Failed(failed))
                }
            };
            let status = TaskStatus {
                job_id: self.id.to_string(),
                stage_id: stage.stage_id as u32,
                task_id: id as u32,
                stage_attempt_num: stage.stage_attempt_num as u32,
                status: Some(status),
                ..TaskStatus::default()
            };
            Some((output, status))
        };
        stage.running_tasks().into_iter().filter_map(status).collect()
    }

    fn publish(&mut self, graph: &ExecutionGraphBox) -> Result<()> {
        let client = running_stages(graph).find(|stage| stage.output_links.is_empty());
        let Some(client) = client.filter(|_| self.published != Some(self.outputs.epoch)) else { return Ok(()) };
        let Some(reader) =
            operators(&client.plan).into_iter().find_map(|plan| plan.downcast_ref::<ShuffleReaderExec>())
        else {
            return Ok(());
        };
        let mut by_task = BTreeMap::<usize, Vec<PartitionLocation>>::new();
        for mut location in reader.partition.iter().flatten().cloned() {
            self.outputs.locate(&mut location);
            by_task.entry(location.map_partition_id).or_default().push(location);
        }
        let part = |(task, locations): (usize, _)| {
            let partitions =
                self.stages[&reader.stage_id].tasks[task].partitions.iter().map(|&own| own as u64).collect();
            Ok(ResultPart { partitions, locations: encode_locations(locations)? })
        };
        let mut parts = by_task.into_iter().map(part).collect::<Result<Vec<_>>>()?;
        parts.sort_by_key(|part| part.partitions.first().copied());
        let is_repeatable =
            self.stages.iter().all(|(&id, stage)| !stage.is_split && (!stage.varies || id == reader.stage_id));
        self.published = Some(self.outputs.epoch);
        self.outcome.send_replace(Some(Ok(JobResult { job: self.id.to_string(), parts, is_repeatable })));
        Ok(())
    }

    /// Has `workers` copy the files that a stage is still to read, if the job keeps replicas.
    pub fn replicate(&mut self, graph: &ExecutionGraphBox, workers: &[&WorkerInfo]) -> Result<()> {
        let consumer = |stage: usize| self.stages[&stage].consumer.filter(|&consumer| !is_finished(graph, consumer));
        let is_needed = |stage: usize| is_finished(graph, stage) && consumer(stage).is_some();
        for (output, worker) in self.outputs.begin_replicas(is_needed, workers) {
            let inputs = graph.stages().values().filter_map(|stage| match stage {
                ExecutionStage::UnResolved(stage) => Some(&stage.inputs),
                ExecutionStage::Running(stage) => Some(&stage.inputs),
                _ => None,
            });
            let all = inputs
                .flat_map(|inputs| inputs.values())
                .flat_map(|input| input.partition_locations.values().flatten());
            let mut locations: Vec<_> = all.filter(|location| location.executor_meta.id == output).cloned().collect();
            locations.iter_mut().for_each(|location| self.outputs.locate(location));
            let files = ResultPart { partitions: Vec::new(), locations: encode_locations(locations)? };
            self.workers.insert(worker.clone());
            self.outbox.push((
                worker,
                Envelope::new(&Reply::Replicate { job: self.id.to_string(), output }, files.encode_to_vec()),
            ));
        }
        Ok(())
    }
}
