//! A physical plan in the form in which it is submitted to Ballista.
//!
//! Ballista optimises the plans that it is given, and can break them: it swaps join sides, turns broadcasts into
//! shuffles and back after their parents have relied on a partitioning, and sorts inputs again. So the operators of
//! each stage are encoded and sealed inside a [`FragmentExec`], which it cannot look into. All that it sees between
//! those is scans, unions and exchanges, which it divides among tasks.

mod explain;
mod fragment;
mod wire;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{ScalarValue, exec_err, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::physical_planning_context::ScalarSubqueryResults;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::{ScalarSubqueryExec, ScalarSubqueryLink};
use datafusion::physical_plan::union::UnionExec;
use swathe_core::{Demand, Device, Plan, buckets, operators};
use swathe_plan::Engine;
use swathe_plan::stages::{Fragment, Input};

pub(crate) use fragment::{ClusterCodec, FragmentExec, SealedFragment};
pub(crate) use wire::decode_fragment;

/// Tables in the client's memory travel inside the plan, up to this size.
const MAX_PLAN_BYTES: usize = 256 << 20;

/// A plan that a cluster can run.
#[derive(Debug)]
pub struct Job {
    /// In the order in which they must run.
    pub(crate) subqueries: Vec<Subquery>,
    pub(crate) main: Part,
}

/// A scalar subquery. It runs first, and its value becomes a literal in the parts that follow.
#[derive(Debug)]
pub(crate) struct Subquery {
    pub part: Part,
    link: ScalarSubqueryLink,
    results: ScalarSubqueryResults,
}

/// One Ballista job: a scalar subquery, or the main query.
#[derive(Debug)]
pub(crate) struct Part {
    pub root: Fragment,
    demand: Demand,
}

impl Job {
    /// An error says why `plan` must run in the client instead: one of its operators cannot be encoded, or would be
    /// decoded differently.
    pub fn new(plan: &Plan, engine: &Engine, demand: Demand) -> Result<Self> {
        let part = |plan: &Plan| {
            let part = Part { root: Fragment::cut(plan)?, demand };
            part.check(engine).map(|()| part)
        };
        let mut subqueries = Vec::new();
        for holder in operators(plan).into_iter().rev().filter_map(|plan| plan.downcast_ref::<ScalarSubqueryExec>()) {
            for link in holder.subqueries() {
                subqueries.push(Subquery {
                    part: part(&link.plan)?,
                    link: link.clone(),
                    results: holder.results().clone(),
                });
            }
        }
        Ok(Self { subqueries, main: part(plan)? })
    }
}

impl Subquery {
    pub fn set(&self, batches: &[RecordBatch]) -> Result<()> {
        let value = match batches.iter().filter(|batch| batch.num_rows() > 0).collect::<Vec<_>>()[..] {
            [] => ScalarValue::try_new_null(self.link.plan.schema().field(0).data_type())?,
            [batch] if batch.num_rows() == 1 => ScalarValue::try_from_array(batch.column(0), 0)?,
            _ => return exec_err!("Scalar subquery returned more than one row"),
        };
        self.results.set(self.link.index, value)
    }
}

impl Part {
    fn check(&self, engine: &Engine) -> Result<()> {
        let mut waiting = vec![&self.root];
        while let Some(fragment) = waiting.pop() {
            wire::check_round_trip(fragment, engine)?;
            waiting.extend(fragment.inputs.iter().flat_map(Input::fragments));
        }
        if self.encode(engine)?.len() > MAX_PLAN_BYTES {
            return not_impl_err!("it reads more than {} MiB of tables in the client's memory", MAX_PLAN_BYTES >> 20);
        }
        Ok(())
    }

    pub fn encode(&self, engine: &Engine) -> Result<Vec<u8>> {
        swathe_core::encoding::encode(self.seal(&self.root, engine)?, &ClusterCodec::new(engine))
    }

    /// A GPU computes the hash of our buckets, and not DataFusion's. A worker that has none computes the same.
    fn hashing(&self, from: &Fragment, by: &Partitioning) -> Result<Partitioning> {
        let schema = from.plan.schema();
        match by {
            &Partitioning::Hash(ref keys, count)
                if self.demand.device == Device::Gpu
                    && count <= buckets::MAX_BUCKETS as usize
                    && buckets::partition_under(by).is_none()
                    && !keys.is_empty()
                    && keys.iter().all(|key| key.data_type(&schema).is_ok_and(|key| buckets::can_hash(&key))) =>
            {
                buckets::by_bucket(keys, &schema, count as u32, count)
            }
            _ => Ok(by.clone()),
        }
    }

    fn seal(&self, fragment: &Fragment, engine: &Engine) -> Result<Plan> {
        let input = |input: &Input| -> Result<Plan> {
            Ok(match input {
                Input::Scan(scan) => Arc::clone(scan),
                Input::Shuffle(from, by) => {
                    Arc::new(RepartitionExec::try_new(self.seal(from, engine)?, self.hashing(from, by)?)?)
                }
                Input::Gather(from) => Arc::new(CoalescePartitionsExec::new(self.seal(from, engine)?)),
                Input::Union(branches) => {
                    UnionExec::try_new(branches.iter().map(|branch| self.seal(branch, engine)).collect::<Result<_>>()?)?
                }
            })
        };
        let inputs = fragment.inputs.iter().map(input).collect::<Result<_>>()?;
        Ok(Arc::new(FragmentExec::seal(fragment, wire::encode_fragment(fragment, engine)?, self.demand, inputs)?))
    }
}
