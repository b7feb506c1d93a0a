//! The constructors of partition steps, which validate a dataframe method's arguments.

use std::any::Any;
use std::sync::Arc;

use bytesize::ByteSize;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Column, DFSchema, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use swathe_core::floats::comparable;
use swathe_table::FileTable;

use super::expressions::has_subquery;
use super::operation::{CallMode, Operation, RepartitionTarget};
use super::ordered::add_columns;
use super::step::{StepNode, coerced};
use crate::divisions::Divisions;
use crate::functions::FunctionKind;
use crate::keys::SortKey;
use crate::layout::{LayoutSpec, OverlapSpec};
use crate::partition_count::check_count;
use crate::reach::{Reach, tick_of, whole_ticks};
use crate::{Function, Layout, Ordered, Overlap};

fn with_input_schema(input: LogicalPlan, operation: Operation) -> Result<LogicalPlan> {
    let schema = Arc::clone(input.schema());
    StepNode::projected(input, operation, &schema)
}

fn position(input: &LogicalPlan, name: &str) -> Result<usize> {
    input.schema().index_of_column(&Column::from(input.schema().qualified_field_with_unqualified_name(name)?))
}

fn checked_key(input: &LogicalPlan, column: usize) -> Result<usize> {
    let field = input.schema().field(column);
    match RowConverter::supports_fields(&[SortField::new(field.data_type().clone())]) {
        true => Ok(column),
        false => plan_err!("{} is {}, which has no order", field.name(), field.data_type()),
    }
}

fn keys(input: &LogicalPlan, keys: &[SortExpr]) -> Result<Vec<SortKey>> {
    let key = |key: &SortExpr| {
        let Expr::Column(column) = &key.expr else {
            return plan_err!("a range layout takes columns, and not {}; make a column of it first", key.expr);
        };
        let column = checked_key(input, input.schema().index_of_column(column)?)?;
        Ok(SortKey { column, descending: !key.asc, nulls_first: key.nulls_first })
    };
    if keys.is_empty() { plan_err!("a range layout needs a key") } else { keys.iter().map(key).collect() }
}

/// Repartitions `input`. `resolve` resolves the column names in the keys of a range layout.
pub fn repartition(
    state: &SessionState,
    input: LogicalPlan,
    mut layout: Layout,
    resolve: &dyn Fn(Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let input = coerced(state, input)?;
    if let LayoutSpec::Range(keys, _) | LayoutSpec::Divided(keys, _) = &mut layout.0 {
        keys.iter_mut().try_for_each(|key| resolve(key.expr.clone()).map(|resolved| key.expr = resolved))?;
    }
    let target = match layout.0 {
        LayoutSpec::Count(count) => check_count(count).map(|()| RepartitionTarget::Count(count))?,
        LayoutSpec::Size(ByteSize(0)) => return plan_err!("partitions of no bytes can hold no rows"),
        LayoutSpec::Size(bytes) => RepartitionTarget::Size(bytes),
        LayoutSpec::Hash(names, _) if names.is_empty() => return plan_err!("a hash layout needs a column"),
        LayoutSpec::Hash(names, count) => {
            let column =
                |name: &String| match position(&input, name).map(|at| (at, input.schema().field(at).data_type()))? {
                    (at, of) if swathe_core::buckets::can_hash(of) => Ok(at),
                    (_, of) => plan_err!("{name} is {of}, which has no hash"),
                };
            check_count(count)?;
            RepartitionTarget::Hash(names.iter().map(column).collect::<Result<_>>()?, count)
        }
        LayoutSpec::Range(by, count) => {
            RepartitionTarget::Range(keys(&input, &by)?, check_count(count).map(|()| count)?)
        }
        LayoutSpec::Divided(by, divisions) => {
            let (keys, exact) = (keys(&input, &by)?, CastOptions { safe: false, ..CastOptions::default() });
            check_count(divisions.num_rows() + 1)?;
            if divisions.num_columns() != keys.len() {
                return plan_err!(
                    "there are {} keys, and divisions of {} columns",
                    keys.len(),
                    divisions.num_columns()
                );
            }
            let values = keys.iter().zip(divisions.columns()).map(|(key, values)| {
                Ok(comparable(&cast_with_options(values, input.schema().field(key.column).data_type(), &exact)?))
            });
            let values = values.collect::<Result<_>>()?;
            RepartitionTarget::Divided(Divisions::given(keys, values)?)
        }
        LayoutSpec::Map(map) => map.check().map(|()| RepartitionTarget::Map(map))?,
    };
    with_input_schema(input, Operation::Repartition(target))
}

/// Appends a column with each row's position.
pub fn row_index(state: &SessionState, input: LogicalPlan, name: &str) -> Result<LogicalPlan> {
    if input.schema().has_column_with_unqualified_name(name) {
        return plan_err!("the row index cannot be called {name}, which is a column already");
    }
    add_columns(state, input, vec![(Ordered::RowIndex, Vec::new(), name.to_string())])
}

/// Keeps the `count` partitions of an in-memory table as the frame's partitions.
pub fn keep_partitions(state: &SessionState, input: LogicalPlan, count: usize) -> Result<LogicalPlan> {
    check_count(count)?;
    with_input_schema(coerced(state, input)?, Operation::KeepPartitions)
}

/// The rows of `source`, which have `schema`.
pub(crate) fn source(source: Arc<dyn Any + Send + Sync>, schema: Schema) -> Result<LogicalPlan> {
    StepNode::plan(LogicalPlanBuilder::empty(true).build()?, Operation::Source(source), &schema.try_into()?)
}

/// Makes `plan` give its rows in the order of its files, if it only filters, projects and limits one table of files.
pub fn in_file_order(plan: LogicalPlan) -> LogicalPlan {
    let mut below = &plan;
    loop {
        below = match below {
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Limit(_)
                if !below.expressions().iter().any(has_subquery) =>
            {
                below.inputs()[0]
            }
            LogicalPlan::TableScan(scan)
                if source_as_provider(&scan.source).is_ok_and(|table| table.is::<FileTable>()) =>
            {
                return with_input_schema(plan.clone(), Operation::KeepPartitions).unwrap_or(plan);
            }
            _ => return plan,
        }
    }
}

/// Keeps each row with probability `fraction`.
pub fn sample(state: &SessionState, input: LogicalPlan, fraction: f64, seed: u64) -> Result<LogicalPlan> {
    if !(0.0..=1.0).contains(&fraction) {
        return plan_err!("a sample is a fraction from 0 to 1, and not {fraction}");
    }
    with_input_schema(coerced(state, input)?, Operation::Sample(fraction, seed))
}

/// What a function is called on.
pub enum CallOn<'a> {
    /// Each partition.
    Partition,
    /// Each partition, with its neighbouring rows.
    Overlapping(Overlap),
    /// Each group of the columns with these names.
    Group(Vec<String>),
    /// Each partition. This second function then combines the results, several at a time.
    Reduced(&'a Function),
    /// Each rank.
    Rank,
}

/// Calls `function` on the parts of `input` that `each` names.
pub fn call(state: &SessionState, input: LogicalPlan, function: &Function, each: CallOn) -> Result<LogicalPlan> {
    let input = coerced(state, input)?;
    let (mode, method) = match each {
        CallOn::Partition => (CallMode::Partitions, "map_partitions"),
        CallOn::Overlapping(Overlap(OverlapSpec::Rows(before, after))) => {
            (CallMode::Overlap(Reach::Rows(before, after)), "map_overlap")
        }
        CallOn::Overlapping(Overlap(OverlapSpec::Time(name, before, after))) => {
            let column = position(&input, &name)?;
            let tick = tick_of(&name, input.schema().field(column).data_type())?;
            let [before, after] = [before, after].map(|span| whole_ticks(span.as_nanos() / tick));
            (CallMode::Overlap(Reach::Span(column, before, after)), "map_overlap")
        }
        CallOn::Group(names) if names.is_empty() => return plan_err!("map_groups needs a column to group by"),
        CallOn::Group(names) => {
            let keys = names.iter().map(|name| checked_key(&input, position(&input, name)?));
            (CallMode::Groups(keys.collect::<Result<_>>()?), "map_groups")
        }
        CallOn::Reduced(combine) => {
            combine.expect(FunctionKind::Partitions, "reduce")?;
            if combine.declared.schema().fields() != function.declared.schema().fields() {
                let (first, second) = (function.name(), combine.name());
                return plan_err!(
                    "'{second}' is given the results of '{first}' and its own, so both must declare the same"
                );
            }
            (CallMode::Reduce(combine.clone()), "reduce")
        }
        CallOn::Rank => (CallMode::Ranks, "spmd"),
    };
    function
        .expect(if matches!(mode, CallMode::Ranks) { FunctionKind::Ranks } else { FunctionKind::Partitions }, method)?;
    let schema = DFSchema::try_from(Arc::clone(function.declared.schema()))?;
    schema.check_names()?;
    StepNode::plan(input, Operation::Call(function.clone(), mode), &schema)
}
