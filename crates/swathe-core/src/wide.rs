//! Makes logical nodes in time that is proportional to their columns. DataFusion finds each column by a search of the
//! whole schema, so its own constructors take quadratic time.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{Column, DFSchema, ExprSchema};
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Projection};

/// With more columns than this, the searches start to show.
pub const WIDE_COLUMNS: usize = 256;

/// Whether `node` gives or reads many columns.
pub fn is_wide(node: &LogicalPlan) -> bool {
    node.inputs().into_iter().chain([node]).any(|node| node.schema().fields().len() > WIDE_COLUMNS)
}

/// A schema, with an index on its names.
#[derive(Debug)]
pub struct IndexedSchema<'a> {
    schema: &'a DFSchema,
    by_name: HashMap<&'a str, Vec<usize>>,
}

impl<'a> IndexedSchema<'a> {
    /// Indexes `schema`.
    pub fn new(schema: &'a DFSchema) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (position, field) in schema.fields().iter().enumerate() {
            by_name.entry(field.name().as_str()).or_default().push(position);
        }
        Self { schema, by_name }
    }

    /// Where `column` is, if it is there.
    pub fn position(&self, column: &Column) -> Option<usize> {
        let named = self.by_name.get(column.name.as_str())?;
        let table = |position: usize| self.schema.qualified_field(position).0;
        match &column.relation {
            Some(wanted) => named.iter().find(|&&own| table(own).is_some_and(|own| wanted.resolved_eq(own))).copied(),
            None => named.iter().find(|&&own| table(own).is_none()).or(named.first()).copied(),
        }
    }

    /// A schema of just the columns that `value` reads.
    pub fn of(&self, value: &Expr) -> Result<DFSchema> {
        let mut positions: Vec<_> =
            value.column_refs().into_iter().filter_map(|column| self.position(column)).collect();
        positions.sort_unstable();
        positions.dedup();
        let fields = positions.into_iter().map(|position| self.schema.qualified_field(position));
        DFSchema::new_with_metadata(
            fields.map(|(table, field)| (table.cloned(), Arc::clone(field))).collect(),
            HashMap::new(),
        )
    }
}

impl ExprSchema for IndexedSchema<'_> {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        match self.position(column) {
            Some(position) => Ok(&self.schema.fields()[position]),
            None => self.schema.field_from_column(column),
        }
    }
}

/// As `Projection::try_new`.
pub fn projection(values: Vec<Expr>, input: Arc<LogicalPlan>) -> Result<LogicalPlan> {
    if input.schema().fields().len() <= WIDE_COLUMNS {
        return Projection::try_new(values, input).map(LogicalPlan::Projection);
    }
    let columns = IndexedSchema::new(input.schema());
    let fields = values.iter().map(|value| value.to_field(&columns)).collect::<Result<_>>()?;
    let schema = DFSchema::new_with_metadata(fields, input.schema().as_arrow().metadata.clone())?;
    Projection::try_new_with_schema(values, input, Arc::new(schema)).map(LogicalPlan::Projection)
}

/// As `Aggregate::try_new`.
pub fn aggregate(input: Arc<LogicalPlan>, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    if calls.len() <= WIDE_COLUMNS {
        return Aggregate::try_new(input, keys, calls).map(LogicalPlan::Aggregate);
    }
    let (first, columns) =
        (Aggregate::try_new(Arc::clone(&input), keys, calls[..1].to_vec())?, IndexedSchema::new(input.schema()));
    let known = first.schema.iter().map(|(table, field)| Ok((table.cloned(), Arc::clone(field))));
    let fields = known.chain(calls[1..].iter().map(|call| call.to_field(&columns))).collect::<Result<_>>()?;
    let schema = DFSchema::new_with_metadata(fields, input.schema().as_arrow().metadata.clone())?;
    Aggregate::try_new_with_schema(first.input, first.group_expr, calls, Arc::new(schema)).map(LogicalPlan::Aggregate)
}

/// As `LogicalPlan::recompute_schema`.
pub fn with_new_schema(node: LogicalPlan) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::Projection(Projection { expr, input, .. }) => projection(expr, input),
        LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) => {
            aggregate(input, group_expr, aggr_expr)
        }
        other => other.recompute_schema(),
    }
}
