//! Partition-level steps of a logical plan.
//!
//! Each is the scan of a table that hides its input. So the optimiser tells it which columns and rows are wanted, and
//! can neither drop a sort below it nor move a filter there, where that would change which row follows which.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytesize::ByteSize;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, not_impl_err, plan_err};
use datafusion::datasource::{DefaultTableSource, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, TableProviderFilterPushDown, TableType,
};
use swathe_plan::Plan;
use swathe_plan::floats::comparable;

use crate::divisions::Divisions;
use crate::functions::Kind;
use crate::keys::Key;
use crate::layout::{Around, Asked, check_count};
use crate::ordered::{tick_of, whole_ticks};
use crate::run::chunks::Reach;
use crate::{Function, Layout, Map, Ordered, Overlap, Persisted};

#[derive(Debug)]
pub(crate) struct Node {
    pub step: Step,
    /// No two of its names are the same.
    pub schema: SchemaRef,
    /// Of the plan that it hides.
    steps: usize,
}

#[derive(Debug)]
pub(crate) enum Step {
    Over(Box<LogicalPlan>, Operation),
    Persisted(Persisted),
}

/// Columns are the input's, by position.
#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Repartition(Target),
    /// Each adds a column.
    Ordered(Vec<(Ordered, Vec<usize>)>),
    Sample(f64, u64),
    /// Makes the partitions and order of its input the frame's own.
    AsTheyAre,
    Call(Function, Calling),
}

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Count(usize),
    Size(ByteSize),
    Hash(Vec<usize>, usize),
    Range(Vec<Key>, usize),
    Divided(Divisions),
    Map(Map),
}

#[derive(Clone, Debug)]
pub(crate) enum Calling {
    Partitions,
    Overlap(Reach),
    Groups(Vec<usize>),
    Reduce(Function),
    Ranks,
}

impl Node {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    pub fn input(&self) -> Option<&LogicalPlan> {
        if let Step::Over(input, _) = &self.step { Some(input) } else { None }
    }

    pub fn functions(&self) -> Vec<&Function> {
        match &self.step {
            Step::Over(_, Operation::Call(first, Calling::Reduce(second))) => vec![first, second],
            Step::Over(_, Operation::Call(function, _)) => vec![function],
            _ => Vec::new(),
        }
    }

    /// A plan with the columns of `schema`.
    pub fn plan(step: Step, schema: &DFSchema) -> Result<LogicalPlan> {
        let (mut names, mut fields) = (HashSet::new(), Vec::new());
        for field in schema.fields() {
            let mut name = field.name().clone();
            while !names.insert(name.clone()) {
                name += "'";
            }
            fields.push(field.as_ref().clone().with_name(name));
        }
        let mut steps = 0;
        if let Step::Over(input, _) = &step {
            input.apply_with_subqueries(|plan| {
                steps += 1 + hidden_steps(plan);
                if steps > u32::MAX as usize >> 12 {
                    Ok(TreeNodeRecursion::Stop)
                } else {
                    Ok(TreeNodeRecursion::Continue)
                }
            })?;
        }
        let own = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let scan = LogicalPlanBuilder::scan(
            table_name(),
            provider_as_source(Arc::new(Self { step, schema: own, steps })),
            None,
        )?;
        let restored = scan.schema().columns().into_iter().zip(schema.iter());
        let restored =
            restored.map(|(own, (table, field))| Expr::from(own).alias_qualified(table.cloned(), field.name()));
        scan.project(restored.collect::<Vec<_>>())?.build()
    }
}

/// DataFusion takes two scans of one name for the same.
pub(crate) fn table_name() -> String {
    format!("partitions_{:x}", crate::new_id())
}

/// The position of the column that `expr` is, if it is one.
pub(crate) fn column_of(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => column_of(&alias.expr, schema),
        Expr::Column(column) => schema.maybe_index_of_column(column),
        _ => None,
    }
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    use Expr::{Exists, InSubquery, OuterReferenceColumn, ScalarSubquery, SetComparison};
    let is_one = |expr: &Expr| {
        matches!(expr, Exists(_) | InSubquery(_) | OuterReferenceColumn(..) | ScalarSubquery(_) | SetComparison(_))
    };
    expr.exists(|part| Ok(is_one(part))).unwrap_or(true)
}

#[async_trait]
impl TableProvider for Node {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters.iter().map(|filter| if has_subquery(filter) { Unsupported } else { Inexact }).collect())
    }

    async fn scan(&self, _: &dyn Session, _: Option<&Vec<usize>>, _: &[Expr], _: Option<usize>) -> Result<Plan> {
        not_impl_err!("a partition-level step cannot be planned here")
    }
}

/// How many steps lie behind `plan`, if it is a node.
pub fn hidden_steps(plan: &LogicalPlan) -> usize {
    Node::of(plan).map_or(0, |node| node.steps)
}

/// Whether any step of `plan` is a node.
pub fn has_nodes(plan: &LogicalPlan) -> bool {
    any_node(plan, &|_| true)
}

pub(crate) fn any_node(plan: &LogicalPlan, test: &dyn Fn(&Node) -> bool) -> bool {
    let mut found = false;
    let _ = plan.apply_with_subqueries(|plan| {
        found =
            Node::of(plan).is_some_and(|node| test(node) || node.input().is_some_and(|input| any_node(input, test)));
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    found
}

/// Types are not settled until they have been coerced.
pub(crate) fn settled(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})
}

fn passing_on(input: LogicalPlan, operation: Operation) -> Result<LogicalPlan> {
    let schema = Arc::clone(input.schema());
    Node::plan(Step::Over(Box::new(input), operation), &schema)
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

fn keys(input: &LogicalPlan, keys: &[SortExpr]) -> Result<Vec<Key>> {
    let key = |key: &SortExpr| {
        let Expr::Column(column) = &key.expr else {
            return plan_err!("a range layout takes columns, and not {}; make a column of it first", key.expr);
        };
        let column = checked_key(input, input.schema().index_of_column(column)?)?;
        Ok(Key { column, descending: !key.asc, nulls_first: key.nulls_first })
    };
    if keys.is_empty() { plan_err!("a range layout needs a key") } else { keys.iter().map(key).collect() }
}

/// `spell` finds the columns that the keys of a range mean.
pub fn repartition(
    state: &SessionState,
    input: LogicalPlan,
    mut layout: Layout,
    spell: &dyn Fn(Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let input = settled(state, input)?;
    if let Asked::Range(keys, _) | Asked::Divided(keys, _) = &mut layout.0 {
        keys.iter_mut().try_for_each(|key| spell(key.expr.clone()).map(|spelt| key.expr = spelt))?;
    }
    let target = match layout.0 {
        Asked::Count(count) => check_count(count).map(|()| Target::Count(count))?,
        Asked::Size(ByteSize(0)) => return plan_err!("partitions of no bytes can hold no rows"),
        Asked::Size(bytes) => Target::Size(bytes),
        Asked::Hash(names, _) if names.is_empty() => return plan_err!("a hash layout needs a column"),
        Asked::Hash(names, count) => {
            let column =
                |name: &String| match position(&input, name).map(|at| (at, input.schema().field(at).data_type()))? {
                    (at, of) if swathe_table::can_hash(of) => Ok(at),
                    (_, of) => plan_err!("{name} is {of}, which has no hash"),
                };
            check_count(count)?;
            Target::Hash(names.iter().map(column).collect::<Result<_>>()?, count)
        }
        Asked::Range(by, count) => Target::Range(keys(&input, &by)?, check_count(count).map(|()| count)?),
        Asked::Divided(by, divisions) => {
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
            Target::Divided(Divisions::given(keys, values)?)
        }
        Asked::Map(map) => map.check().map(|()| Target::Map(map))?,
    };
    passing_on(input, Operation::Repartition(target))
}

/// With a last column of each row's position.
pub fn row_index(state: &SessionState, input: LogicalPlan, name: &str) -> Result<LogicalPlan> {
    if input.schema().has_column_with_unqualified_name(name) {
        return plan_err!("the row index cannot be called {name}, which is a column already");
    }
    crate::ordered::add_columns(state, input, vec![(Ordered::RowIndex, Vec::new(), name.to_string())])
}

/// The `count` partitions of a table in memory.
pub fn as_they_are(state: &SessionState, input: LogicalPlan, count: usize) -> Result<LogicalPlan> {
    check_count(count)?;
    passing_on(settled(state, input)?, Operation::AsTheyAre)
}

/// Each row is kept with the chance `fraction`.
pub fn sample(state: &SessionState, input: LogicalPlan, fraction: f64, seed: u64) -> Result<LogicalPlan> {
    if !(0.0..=1.0).contains(&fraction) {
        return plan_err!("a sample is a fraction from 0 to 1, and not {fraction}");
    }
    passing_on(settled(state, input)?, Operation::Sample(fraction, seed))
}

/// What a function is called on.
pub enum Each<'a> {
    /// Each partition.
    Partition,
    /// Each, with the rows around it.
    Overlapping(Overlap),
    /// Each group of the columns with these names.
    Group(Vec<String>),
    /// Each partition, and then this one on several results at a time.
    Reduced(&'a Function),
    /// Each rank.
    Rank,
}

/// The results of `function`.
pub fn call(state: &SessionState, input: LogicalPlan, function: &Function, each: Each) -> Result<LogicalPlan> {
    let input = settled(state, input)?;
    let (calling, method) = match each {
        Each::Partition => (Calling::Partitions, "map_partitions"),
        Each::Overlapping(Overlap(Around::Rows(before, after))) => {
            (Calling::Overlap(Reach::Rows(before, after)), "map_overlap")
        }
        Each::Overlapping(Overlap(Around::Time(name, before, after))) => {
            let column = position(&input, &name)?;
            let tick = tick_of(&name, input.schema().field(column).data_type())?;
            let [before, after] = [before, after].map(|span| whole_ticks(span.as_nanos() / tick));
            (Calling::Overlap(Reach::Span(column, before, after)), "map_overlap")
        }
        Each::Group(names) if names.is_empty() => return plan_err!("map_groups needs a column to group by"),
        Each::Group(names) => {
            let keys = names.iter().map(|name| checked_key(&input, position(&input, name)?));
            (Calling::Groups(keys.collect::<Result<_>>()?), "map_groups")
        }
        Each::Reduced(combine) => {
            combine.expect(Kind::Partitions, "reduce")?;
            if combine.declared.schema().fields() != function.declared.schema().fields() {
                let (first, second) = (function.name(), combine.name());
                return plan_err!(
                    "'{second}' is given the results of '{first}' and its own, so both must declare the same"
                );
            }
            (Calling::Reduce(combine.clone()), "reduce")
        }
        Each::Rank => (Calling::Ranks, "spmd"),
    };
    function.expect(if matches!(calling, Calling::Ranks) { Kind::Ranks } else { Kind::Partitions }, method)?;
    let schema = DFSchema::try_from(Arc::clone(function.declared.schema()))?;
    schema.check_names()?;
    Node::plan(Step::Over(Box::new(input), Operation::Call(function.clone(), calling)), &schema)
}
