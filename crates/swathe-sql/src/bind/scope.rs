//! Which column a name means.

use std::collections::HashMap;

use datafusion::common::{Column, TableReference, internal_datafusion_err, not_impl_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName};
use swathe_core::{fail, failure};

use super::{Binder, normalised};
use crate::{CATALOG, SCHEMA};

/// How many columns the error for an unknown one lists.
const LISTED_COLUMNS: usize = 30;

#[derive(Clone)]
pub(super) struct NamedColumn {
    pub table: Option<TableReference>,
    pub name: String,
    pub column: Column,
    /// Set for the keys that USING has merged, which only their tables' names still reach.
    pub is_hidden: bool,
    /// Set if an outer join fills it with NULL for rows that have no match.
    pub is_padded: bool,
}

impl NamedColumn {
    pub fn new(table: Option<TableReference>, name: impl Into<String>, column: Column) -> Self {
        Self { table, name: name.into(), column, is_hidden: false, is_padded: false }
    }

    /// Whether `table`, which may have a schema and a catalog before it, names its table. No name at all does too.
    pub fn is_of(&self, table: &[Ident]) -> bool {
        let (Some(own), 1..=3) = (&self.table, table.len()) else { return table.is_empty() && !self.is_hidden };
        let own = [own.table(), own.schema().unwrap_or(SCHEMA), own.catalog().unwrap_or(CATALOG)];
        table.iter().rev().zip(own).all(|(ident, name)| may_mean(ident, name))
    }
}

#[derive(Clone, Default)]
pub(super) struct Scope(pub Vec<NamedColumn>);

pub(super) fn may_mean(ident: &Ident, name: &str) -> bool {
    match ident.quote_style {
        Some(_) => ident.value == name,
        None if name.is_ascii() => ident.value.eq_ignore_ascii_case(name),
        None => ident.value.to_lowercase() == name.to_lowercase(),
    }
}

/// Those of `candidates` that `ident` names. Unquoted, it names any letter case, unless there is one in lower case.
pub(super) fn named<T>(ident: &Ident, candidates: impl IntoIterator<Item = T>, name: impl Fn(&T) -> &str) -> Vec<T> {
    let mut found: Vec<_> = candidates.into_iter().filter(|candidate| may_mean(ident, name(candidate))).collect();
    let exact = normalised(ident);
    if found.iter().any(|candidate| name(candidate) == exact) {
        found.retain(|candidate| name(candidate) == exact);
    }
    found
}

pub(super) fn idents(name: &ObjectName) -> Result<Vec<Ident>> {
    let ident =
        |part: &ast::ObjectNamePart| part.as_ident().cloned().ok_or_else(|| failure!(Syntax, "{name} is not a name"));
    name.0.iter().map(ident).collect()
}

impl Scope {
    pub fn columns(&self) -> Vec<Column> {
        self.0.iter().map(|named| named.column.clone()).collect()
    }

    /// The position of the column `table.name`.
    pub fn find(&self, table: &[Ident], name: &Ident) -> Result<Option<usize>> {
        self.find_among(0..self.0.len(), table, name)
    }

    fn find_among(
        &self,
        positions: impl Iterator<Item = usize>,
        table: &[Ident],
        name: &Ident,
    ) -> Result<Option<usize>> {
        let candidates =
            positions.map(|position| (position, &self.0[position])).filter(|(_, named)| named.is_of(table));
        match &named(name, candidates, |(_, named)| &named.name)[..] {
            [] => Ok(None),
            [(position, _)] => Ok(Some(*position)),
            several => {
                let all: Vec<_> =
                    several.iter().map(|(_, one)| Column::new(one.table.clone(), &one.name).flat_name()).collect();
                plan_err!("the column name {name} is ambiguous: it could be {}", all.join(" or "))
            }
        }
    }

    /// The same, for a column that has to be there.
    pub fn require(&self, path: &[Ident]) -> Result<usize> {
        let found = path.split_last().map(|(name, table)| self.find(table, name)).transpose()?.flatten();
        found.map_or_else(|| self.unknown(path), Ok)
    }

    fn unknown<T>(&self, path: &[Ident]) -> Result<T> {
        let mut known: Vec<_> = self
            .0
            .iter()
            .take(LISTED_COLUMNS)
            .map(|one| Column::new(one.table.clone(), &one.name).quoted_flat_name())
            .collect();
        if self.0.len() > LISTED_COLUMNS {
            known.push(format!("and {} more", self.0.len() - LISTED_COLUMNS));
        }
        let advice = if known.is_empty() { String::new() } else { format!("; the columns are {}", known.join(", ")) };
        fail!(NotFound, "there is no column {}{advice}", ObjectName::from(path.to_vec()))
    }
}

/// The clause that is being bound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clause {
    Select,
    GroupBy,
    Having,
    /// QUALIFY, DISTINCT ON or ORDER BY.
    AfterSelect,
    /// One that takes no aggregate or window, with its name.
    Plain(&'static str),
}

/// One query, while its expressions are bound.
pub(super) struct Block {
    pub scope: Scope,
    /// The positions in `scope` of each name, in lower case.
    by_name: HashMap<String, Vec<usize>>,
    pub clause: Clause,
    /// The items of the SELECT list so far that have an alias.
    pub aliases: Vec<(String, Expr)>,
    pub group_keys: Vec<Expr>,
    pub aggregates: Vec<(Column, Expr)>,
    /// Each call of `grouping`, with its arguments.
    pub groupings: Vec<(Column, Vec<Expr>)>,
    pub is_in_aggregate: bool,
    pub named_windows: HashMap<String, ast::WindowSpec>,
    /// Subqueries and windows that are written twice are bound once, so that GROUP BY and DISTINCT see them as equal.
    pub bound: Vec<(ast::Expr, Expr)>,
}

impl Block {
    pub fn new(scope: Scope, clause: Clause) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (position, named) in scope.0.iter().enumerate() {
            by_name.entry(named.name.to_lowercase()).or_default().push(position);
        }
        Self {
            scope,
            by_name,
            clause,
            aliases: Vec::new(),
            group_keys: Vec::new(),
            aggregates: Vec::new(),
            groupings: Vec::new(),
            is_in_aggregate: false,
            named_windows: HashMap::new(),
            bound: Vec::new(),
        }
    }

    /// The column at the start of `path`, and the names of the fields after it.
    fn lookup<'p>(&self, path: &'p [Ident]) -> Result<Option<(Column, &'p [Ident])>> {
        for at in (0..path.len().min(4)).rev() {
            let positions = self.by_name.get(&path[at].value.to_lowercase()).into_iter().flatten().copied();
            if let Some(position) = self.scope.find_among(positions, &path[..at], &path[at])? {
                return Ok(Some((self.scope.0[position].column.clone(), &path[at + 1..])));
            }
        }
        Ok(None)
    }

    fn alias(&self, path: &[Ident]) -> Option<Expr> {
        named(&path[0], &self.aliases, |(name, _)| name).last().map(|(_, value)| value.clone())
    }

    /// Whether `column` is gone by the time that the current clause is computed.
    fn is_grouped_away(&self, column: &Column) -> bool {
        let is_grouped = self.clause == Clause::Having || !(self.aggregates.is_empty() && self.group_keys.is_empty());
        matches!(self.clause, Clause::Having | Clause::AfterSelect)
            && is_grouped
            && !self.is_in_aggregate
            && !self.group_keys.iter().any(|key| key.column_refs().contains(column))
    }
}

impl Binder<'_> {
    pub(super) fn block(&mut self) -> Result<&mut Block> {
        self.blocks.last_mut().ok_or_else(|| internal_datafusion_err!("an expression is outside any query"))
    }

    /// Runs `bind` with `block` as the innermost one.
    pub(super) fn within<T>(&mut self, block: Block, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.blocks.push(block);
        let bound = bind(self);
        self.blocks.pop();
        bound
    }

    /// The value that `path` names: a column of this query or of one around it, or else an alias in this SELECT list.
    /// Any names after it are fields of a struct.
    pub(super) fn column(&mut self, path: &[Ident]) -> Result<Expr> {
        if let Some((_, variable)) = self.lambda_variables.iter().rfind(|(name, _)| may_mean(&path[0], name)) {
            return path[1..].iter().try_fold(variable.clone(), |value, field| self.field(value, field));
        }
        let block = self.block()?;
        let alias = block.alias(path).map(|value| (value, &path[1..]));
        let mut found = match block.lookup(path) {
            Ok(Some((column, _))) if alias.is_some() && path.len() == 1 && block.is_grouped_away(&column) => {
                alias.clone()
            }
            Ok(Some((column, fields))) => Some((column.into(), fields)),
            Err(_) if alias.is_some() && !matches!(block.clause, Clause::Select | Clause::Plain(_)) => alias.clone(),
            Err(error) => return Err(error),
            Ok(None) if matches!(block.clause, Clause::Select | Clause::Plain(_)) => None,
            Ok(None) => alias.clone().filter(|_| path.len() == 1),
        };
        for outer in self.blocks.iter().rev().skip(1) {
            if found.is_none() {
                found = outer.lookup(path)?.map(|(column, fields)| (column.into(), fields));
            }
        }
        let Some((value, fields)) = found.or(alias) else { return self.block()?.scope.unknown(path) };
        fields.iter().try_fold(value, |value, field| self.field(value, field))
    }

    /// The row of the table `name`, as a struct. If there is no such table either, the error is `no_column`.
    pub(super) fn whole_row(&mut self, name: &Ident, no_column: DataFusionError) -> Result<Expr> {
        let (table, block) = (std::slice::from_ref(name), self.block()?);
        let own = Vec::from_iter(block.scope.0.iter().filter(|named| named.is_of(table)));
        if own.is_empty() || block.lookup(table).is_err() {
            return Err(no_column);
        }
        // A row with no match is NULL in PostgreSQL, and a struct of NULLs in DuckDB.
        if own.iter().any(|named| named.is_padded) {
            return not_impl_err!("the whole row of {name}, which an outer join may leave unmatched; name its columns");
        }
        let fields = own.iter().flat_map(|named| [lit(&named.name), named.column.clone().into()]).collect();
        self.macros.count += 1;
        self.scalar_call("named_struct", fields)
    }

    pub(super) fn field(&self, value: Expr, field: &Ident) -> Result<Expr> {
        use datafusion::arrow::datatypes::DataType;
        match self.columns.type_of(&value)? {
            DataType::Struct(fields) => match named(field, fields.iter(), |field| field.name()).first() {
                Some(found) => Ok(value.field(found.name().as_str())),
                None => fail!(NotFound, "{} has no field {field}", self.columns.default_name(&value)?),
            },
            DataType::Map(..) => Ok(value.field(normalised(field))),
            _ => fail!(NotFound, "there is no column or field {}.{field}", self.columns.default_name(&value)?),
        }
    }
}
