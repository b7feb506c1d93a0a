//! Gives every ready stage and free slot to [`place`] at once, and starts the tasks that it grants.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::scheduler::TaskKey;
use ballista_scheduler::state::execution_graph::{ExecutionGraphBox, TaskDescription, create_task_info};
use ballista_scheduler::state::execution_stage::RunningStage;
use prost::Message;
use swathe_core::Error;
use tokio::sync::OwnedRwLockWriteGuard;

use super::SchedulerState;
use super::job::{Attempt, LiveJob, Task, TaskState};
use super::ledger::{Ledger, Member};
use super::recovery::running_stages;
use crate::net::protocol::{Envelope, Reply};
use crate::placement::{Claim, Grant, Offer, Ready, place};

/// Dispatch also runs on a timer, since a job's priority grows as it waits, and a task may begin to lag.
const TICK: Duration = Duration::from_millis(25);

type Graphs = HashMap<JobId, OwnedRwLockWriteGuard<ExecutionGraphBox>>;

/// The partitions of a stage that are ready and have not been started.
struct PendingPartitions {
    job: usize,
    stage: usize,
    partitions: Vec<usize>,
}

impl SchedulerState {
    pub(super) async fn dispatch(self: Arc<Self>) {
        loop {
            let is_idle = self.ledger.lock().jobs.is_empty();
            tokio::select! { () = self.wake.notified() => {}, () = tokio::time::sleep(TICK), if !is_idle => {} }
            let (manager, mut graphs) = (&self.ballista.state.task_manager, Graphs::new());
            for (id, job) in manager.get_running_job_cache().iter() {
                graphs.insert(id.clone(), Arc::clone(&job.execution_graph).write_owned().await);
            }
            let tasks = self.ledger.lock().assign(graphs);
            for (worker, task) in tasks {
                let (job, definition) = (task.key.job_id.clone(), manager.prepare_task_definition(task));
                let message = definition.map(|definition| Envelope::new(&Reply::Task, definition.encode_to_vec()));
                // The lock is held while sending, since a task sent after its job's cancellation would never be
                // stopped.
                let ledger = self.ledger.lock();
                match (ledger.job(&job), ledger.member(&worker), message) {
                    (Some(_), Some(member), Ok(message)) => member.send(message),
                    (Some(job), _, Err(error)) => job.fail(Error::internal(error)),
                    _ => {}
                }
            }
        }
    }
}

impl Ledger {
    /// Decides which tasks start now, and gives each with the id of its worker.
    fn assign(&mut self, mut graphs: Graphs) -> Vec<(String, TaskDescription)> {
        let waiting = self.waiting(&mut graphs);
        let mut tasks = if waiting.is_empty() { Vec::new() } else { self.start_waiting(waiting, &mut graphs) };
        let mut offers = self.offers();
        for job in self.jobs.iter_mut().filter(|job| !job.has_failed()) {
            tasks.extend(
                graphs.get(&job.id).into_iter().flat_map(|graph| job.speculate(graph, &self.members, &mut offers)),
            );
            for (worker, message) in job.outbox.drain(..) {
                self.members
                    .iter()
                    .find(|member| member.info.id == worker)
                    .into_iter()
                    .for_each(|member| member.send(message.clone()));
            }
        }
        tasks
    }

    fn positions(&self) -> HashMap<&str, usize> {
        self.members.iter().map(|member| &*member.info.id).zip(0..).collect()
    }

    fn offers(&self) -> Vec<Offer> {
        let offer = |Member { info, kind, .. }: &Member| Offer {
            kind: *kind,
            slots: info.slots,
            memory: info.memory,
            ..Offer::default()
        };
        let (mut offers, positions): (Vec<_>, _) = (self.members.iter().map(offer).collect(), self.positions());
        for task in self.jobs.iter().flat_map(|job| &job.running) {
            if let Some(&worker) = positions.get(&*task.worker) {
                offers[worker].busy += task.slots;
                offers[worker].held += task.memory;
            }
        }
        offers
    }

    fn start_waiting(
        &mut self,
        mut waiting: Vec<PendingPartitions>,
        graphs: &mut Graphs,
    ) -> Vec<(String, TaskDescription)> {
        let (offers, positions) = (self.offers(), self.positions());
        let claim = |job: &LiveJob| Claim {
            running: job.running.iter().map(|task| task.slots).sum(),
            seconds_used: job.seconds_used,
            seconds_waited: job.waits_since.elapsed().as_secs_f64(),
        };
        let ready = waiting.iter().map(|waiting| self.ready(waiting, &positions).unwrap_or_default()).collect();
        let grants = place(offers, self.jobs.iter().map(claim).collect(), ready);

        let mut tasks = Vec::new();
        for (grant, partitions) in grants.iter().zip(self.choose(&grants, &mut waiting)) {
            let (waiting, member) = (&waiting[grant.stage], &self.members[grant.worker]);
            let job = &mut self.jobs[waiting.job];
            let Some(graph) = graphs.get_mut(&job.id) else { continue };
            let session = graph.session_id().to_string();
            // Split partitions may read the same rows. A client may have some partitions of a result, and not others.
            let are_apart = job.stages[&waiting.stage].is_split || job.published.is_some();
            let size = if are_apart { 1 } else { partitions.len().max(1) };
            for partitions in partitions.chunks(size) {
                let others: Vec<_> = graph.stages().keys().copied().filter(|&other| other != waiting.stage).collect();
                let task = graph
                    .fetch_running_stage(&others)
                    .and_then(|stage| job.start(stage, member, grant, partitions, &session));
                tasks.extend(task);
            }
        }
        tasks
    }

    fn waiting(&mut self, graphs: &mut Graphs) -> Vec<PendingPartitions> {
        let mut waiting = Vec::new();
        for (position, job) in self.jobs.iter_mut().enumerate().filter(|(_, job)| !job.has_failed()) {
            let Some(graph) = graphs.get_mut(&job.id) else { continue };
            if let Err(error) = job.advance(graph, &self.members) {
                job.fail(Error::internal(error));
            }
            for stage in running_stages(graph).filter(|_| !job.has_failed()) {
                let Some(merged) = job.stages[&stage.stage_id].merged.as_ref() else { continue };
                let mut partitions = stage.pending.clone().next_slice(usize::MAX);
                partitions.retain(|&partition| !merged.read_by(partition).is_empty());
                if !partitions.is_empty() {
                    waiting.push(PendingPartitions { job: position, stage: stage.stage_id, partitions });
                }
            }
        }
        waiting
    }

    fn ready(&self, waiting: &PendingPartitions, positions: &HashMap<&str, usize>) -> Option<Ready> {
        let job = &self.jobs[waiting.job];
        let profile = job.stages[&waiting.stage].profile.as_ref()?;
        // A worker that drains or is suspected is used only where there is no other. Suspects may be unable to reach
        // one another, so only one of them is.
        let suspicion = |id: &String| job.suspects.get_key_value(id).map(|(id, times)| (times, id));
        let rank = |member: &Member| match &member.info {
            info if member.is_draining && !job.workers.contains(&info.id) => None,
            info => Some((profile.needs_gpu && info.gpu.is_none(), suspicion(&info.id), member.is_draining)),
        };
        let best = self.members.iter().filter_map(rank).min();
        let barred = (0..self.members.len()).filter(|&worker| best.is_none() || rank(&self.members[worker]) != best);
        let pending = if profile.is_one_task { 1 } else { waiting.partitions.len() };
        let mut homes = BTreeMap::new();
        for home in waiting.partitions[..pending].iter().filter_map(|&p| positions.get(profile.homes[p].as_deref()?)) {
            *homes.entry(*home).or_default() += 1;
        }
        Some(Ready {
            job: waiting.job,
            pending,
            speeds: profile.signature.map_or_else(|| vec![1.0; self.kinds.len()], |stage| self.speeds.of(stage)),
            memory: profile.memory,
            shared_memory: profile.shared_memory,
            homes,
            rooted: profile.waits_for_cache(),
            barred: barred.collect(),
        })
    }

    /// Picks the partitions for each grant: first those whose input is on its worker, then the largest that are left.
    fn choose(&self, grants: &[Grant], waiting: &mut [PendingPartitions]) -> Vec<Vec<usize>> {
        let mut chosen = vec![Vec::new(); grants.len()];
        for only_local in [true, false] {
            for (grant, chosen) in grants.iter().zip(&mut chosen) {
                let (waiting, worker) = (&mut waiting[grant.stage], &self.members[grant.worker].info.id);
                let Some(profile) = &self.jobs[waiting.job].stages[&waiting.stage].profile else { continue };
                let wanted = if profile.is_one_task { usize::MAX } else { grant.partitions } - chosen.len();
                waiting.partitions.sort_by_key(|&partition| std::cmp::Reverse(profile.work[partition]));
                let suits = |partition: &mut usize| !only_local || profile.homes[*partition].as_ref() == Some(worker);
                chosen.extend(waiting.partitions.extract_if(.., suits).take(wanted));
            }
        }
        chosen.iter_mut().for_each(|partitions| partitions.sort_unstable());
        chosen
    }
}

/// The id of each slot's worker. Workers alternate, so that a cached table of few partitions is still spread over them.
fn owners(members: &[Member]) -> Vec<String> {
    let staying = members.iter().filter(|member| !member.is_draining);
    let mut slots: Vec<_> =
        staying.flat_map(|member| (0..member.info.slots).map(|slot| (slot, &member.info.id))).collect();
    slots.sort();
    slots.into_iter().map(|(_, id)| id.clone()).collect()
}

impl LiveJob {
    fn advance(&mut self, graph: &mut ExecutionGraphBox, members: &[Member]) -> Result<(), BallistaError> {
        self.synchronise(graph)?;
        for stage in running_stages(graph).filter(|stage| !stage.output_links.is_empty()) {
            self.open(stage, || owners(members))?;
        }
        let is_trusted = |member: &&Member| !member.is_draining && !self.suspects.contains_key(&member.info.id);
        let workers: Vec<_> = members.iter().filter(is_trusted).map(|member| &member.info).collect();
        self.replicate(graph, &workers)
    }

    /// Records a task in Ballista's graph, and here.
    fn start(
        &mut self,
        stage: &mut RunningStage,
        member: &Member,
        grant: &Grant,
        partitions: &[usize],
        session: &str,
    ) -> Option<(String, TaskDescription)> {
        let own = self.stages.get_mut(&stage.stage_id)?;
        let (profile, merged) = (own.profile.as_mut()?, own.merged.as_ref()?);
        let all: Vec<_> = partitions.iter().flat_map(|&partition| merged.read_by(partition)).collect();
        let left = stage.pending.next_slice(usize::MAX).into_iter().filter(|left| all.binary_search(left).is_err());
        stage.pending.reschedule(left);

        let (task, slots) = (own.tasks.len(), if profile.is_one_task { 1 } else { partitions.len() });
        let mut record = create_task_info(String::new(), task);
        (record.global_input_partition_ids, record.vcores_consumed) = (all.clone(), slots as u32);
        stage.task_infos.push(record);
        own.tasks.push(Task { partitions: all, state: TaskState::Running, is_speculated: false });

        profile.last_start = Instant::now();
        let attempt = Attempt {
            worker: member.info.id.clone(),
            stage: stage.stage_id,
            task,
            number: 0,
            slots,
            memory: grant.memory * slots as u64 / grant.partitions as u64,
            work: partitions.iter().map(|&partition| profile.work[partition]).sum::<u64>() as f64 / slots as f64,
            is_extra: grant.is_extra,
            at: profile.last_start,
        };
        self.begin(attempt, stage, member, session)
    }

    /// Records an attempt at a task, and gives what to send to its worker.
    pub fn begin(
        &mut self,
        attempt: Attempt,
        stage: &RunningStage,
        member: &Member,
        session: &str,
    ) -> Option<(String, TaskDescription)> {
        let own = self.stages.get_mut(&stage.stage_id)?;
        let (profile, merged, all) = (own.profile.as_ref()?, own.merged.as_ref()?, &own.tasks[attempt.task].partitions);
        let partitions: Vec<_> =
            all.iter().copied().filter(|&partition| !merged.read_by(partition).is_empty()).collect();
        if partitions.iter().filter(|&&partition| !own.started.insert(partition)).count() > 0 {
            self.recorder.count_redone(stage.stage_id);
        }
        self.attempts += 1;
        self.recorder.start_task((stage.stage_id, self.attempts), &member.info, all.len());
        self.workers.insert(member.info.id.clone());
        let description = TaskDescription {
            session_id: session.to_string(),
            key: TaskKey { job_id: self.id.clone(), stage_id: stage.stage_id, task_id: attempt.task },
            stage_attempt_num: stage.stage_attempt_num,
            task_attempt: partitions.iter().map(|&partition| stage.task_failure_numbers[partition]).max()?,
            global_input_partition_ids: partitions,
            vcores_consumed: attempt.slots as u32,
            plan: Arc::clone(&profile.plan),
            session_config: Arc::clone(&stage.session_config),
        };
        self.running.push(Attempt { number: self.attempts, ..attempt });
        Some((member.info.id.clone(), description))
    }
}
