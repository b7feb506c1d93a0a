//! The logical node of a partition step.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, Projection, UserDefinedLogicalNodeCore};
use swathe_core::Opaque;

use super::operation::Operation;

/// An operation on the partitions of its input. Unless it calls a user's function, its result is the columns that it
/// reads and then those that it adds.
#[derive(Clone, Debug)]
pub(crate) struct StepNode {
    /// Tells steps apart, since operations cannot be compared.
    id: u64,
    pub input: LogicalPlan,
    /// The columns of `input` that the operation is given. Its positions refer to these.
    pub reads: DFSchemaRef,
    pub operation: Operation,
    pub schema: DFSchemaRef,
}

/// These columns of `schema`, with no functional dependencies.
fn pick(schema: &DFSchema, columns: impl IntoIterator<Item = usize>) -> Result<DFSchemaRef> {
    let field = |column| (schema.qualified_field(column).0.cloned(), Arc::clone(&schema.fields()[column]));
    Ok(Arc::new(DFSchema::new_with_metadata(columns.into_iter().map(field).collect(), schema.metadata().clone())?))
}

/// For each column of `wanted`, its position in `schema` if it is there.
fn positions(wanted: &DFSchema, schema: &DFSchema) -> Vec<Option<usize>> {
    let known: HashMap<_, _> = schema.columns().into_iter().zip(0..).collect();
    wanted.columns().iter().map(|column| known.get(column).copied()).collect()
}

impl StepNode {
    /// The step as a logical plan. `schema` is the schema of its result.
    pub fn plan(input: LogicalPlan, operation: Operation, schema: &DFSchema) -> Result<LogicalPlan> {
        let (reads, schema) = (Arc::clone(input.schema()), pick(schema, 0..schema.fields().len())?);
        Ok(Self { id: crate::new_id(), input, reads, operation, schema }.into())
    }

    /// The step below a projection of all its columns. The optimiser narrows that to the columns that are read, which
    /// is how [`DropUnusedSteps`](super::DropUnusedSteps) learns of them.
    pub fn projected(input: LogicalPlan, operation: Operation, schema: &DFSchema) -> Result<LogicalPlan> {
        let step = Self::plan(input, operation, schema)?;
        let columns = step.schema().columns().into_iter().map(Expr::from).collect();
        Projection::try_new(columns, Arc::new(step)).map(LogicalPlan::Projection)
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    /// Where each column that it reads is in its input, to which the optimiser may have added others.
    pub fn input_columns(&self) -> Result<Vec<usize>> {
        let found: Option<_> = positions(&self.reads, self.input.schema()).into_iter().collect();
        found.ok_or_else(|| internal_datafusion_err!("a partition step has lost a column"))
    }

    /// Drops the ordered operations whose columns are not `wanted`. `None` if there are none to drop.
    pub(super) fn without_unwanted(&self, wanted: impl Fn(usize) -> bool) -> Result<Option<Self>> {
        let Operation::Ordered(calls) = &self.operation else { return Ok(None) };
        let width = self.reads.fields().len();
        let kept: Vec<_> = (width..width + calls.len()).filter(|column| wanted(*column)).collect();
        if kept.len() == calls.len() {
            return Ok(None);
        }
        let operation = Operation::Ordered(kept.iter().map(|column| calls[column - width].clone()).collect());
        let schema = pick(&self.schema, (0..width).chain(kept))?;
        Ok(Some(Self { id: crate::new_id(), operation, schema, ..self.clone() }))
    }
}

impl From<StepNode> for LogicalPlan {
    fn from(step: StepNode) -> Self {
        Self::Extension(Extension { node: Arc::new(step) })
    }
}

impl UserDefinedLogicalNodeCore for StepNode {
    fn name(&self) -> &str {
        "PartitionStep"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PartitionStep: {}", self.operation.title())
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        if self.operation.reads_all_columns() {
            return None;
        }
        let (mut operation, in_input) = (self.operation.clone(), self.input_columns().ok()?);
        let needed = operation.columns().into_iter().map(|column| *column).chain(wanted.iter().copied());
        let mut needed: Vec<_> = needed.filter_map(|column| in_input.get(column).copied()).collect();
        needed.sort_unstable();
        needed.dedup();
        Some(vec![needed])
    }

    /// A column that the optimiser has dropped from the input leaves the result too.
    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let (input, width) = (inputs.swap_remove(0), self.reads.fields().len());
        let found = positions(&self.reads, input.schema());
        let kept: Vec<_> = (0..width).filter(|column| found[*column].is_some()).collect();
        let mut step = Self { input, ..self.clone() };
        if kept.len() == width {
            return Ok(step);
        }
        let lost = || internal_datafusion_err!("a partition step has lost a column");
        if self.operation.reads_all_columns() {
            return Err(lost());
        }
        for column in step.operation.columns() {
            *column = kept.binary_search(column).map_err(|_| lost())?;
        }
        step.reads = pick(&self.reads, kept.iter().copied())?;
        step.schema = pick(&self.schema, kept.into_iter().chain(width..self.schema.fields().len()))?;
        Ok(step)
    }
}

impl PartialEq for StepNode {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.input == other.input
    }
}

impl Eq for StepNode {}

impl PartialOrd for StepNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self.id, &self.input).partial_cmp(&(other.id, &other.input))
    }
}

impl Hash for StepNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.id, &self.input).hash(state);
    }
}

/// `plan` with its types coerced, which a step needs to know its columns. What lies below earlier steps has been
/// coerced already and is skipped, so that a long chain of steps is built in linear time.
pub fn coerced(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    let hide = |node: LogicalPlan| {
        Ok(match StepNode::of(&node).map(|step| Arc::clone(&step.schema)) {
            Some(schema) => Transformed::yes(Opaque::leaf(&schema, Arc::new(node))),
            None => Transformed::no(node),
        })
    };
    let restore = |node: LogicalPlan| {
        Ok(match Opaque::<LogicalPlan>::content_of(&node) {
            Some(step) => Transformed::new(step.clone(), true, TreeNodeRecursion::Jump),
            None => Transformed::no(node),
        })
    };
    let plan = plan.transform_down_with_subqueries(hide).data()?;
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    plan.transform_down_with_subqueries(restore).data()
}
