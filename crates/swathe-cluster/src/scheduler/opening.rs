//! Makes the plan for a stage's tasks once its inputs have finished, and again after each loss.

use std::sync::Arc;

use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_scheduler::state::execution_stage::RunningStage;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use swathe_core::Plan;

use super::job::LiveJob;
use super::merging::Merged;
use super::skew;
use super::stage::{StageProfile, divided_readers};

/// `plan`, with `change` made to each shuffle that it reads.
fn with_readers(plan: &Plan, change: impl Fn(&mut ShuffleReaderExec)) -> Result<Plan> {
    let changed = |plan: Plan| {
        let Some(mut reader) = plan.downcast_ref::<ShuffleReaderExec>().cloned() else {
            return Ok(Transformed::no(plan));
        };
        change(&mut reader);
        Ok(Transformed::yes(Arc::new(reader) as Plan))
    };
    Arc::clone(plan).transform_up(changed).data()
}

impl LiveJob {
    /// Makes the profile of a running stage, unless it has one that still holds. `owners` has a worker for each slot.
    pub fn open(&mut self, stage: &RunningStage, owners: impl Fn() -> Vec<String>) -> Result<()> {
        let (made_for, own) = ((stage.stage_attempt_num, self.outputs.epoch), &self.stages[&stage.stage_id]);
        if own.profile.as_ref().is_some_and(|profile| profile.made_for == made_for) {
            return Ok(());
        }
        // It is decided once, since tasks and a client may keep results from before a loss.
        let split = (own.merged.is_none() || own.is_split).then(|| skew::split(&stage.plan)).flatten();
        let own = self.stages.entry(stage.stage_id).or_default();
        if own.merged.is_none() {
            own.is_split = split.is_some();
            self.recorder.open_stage(stage.stage_id, stage.partitions, split.as_ref().map_or(0, |(_, count)| *count));
        }
        let merged = own.merged.get_or_insert_with(|| {
            if split.is_some() { Merged::default() } else { Merged::of(&stage.plan, owners().len()) }
        });
        let divided: Vec<_> = divided_readers(&stage.plan)
            .into_iter()
            .flat_map(|(_, all)| all)
            .map(|(_, reader)| reader.stage_id)
            .collect();
        let plan = with_readers(split.as_ref().map_or(&stage.plan, |(plan, _)| plan), |reader| {
            reader.partition.iter_mut().flatten().for_each(|location| self.outputs.locate(location));
            for run in merged.runs().iter().filter(|_| divided.contains(&reader.stage_id)) {
                reader.partition[run.start] =
                    reader.partition[run.clone()].iter_mut().flat_map(std::mem::take).collect();
            }
        })?;
        own.profile = Some(StageProfile::of(plan, stage.partitions, made_for, owners));
        Ok(())
    }
}
