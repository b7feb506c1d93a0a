//! Removes the shuffles that a finished plan does not need.
//!
//! A join, aggregation or window needs equal keys in one partition. Any distribution by some of those keys will do,
//! provided that all of the operator's inputs share it. So the largest input that is already distributed that way, by
//! its table's buckets or by an earlier shuffle, stays where it is. Each other input stays too if it has the same
//! distribution, and is shuffled to match if not.
//!
//! DataFusion also leaves out shuffles, trusting that rows are placed by its own hash of the whole key. That may no
//! longer hold above a change made here, so every such operator is decided again.

mod distribution;
mod operator;

use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::{Distribution as Requirement, Partitioning};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::union::InterleaveExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};

pub(crate) use distribution::is_round_robin;
pub use operator::PartitionedCodec;

use distribution::{Distribution, Key, Scheme, hash_keys, names, regroupable_input};
use operator::PartitionedExec;
use swathe_core::cache::CachedExec;
use swathe_core::{Layouts, OperatorKind, Plan, partitions};

/// `plan` with the same rows, and as few shuffles as its tables' buckets and its own earlier shuffles allow.
pub fn avoid_shuffles(plan: &Plan, layouts: &dyn Layouts) -> Result<Plan> {
    Ok(ShufflePlanner { layouts, statistics: StatisticsContext::new() }.visit(plan)?.plan)
}

struct ShufflePlanner<'a> {
    layouts: &'a dyn Layouts,
    statistics: StatisticsContext,
}

#[derive(Clone)]
struct DistributedPlan {
    plan: Plan,
    distribution: Option<Distribution>,
    /// Whether its real partitioning may differ from the one that DataFusion believes it has.
    is_altered: bool,
}

/// An input of an operator that needs equal `keys` together.
struct KeyedInput {
    keys: Vec<Key>,
    /// The sorts and pass-through operators above the planned shuffle, top first. `planned` is the operator below them.
    above: Vec<Plan>,
    planned: Plan,
    /// The input below that shuffle, or the input itself if none was planned.
    rows: DistributedPlan,
}

/// The distribution that all of an operator's inputs are to have.
struct ChosenDistribution {
    /// The positions, among the operator's keys, of those that the distribution uses.
    positions: Vec<usize>,
    by: Scheme,
    reason: Arc<str>,
    /// For each input, whether it needs no shuffle.
    stays: Vec<bool>,
}

impl KeyedInput {
    fn keys_at(&self, positions: &[usize]) -> Vec<Key> {
        positions.iter().map(|position| Arc::clone(&self.keys[*position])).collect()
    }

    fn distribution(&self, count: usize) -> Option<&Distribution> {
        self.rows
            .distribution
            .as_ref()
            .filter(|distribution| matches!(distribution.by, Scheme::Stored(_)) || partitions(&self.rows.plan) == count)
    }

    fn was_shuffled(&self) -> bool {
        hash_keys(&self.planned).is_some()
    }
}

impl ShufflePlanner<'_> {
    fn visit(&self, plan: &Plan) -> Result<DistributedPlan> {
        if plan.children().is_empty() || plan.is::<CachedExec>() || plan.is::<RecursiveQueryExec>() {
            return Ok(DistributedPlan {
                plan: Arc::clone(plan),
                distribution: Distribution::of_scan(plan, self.layouts),
                is_altered: false,
            });
        }
        let needs = plan.input_distribution_requirements().into_per_child().into_iter();
        let keys = needs.map(|need| if let Requirement::KeyPartitioned(keys) = need { Some(keys) } else { None });
        if let Some(keys) = keys.collect::<Option<Vec<_>>>().filter(|_| partitions(plan) > 1) {
            let sides = plan.children().into_iter().zip(keys).map(|(input, keys)| self.side(input, keys));
            return self.by_keys(plan, sides.collect::<Result<_>>()?);
        }
        if let Some(join) =
            plan.downcast_ref::<HashJoinExec>().filter(|_| regroupable_input(plan).is_some() && partitions(plan) > 1)
        {
            return self.broadcast(plan, join);
        }

        let mut inputs = plan.children().into_iter().map(|input| self.visit(input)).collect::<Result<Vec<_>>>()?;
        if plan.is::<InterleaveExec>() {
            for input in inputs.iter_mut().filter(|input| input.is_altered) {
                *input = DistributedPlan {
                    plan: shuffled(&input.plan, plan.output_partitioning().clone())?,
                    distribution: None,
                    is_altered: false,
                };
            }
        }
        let is_altered = inputs.iter().any(|input| input.is_altered) && !plan.is::<RepartitionExec>();
        over(plan, inputs, is_altered)
    }

    fn side(&self, input: &Plan, keys: Vec<Key>) -> Result<KeyedInput> {
        let (mut above, mut planned) = (Vec::new(), input);
        while matches!(OperatorKind::of(planned), OperatorKind::Sort | OperatorKind::PassThrough) {
            above.push(Arc::clone(planned));
            planned = planned.children()[0];
        }
        let rows = self.visit(if hash_keys(planned).is_some() { planned.children()[0] } else { planned })?;
        Ok(KeyedInput { keys, above, planned: Arc::clone(planned), rows })
    }

    fn by_keys(&self, plan: &Plan, sides: Vec<KeyedInput>) -> Result<DistributedPlan> {
        let count = partitions(plan);
        let all: Vec<_> = (0..sides[0].keys.len()).collect();
        let mut choice = self.choose(&sides, count).unwrap_or_else(|| {
            let reason = format!("already shuffled by ({})", names(&sides[0].keys)).into();
            ChosenDistribution { positions: all.clone(), by: Scheme::Hash, reason, stays: vec![false; sides.len()] }
        });
        let is_as_planned = choice.by == Scheme::Hash && choice.positions == all;
        let is_trusted = |side: &KeyedInput| !side.was_shuffled() && !side.rows.is_altered;
        if is_as_planned {
            choice.stays.iter_mut().zip(&sides).for_each(|(stays, side)| *stays |= is_trusted(side));
        }
        // DataFusion may have relied on a hash of only some of the keys, and the operators above would do so too.
        let is_as_expected = |(side, stays): (&KeyedInput, &bool)| {
            (*stays && is_trusted(side))
                || (is_as_planned
                    && *side.planned.output_partitioning() == Partitioning::Hash(side.keys.clone(), count))
        };
        let is_altered = !sides.iter().zip(&choice.stays).all(is_as_expected);

        let mut inputs = Vec::new();
        for (side, stays) in sides.iter().zip(&choice.stays) {
            let placed = self.place(side, &choice, *stays, side.planned.output_partitioning().clone())?;
            inputs.push(side.above.iter().rev().try_fold(placed, |input, above| over(above, vec![input], is_altered))?);
        }
        let mut node = over(plan, inputs, is_altered)?;
        if is_altered && plan.is::<HashJoinExec>() {
            // A join's runtime filter finds a row's partition by DataFusion's hash. A fresh join has none.
            node.plan = node.plan.reset_state()?;
        }
        Ok(DistributedPlan { plan: merge_aggregation_steps(&node.plan)?.unwrap_or(node.plan), ..node })
    }

    /// Turns a broadcast join into a partitioned one, if both sides are already partitioned alike.
    fn broadcast(&self, plan: &Plan, join: &HashJoinExec) -> Result<DistributedPlan> {
        let merge = join.left().downcast_ref::<CoalescePartitionsExec>().filter(|merge| merge.fetch().is_none());
        let (build_keys, probe_keys) = join.on().iter().cloned().unzip();
        let side = |input: &Plan, keys| {
            self.visit(input).map(|rows| KeyedInput { keys, above: Vec::new(), planned: Arc::clone(input), rows })
        };
        let sides =
            [side(merge.map_or(join.left(), |merge| merge.input()), build_keys)?, side(join.right(), probe_keys)?];
        let count = partitions(plan);
        let Some(choice) =
            self.choose(&sides, count).filter(|choice| choice.by != Scheme::Hash && choice.stays == [true; 2])
        else {
            let [build, probe] = sides.map(|side| side.rows);
            let is_altered = probe.is_altered;
            return over(
                plan,
                vec![if merge.is_some() { over(join.left(), vec![build], false)? } else { build }, probe],
                is_altered,
            );
        };
        let place = |side: &KeyedInput| self.place(side, &choice, true, Partitioning::Hash(side.keys.clone(), count));
        let (inputs, distributions): (_, Vec<_>) =
            [place(&sides[0])?, place(&sides[1])?].into_iter().map(|node| (node.plan, node.distribution)).unzip();
        let plan = join.builder().with_partition_mode(PartitionMode::Partitioned).with_new_children(inputs)?;
        let plan = plan.reset_state().recompute_properties().build_exec()?;
        Ok(DistributedPlan { distribution: Distribution::of(&plan, &distributions), plan, is_altered: true })
    }

    /// Chooses the distribution of the largest input that has a usable one. `None` if none has.
    fn choose(&self, sides: &[KeyedInput], count: usize) -> Option<ChosenDistribution> {
        let offers = sides.iter().filter_map(|side| {
            let distribution = side.distribution(count)?;
            let positions = distribution.positions_in(&side.keys, &side.rows.plan.schema())?;
            let has_it = |other: &KeyedInput| {
                let (keys, schema) = (other.keys_at(&positions), other.rows.plan.schema());
                other.distribution(count).is_some_and(|own| own.by == distribution.by && own.is_on(&keys, &schema))
            };
            (!matches!(distribution.by, Scheme::Ranges(_)) || sides.iter().all(has_it)).then_some((
                side,
                distribution,
                positions,
            ))
        });
        let rows = |side: &KeyedInput| {
            let statistics =
                (sides.len() > 1).then(|| self.statistics.compute(side.planned.as_ref(), &StatisticsArgs::new()));
            statistics.and_then(|statistics| statistics.ok()?.num_rows.get_value().copied())
        };
        let (leader, distribution, positions) = offers.max_by_key(|(side, ..)| rows(side))?;
        let (mut by, mut stays) = (distribution.by, Vec::new());
        for side in sides {
            let own =
                side.distribution(count).filter(|own| own.is_on(&side.keys_at(&positions), &side.rows.plan.schema()));
            let shared =
                if std::ptr::eq(side, leader) { Some(by) } else { own.and_then(|own| shared(by, own.by, count)) };
            stays.push(shared.is_some());
            by = shared.unwrap_or(by);
        }
        let by = match by {
            // The bucket count is a multiple of the partition count, so any other multiple matches too.
            Scheme::Stored(buckets) if (buckets as usize).is_multiple_of(count) => Scheme::Buckets(count as u32),
            Scheme::Stored(buckets) => Scheme::Buckets(buckets),
            decided => decided,
        };
        Some(ChosenDistribution { positions, by, reason: Arc::clone(&distribution.reason), stays })
    }

    /// Gives `side` the chosen distribution, shuffling it unless it `stays`. `claim` is what DataFusion expects of it.
    fn place(
        &self,
        side: &KeyedInput,
        choice: &ChosenDistribution,
        stays: bool,
        claim: Partitioning,
    ) -> Result<DistributedPlan> {
        let (rows, keys, count) = (&side.rows, side.keys_at(&choice.positions), claim.partition_count());
        let (plan, distribution) = if stays {
            let plan = match (rows.distribution.as_ref().map(|own| own.by), choice.by) {
                (Some(Scheme::Stored(_)), Scheme::Buckets(buckets)) => self.regroup(&rows.plan, buckets, count)?,
                _ => Arc::clone(&rows.plan),
            };
            let own = rows.distribution.clone().filter(|own| own.is_on(&keys, &plan.schema()));
            let note = format!("shuffle avoided: {}", own.as_ref().map_or(&choice.reason, |own| &own.reason));
            (PartitionedExec::over(plan, claim, note), own.map(|own| Distribution { by: choice.by, ..own }))
        } else {
            let by = match choice.by {
                Scheme::Buckets(buckets) => {
                    self.layouts.shuffle_by_bucket(&keys, &rows.plan.schema(), buckets, count)?
                }
                _ => Partitioning::Hash(keys.clone(), count),
            };
            let plan = match hash_keys(&side.planned) {
                Some(_) if by == claim => {
                    replace_children_if_necessary(Arc::clone(&side.planned), vec![Arc::clone(&rows.plan)])?
                }
                _ => {
                    let note = format!("shuffled by ({}), to meet the rows that are {}", names(&keys), choice.reason);
                    if by == claim {
                        shuffled(&rows.plan, by)?
                    } else {
                        PartitionedExec::over(shuffled(&rows.plan, by)?, claim, note)
                    }
                }
            };
            (plan, Distribution::by_keys(&keys, &rows.plan.schema(), choice.by, Arc::clone(&choice.reason)))
        };
        Ok(DistributedPlan { plan, distribution, is_altered: false })
    }

    /// `plan`, with the bucketed scan below it in `count` partitions.
    fn regroup(&self, plan: &Plan, buckets: u32, count: usize) -> Result<Plan> {
        let Some(way) = regroupable_input(plan) else {
            return self
                .layouts
                .scan_by_bucket(plan, buckets, count)
                .ok_or_else(|| internal_datafusion_err!("{} has no buckets", plan.name()));
        };
        let mut inputs: Vec<_> = plan.children().into_iter().cloned().collect();
        inputs[way] = self.regroup(&inputs[way], buckets, count)?;
        if is_round_robin(plan) {
            Ok(inputs.swap_remove(way))
        } else {
            replace_children_if_necessary(Arc::clone(plan), inputs)
        }
    }
}

/// A scheme that fits both inputs as they are. Tables with different numbers of buckets share those of a divisor,
/// which is taken unless it leaves partitions idle that would have had work.
fn shared(a: Scheme, b: Scheme, partitions: usize) -> Option<Scheme> {
    match (a, b) {
        (Scheme::Stored(a), Scheme::Stored(b)) => {
            let common = (1..=a.min(b)).rev().find(|divisor| a % divisor == 0 && b % divisor == 0)?;
            (common as usize >= partitions.min(a.min(b) as usize)).then_some(Scheme::Stored(common))
        }
        (Scheme::Stored(stored), Scheme::Buckets(taken)) | (Scheme::Buckets(taken), Scheme::Stored(stored)) => {
            (stored % taken == 0).then_some(Scheme::Buckets(taken))
        }
        _ => (a == b).then_some(a),
    }
}

fn shuffled(rows: &Plan, by: Partitioning) -> Result<Plan> {
    Ok(Arc::new(RepartitionExec::try_new(Arc::clone(rows), by)?.with_preserve_order()))
}

fn over(plan: &Plan, inputs: Vec<DistributedPlan>, is_altered: bool) -> Result<DistributedPlan> {
    let (inputs, distributions): (_, Vec<_>) = inputs.into_iter().map(|input| (input.plan, input.distribution)).unzip();
    let plan = replace_children_if_necessary(Arc::clone(plan), inputs)?;
    Ok(DistributedPlan {
        distribution: Distribution::of(&plan, &distributions),
        is_altered: is_altered && partitions(&plan) > 1,
        plan,
    })
}

/// Merges a partial and a final aggregation that no longer have a shuffle between them.
fn merge_aggregation_steps(last: &Plan) -> Result<Option<Plan>> {
    let between = last.downcast_ref::<AggregateExec>().and_then(|last| last.input().downcast_ref::<PartitionedExec>());
    let Some((between, first)) = between.map(|between| (between, between.children()[0])) else { return Ok(None) };
    let Some(partial) = first.downcast_ref::<AggregateExec>().filter(|first| *first.mode() == AggregateMode::Partial)
    else {
        return Ok(None);
    };
    let claim = Partitioning::Hash(partial.group_expr().input_exprs(), partitions(first));
    // A placeholder input keeps DataFusion's rule from walking the whole plan below.
    let stand_in = Arc::new(crate::stage_input::InputExec::placeholder(0, partial.input()));
    let both = replace_children_if_necessary(
        Arc::clone(last),
        vec![replace_children_if_necessary(Arc::clone(first), vec![stand_in])?],
    )?;
    let one = CombinePartialFinalAggregate::new().optimize(both, &ConfigOptions::new())?;
    let rows = PartitionedExec::over(Arc::clone(partial.input()), claim, between.note().to_string());
    (!one.children()[0].is::<AggregateExec>()).then(|| replace_children_if_necessary(one, vec![rows])).transpose()
}
