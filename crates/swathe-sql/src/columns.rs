//! The columns of one statement. Each has a name that no other has, so no rule can take one for another.
//!
//! A column keeps the user's name if it is the first to want it, and later ones get `#2`, `#3` and so on. That keeps
//! EXPLAIN readable.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};

/// The name that DataFusion gives the extra column of a mark join.
const MARK: &str = "mark";

#[derive(Debug)]
struct Known {
    /// Always nullable, since a column keeps its name above an outer join.
    field: FieldRef,
    /// What the user would call it.
    label: Column,
}

#[derive(Debug)]
pub(crate) struct Columns {
    known: HashMap<String, Known>,
    /// `table.column` for each qualified column. DataFusion cannot tell that from a name with a dot in it.
    qualified: HashSet<String>,
    repeats: HashMap<String, usize>,
    /// The names of the columns of text that is known to be JSON.
    json: HashSet<String>,
}

impl Columns {
    pub fn new() -> Self {
        let mut columns =
            Self { known: HashMap::new(), qualified: HashSet::new(), repeats: HashMap::new(), json: HashSet::new() };
        columns.add_typed(MARK, DataType::Boolean);
        columns
    }

    pub fn is_taken(&self, name: &str) -> bool {
        self.known.contains_key(name) || self.qualified.contains(name)
    }

    fn record(&mut self, name: &str, field: &Field, label: Column) {
        let field = Arc::new(field.clone().with_name(name).with_nullable(true));
        self.known.insert(name.into(), Known { field, label });
    }

    /// A new column with the type of `field`, named after `wanted`.
    pub fn add(&mut self, wanted: &str, field: &Field) -> Column {
        let mut name = wanted.to_string();
        while self.is_taken(&name) {
            let repeats = self.repeats.entry(wanted.into()).or_insert(1);
            *repeats += 1;
            name = format!("{wanted}#{repeats}");
        }
        self.record(&name, field, Column::new_unqualified(wanted));
        Column::new_unqualified(name)
    }

    pub fn add_typed(&mut self, wanted: &str, kind: DataType) -> Column {
        self.add(wanted, &Field::new(wanted, kind, true))
    }

    /// A new column for the values of `value`.
    pub fn add_for(&mut self, wanted: &str, value: &Expr) -> Result<Column> {
        let column = self.add(wanted, &value.to_field(self)?.1);
        self.json.extend(self.is_json(value).then(|| column.name.clone()));
        Ok(column)
    }

    pub fn is_json(&self, value: &Expr) -> bool {
        match value {
            Expr::Column(column) => self.json.contains(&column.name),
            Expr::ScalarFunction(call) => crate::functions::json::GIVE_JSON.contains(&call.name()),
            _ => false,
        }
    }

    /// A new column like `column`.
    pub fn copy(&mut self, column: &Column) -> Result<Column> {
        self.add_for(&self.label(column).name, &column.clone().into())
    }

    /// A column of a table or view: `column` itself if its name is free, and else a new one.
    pub fn adopt(&mut self, column: Column, field: &Field) -> Column {
        if self.is_taken(&column.name) || self.is_taken(&column.flat_name()) {
            return self.add(&column.name, field);
        }
        self.record(&column.name, field, column.clone());
        self.qualified.insert(column.flat_name());
        column
    }

    pub fn label(&self, column: &Column) -> Column {
        self.known.get(&column.name).map_or(column, |known| &known.label).clone()
    }

    pub fn relabel(&mut self, column: &Column, label: Column) {
        if let Some(known) = self.known.get_mut(&column.name) {
            known.label = label;
        }
    }

    /// The name of a result column that is given none.
    pub fn default_name(&self, value: &Expr) -> Result<String> {
        let labelled = replace_columns(value.clone(), |column| Some(self.label(column).into()))?;
        Ok(labelled.schema_name().to_string())
    }

    pub fn type_of(&self, value: &Expr) -> Result<DataType> {
        value.get_type(self)
    }

    /// A schema of just the columns that `value` reads, for the parts of DataFusion that need a real one.
    pub fn schema_for(&self, value: &Expr) -> Result<DFSchema> {
        let field = |column: &Column| Ok((column.relation.clone(), Arc::clone(self.field_from_column(column)?)));
        DFSchema::new_with_metadata(value.column_refs().into_iter().map(field).collect::<Result<_>>()?, HashMap::new())
    }
}

impl ExprSchema for Columns {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        let known = self.known.get(&column.name).map(|known| &known.field);
        known.ok_or_else(|| internal_datafusion_err!("the column {column} was never bound"))
    }
}

/// `value`, with each column replaced by what `replacement` gives for it, if anything.
pub(crate) fn replace_columns(value: Expr, mut replacement: impl FnMut(&Column) -> Option<Expr>) -> Result<Expr> {
    let replace = |part: Expr| {
        Ok(match part.try_as_col().and_then(&mut replacement) {
            Some(other) => Transformed::yes(other),
            None => Transformed::no(part),
        })
    };
    value.transform_up(replace).data()
}

/// The columns that `values` read, once each, in the order in which they first do.
pub(crate) fn columns_in<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Vec<Column> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for value in values {
        let _ = value.exists(|part| {
            found.extend(part.try_as_col().filter(|column| seen.insert(column.name.clone())).cloned());
            Ok(false)
        });
    }
    found
}
