//! A subplan that is to be computed once, though it may be read in several places.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchemaRef, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

/// Marks such a subplan. The planner materialises it if the mark occurs more than once.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct ComputeOnce {
    /// The same for all copies of one mark.
    pub id: u64,
    /// The subplan.
    pub input: Arc<LogicalPlan>,
}

impl ComputeOnce {
    /// An id that no mark has yet.
    pub fn new_id() -> u64 {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        NEXT_ID.fetch_add(1, Ordering::Relaxed)
    }

    /// `plan` under the mark `id`.
    pub fn mark(id: u64, plan: LogicalPlan) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(Self { id, input: Arc::new(plan) }) })
    }

    /// The mark at the top of `plan`.
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    /// `plan` without any marks.
    pub fn remove_marks(plan: LogicalPlan) -> Result<LogicalPlan> {
        let remove = |node: LogicalPlan| {
            Ok(match Self::of(&node) {
                Some(mark) => Transformed::yes(mark.input.as_ref().clone()),
                None => Transformed::no(node),
            })
        };
        plan.transform_up_with_subqueries(remove).data()
    }
}

impl UserDefinedLogicalNodeCore for ComputeOnce {
    fn name(&self) -> &str {
        "ComputeOnce"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("ComputeOnce")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = inputs.pop().ok_or_else(|| internal_datafusion_err!("a mark has one input"))?;
        Ok(Self { id: self.id, input: Arc::new(input) })
    }
}
