//! The tables of FROM.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::{Column, TableReference, not_impl_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{JoinType, LogicalPlanBuilder, lit};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, JoinConstraint, ObjectName, TableAlias, TableAliasColumnDef, TableFactor, TableSampleKind,
    TableWithJoins,
};
use swathe_core::fail;
use swathe_table::MemoryTable;

use super::generators::{is_generator, plain_arguments};
use super::scope::{Block, Clause, NamedColumn, Scope, idents};
use super::{Binder, Relation, normalised, refuse, unknown_table};
use crate::nodes::one_row;

/// Kinds of join that the parser does not know, and so takes for the alias of the table before them.
const UNKNOWN_JOINS: [&str; 2] = ["positional", "paste"];

impl Binder<'_> {
    pub(super) fn from(&mut self, tables: &[TableWithJoins]) -> Result<Relation> {
        let Some((first, others)) = tables.split_first() else {
            return Ok(Relation { plan: one_row(), scope: Scope::default() });
        };
        let mut left = self.joined_tables(first)?;
        for other in others {
            if other.joins.is_empty() {
                left = self.join_table(left, &other.relation, JoinType::Inner, &JoinConstraint::None, false)?;
            } else {
                let is_lateral = other.joins.iter().map(|join| &join.relation).chain([&other.relation]).any(is_lateral);
                let right = self.beside(&left, is_lateral, |binder| binder.joined_tables(other))?;
                left = self.join_relations(left, right, JoinType::Inner, &JoinConstraint::None)?;
            }
        }
        Ok(left)
    }

    fn joined_tables(&mut self, TableWithJoins { relation, joins }: &TableWithJoins) -> Result<Relation> {
        let first = self.table(relation)?;
        joins.iter().try_fold(first, |left, join| self.join(left, join))
    }

    /// Runs `bind`, which can read the columns of `left` if it `is_lateral`.
    pub(super) fn beside<T>(
        &mut self,
        left: &Relation,
        is_lateral: bool,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if is_lateral { self.within(Block::new(left.scope.clone(), Clause::Plain("FROM")), bind) } else { bind(self) }
    }

    pub(super) fn table(&mut self, table: &TableFactor) -> Result<Relation> {
        if is_generator(table) {
            return self.with_generated(Relation { plan: one_row(), scope: Scope::default() }, table);
        }
        let (relation, alias, sample) = match table {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
            } => {
                refuse([
                    (!with_hints.is_empty() || !index_hints.is_empty(), "hints on a table"),
                    (version.is_some(), "reading a table AS OF a version; use read_delta"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty(), "PARTITION after a table; filter its partition columns"),
                    (json_path.is_some(), "a path after a table"),
                ])?;
                let relation = match args {
                    Some(ast::TableFunctionArgs { args, settings }) => {
                        refuse([(settings.is_some(), "SETTINGS")])?;
                        self.table_function(name, args)?
                    }
                    None => self.named_table(name)?,
                };
                (relation, alias, sample)
            }
            TableFactor::Derived { lateral: _, subquery, alias, sample } => {
                (self.derived_table(subquery)?, alias, sample)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.joined_tables(table_with_joins)?, alias, &None)
            }
            TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => {
                refuse([(*with_ordinality, "WITH ORDINALITY")])?;
                (self.table_function(name, args)?, alias, &None)
            }
            TableFactor::UNNEST { .. } => return not_impl_err!("WITH OFFSET; write WITH ORDINALITY"),
            TableFactor::Pivot { table, aggregate_functions, value_column, value_source, default_on_null, alias } => {
                refuse([(default_on_null.is_some(), "DEFAULT ON NULL; put coalesce around the aggregate")])?;
                let input = self.table(table)?;
                (self.pivot_table(input, aggregate_functions, value_column, value_source)?, alias, &None)
            }
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                let (input, keeps_nulls) =
                    (self.table(table)?, *null_inclusion == Some(ast::NullInclusion::IncludeNulls));
                let folded: Vec<_> = columns.iter().map(|column| (&column.expr, column.alias.as_ref())).collect();
                (
                    self.unpivot(input, &folded, (&ast::Expr::Identifier(name.clone()), value), keeps_nulls)?,
                    alias,
                    &None,
                )
            }
            TableFactor::MatchRecognize { .. } => return not_impl_err!("MATCH_RECOGNIZE"),
            TableFactor::TableFunction { .. } => return not_impl_err!("TABLE(...); call the function without it"),
            TableFactor::JsonTable { .. } | TableFactor::OpenJsonTable { .. } => {
                return not_impl_err!("JSON_TABLE and OPENJSON");
            }
            TableFactor::XmlTable { .. } => return not_impl_err!("XMLTABLE"),
            TableFactor::SemanticView { .. } => return not_impl_err!("SEMANTIC_VIEW"),
        };
        let Relation { plan, scope } = self.aliased(relation, alias.as_ref())?;
        match sample {
            Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) => {
                Ok(Relation { plan: self.table_sample(plan, sample)?, scope })
            }
            None => Ok(Relation { plan, scope }),
        }
    }

    pub(super) fn aliased(&mut self, mut relation: Relation, alias: Option<&TableAlias>) -> Result<Relation> {
        if let Some(TableAlias { explicit, name, columns, at }) = alias {
            refuse([(at.is_some(), "AT after an alias")])?;
            if !explicit && name.quote_style.is_none() && UNKNOWN_JOINS.contains(&normalised(name).as_str()) {
                return not_impl_err!("{} JOIN", name.value.to_uppercase());
            }
            let all = &mut relation.scope.0;
            all.retain(|named| !named.is_hidden);
            if columns.len() > all.len() {
                return plan_err!("{name} has {} columns, and is given {} names for them", all.len(), columns.len());
            }
            for (named, TableAliasColumnDef { name, data_type }) in all.iter_mut().zip(columns) {
                refuse([(data_type.is_some(), "a type in an alias; use CAST")])?;
                named.name = normalised(name);
            }
            for named in all {
                (named.table, named.is_padded) = (Some(TableReference::bare(normalised(name))), false);
            }
        }
        for named in &relation.scope.0 {
            self.columns.relabel(&named.column, Column::new(named.table.clone(), &named.name));
        }
        Ok(relation)
    }

    pub(super) fn provider(&self, name: &ObjectName) -> Result<(TableReference, Arc<dyn TableProvider>)> {
        let table = object_name_to_table_reference(name.clone(), true)?;
        match self.tables.get(&table) {
            Some(Ok(provider)) => Ok((table, Arc::clone(provider))),
            Some(Err(error)) => Err(DataFusionError::Shared(Arc::clone(error))),
            None => Err(unknown_table(&table.to_string())),
        }
    }

    fn named_table(&mut self, name: &ObjectName) -> Result<Relation> {
        if let [only] = &idents(name)?[..]
            && let Some(relation) = self.named_query(only)?
        {
            return Ok(relation);
        }
        let (name, provider) = self.provider(name)?;
        self.scan(name, provider)
    }

    pub(super) fn scan(&mut self, name: TableReference, provider: Arc<dyn TableProvider>) -> Result<Relation> {
        let primary_key = provider.downcast_ref::<MemoryTable>().and_then(MemoryTable::primary_key);
        let scan = LogicalPlanBuilder::scan(name.clone(), provider_as_source(provider), None)?.build()?;
        let (mut outputs, mut scope) = (Vec::new(), Scope::default());
        for (own, field) in scan.schema().columns().into_iter().zip(scan.schema().fields()) {
            let column = self.columns.adopt(own.clone(), field);
            scope.0.push(NamedColumn::new(Some(name.clone()), field.name(), column.clone()));
            outputs.push((column, own.into()));
        }
        if let Some(key) = primary_key {
            self.primary_keys.push((key.into_iter().map(|at| scope.0[at].column.clone()).collect(), scope.columns()));
        }
        Ok(Relation { plan: self.columns.project(scan, outputs)?, scope })
    }

    fn table_function(&mut self, name: &ObjectName, arguments: &[FunctionArg]) -> Result<Relation> {
        let name = name.to_string().to_ascii_lowercase();
        let Some(function) = self.state.table_functions().get(&name) else {
            return fail!(NotFound, "there is no table function {name}");
        };
        let mut values = Vec::new();
        for argument in plain_arguments(arguments, &name)? {
            let value = self.constant(argument, &format!("an argument of {name}"))?;
            let mut value = self.evaluate(value)?;
            // These are the types that DataFusion's series take.
            match value.data_type() {
                DataType::Timestamp(_, zone) => {
                    value =
                        value.cast_to(&DataType::Timestamp(datafusion::arrow::datatypes::TimeUnit::Nanosecond, zone))?
                }
                integer if integer.is_integer() => value = value.cast_to(&DataType::Int64)?,
                _ => {}
            }
            values.push(lit(value));
        }
        let provider = function.create_table_provider_with_args(TableFunctionArgs::new(&values, self.state))?;
        self.scan(TableReference::bare(format!("{name}()")), provider)
    }
}

/// Whether `table` can read the tables before it.
pub(super) fn is_lateral(table: &TableFactor) -> bool {
    match table {
        TableFactor::NestedJoin { table_with_joins: tables, .. } => {
            tables.joins.iter().map(|join| &join.relation).chain([&tables.relation]).any(is_lateral)
        }
        _ => {
            is_generator(table)
                || matches!(table, TableFactor::Derived { lateral: true, .. } | TableFactor::Function { .. })
        }
    }
}
