//! Starts a second attempt at a task that lags far behind its peers. Whichever ends first counts, and the other is
//! stopped.

use std::time::Instant;

use ballista_scheduler::state::execution_graph::{ExecutionGraphBox, TaskDescription};

use super::job::{Attempt, LiveJob};
use super::ledger::Member;
use super::recovery::running_stages;
use crate::placement::Offer;

/// A task lags once it has run for this long, and this many times as long as its peers suggest.
const LEAST_SECONDS: f64 = 2.0;
const LAG_FACTOR: f64 = 3.0;

/// `finished` has the work and the seconds of the peers that have ended, which must be at least as many as `running`.
fn lags(work: f64, seconds: f64, running: usize, finished: &[(f64, f64)]) -> bool {
    if seconds < LEAST_SECONDS || finished.len() < running {
        return false;
    }
    let scaled = |&(peer_work, peer_seconds): &(f64, f64)| peer_seconds * (work / peer_work.max(1.0)).max(1.0);
    let mut expected: Vec<_> = finished.iter().map(scaled).collect();
    expected.sort_by(f64::total_cmp);
    expected.get(expected.len() / 2).is_some_and(|median| seconds > LAG_FACTOR * median)
}

impl LiveJob {
    /// Takes from `offers` the slots that are still free. Gives each task with the id of its worker.
    pub fn speculate(
        &mut self,
        graph: &ExecutionGraphBox,
        members: &[Member],
        offers: &mut [Offer],
    ) -> Vec<(String, TaskDescription)> {
        let mut tasks = Vec::new();
        for stage in running_stages(graph).filter(|stage| stage.pending.is_empty()) {
            let running: Vec<_> =
                self.running.iter().filter(|attempt| attempt.stage == stage.stage_id).cloned().collect();
            for first in &running {
                let own = &self.stages[&stage.stage_id];
                // Another worker would have to load what this one has cached.
                let Some(profile) = own.profile.as_ref().filter(|profile| !profile.is_cached) else { break };
                let seconds = first.at.elapsed().as_secs_f64();
                if own.tasks[first.task].is_speculated || !lags(first.work, seconds, running.len(), &own.timings) {
                    continue;
                }
                let suits = |(member, offer): &(&Member, &mut Offer)| {
                    member.info.id != first.worker
                        && !member.is_draining
                        && !self.suspects.contains_key(&member.info.id)
                        && (member.info.gpu.is_some() || !profile.needs_gpu)
                        && offer.busy + first.slots.min(offer.slots) <= offer.slots
                };
                let Some((member, offer)) = members.iter().zip(offers.iter_mut()).find(suits) else { break };
                offer.busy += first.slots;
                self.stages.entry(stage.stage_id).or_default().tasks[first.task].is_speculated = true;
                let second =
                    Attempt { worker: member.info.id.clone(), is_extra: false, at: Instant::now(), ..first.clone() };
                tasks.extend(self.begin(second, stage, member, graph.session_id()));
            }
        }
        tasks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_lags_if_it_is_slow_for_its_work_and_most_peers_have_ended() {
        let peers = [(100.0, 1.0), (100.0, 1.2), (100.0, 9.0)];
        assert!(lags(100.0, 4.0, 1, &peers));
        assert!(!lags(100.0, 3.0, 1, &peers));
        assert!(!lags(1000.0, 30.0, 1, &peers));
        assert!(!lags(100.0, 30.0, 4, &peers));
        assert!(!lags(100.0, 1.0, 1, &[(100.0, 0.01)]));
    }
}
