//! Binding: from a syntax tree to a logical plan in which every column has a name of its own and no subquery is
//! correlated.
//!
//! ```text
//! query.rs       WITH, set operations (sets.rs), VALUES, pipes, and the users' names at the top
//!   select.rs    one SELECT, clause by clause: from.rs and joins.rs, items.rs, grouping.rs, order.rs
//!     expression.rs   values: scope.rs finds columns; operators.rs, calls.rs, casts.rs and literals.rs do the rest
//!     macros.rs       functions that are defined in SQL; forms.rs and lambdas.rs have those that need the binder
//!     deferred.rs     subqueries, windows and `unnest`, which need nodes of their own
//! frames.rs      a dataframe's expressions; given.rs has those that a program has built
//! changes.rs     UPDATE and DELETE; insert.rs, merge.rs and alter.rs have the other statements that change a table
//! ```
//!
//! An aggregate, window or subquery is bound to a new column at once. The node that computes it is added later, below the
//! first node that reads the column.
//!
//! Nodes of the syntax tree are taken apart without `..`, and each field is honoured or [refused](refuse). So a field
//! that a new parser adds does not compile until someone has decided on it.

mod alter;
mod as_of;
mod calls;
mod casts;
mod changes;
mod deferred;
mod definitions;
mod exclusion;
mod expression;
mod forms;
mod frames;
mod from;
mod generators;
mod given;
mod grouping;
mod grouping_sets;
mod insert;
mod items;
mod joins;
mod lambdas;
mod literals;
mod macros;
mod merge;
mod narrowing;
mod operators;
mod order;
mod overview;
mod pipes;
mod query;
mod reshaping;
mod sampling;
mod scope;
mod select;
mod sets;
mod subqueries;
mod target;
mod time;
mod types;
mod windows;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Column, TableReference, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, Ident, Statement};
use swathe_core::failure;

use crate::columns::Columns;
use crate::text_causes;
use datafusion::arrow::array::RecordBatch;
use deferred::Deferred;
pub(crate) use definitions::prepare_external;
use query::{DerivedTable, NamedQuery};
use scope::{Block, Scope};

/// The tables that a statement names, or why one could not be opened. The name may turn out to be a WITH query's.
pub(crate) type Tables = HashMap<TableReference, Result<Arc<dyn TableProvider>, Arc<DataFusionError>>>;

/// A plan, and the names by which a query can read its columns.
#[derive(Clone)]
struct Relation {
    plan: LogicalPlan,
    scope: Scope,
}

/// Binds one statement.
pub(crate) struct Binder<'a> {
    state: &'a SessionState,
    tables: Tables,
    /// The values of `$1`, `$2` and so on, in a prepared statement that is being executed.
    parameters: Vec<Expr>,
    columns: Columns,
    /// The queries around the expression that is being bound, the innermost last.
    blocks: Vec<Block>,
    /// The common table expressions in scope, the innermost last.
    named_queries: Vec<NamedQuery>,
    derived_tables: Vec<DerivedTable>,
    deferred: HashMap<Column, Deferred>,
    /// The value of each subquery that has been joined in. It serves for as long as the plan has its columns.
    joined: HashMap<Column, Expr>,
    /// How many calls of functions such as `random` have been bound.
    volatile_calls: usize,
    /// Each primary key, with the columns of its table.
    primary_keys: Vec<(Vec<Column>, Vec<Column>)>,
    macros: macros::Expansions,
    /// The parameters of the lambdas around the expression that is being bound, the innermost last.
    lambda_variables: Vec<(String, Expr)>,
    /// The rows of the queries that an earlier binding of the statement has asked for, in order.
    previews: VecDeque<RecordBatch>,
    /// The next such query. It is set along with an error.
    pub wanted_preview: Option<LogicalPlan>,
    /// Whether a table's types come only from the files that a WHERE leaves, and whether that could change anything.
    narrows: bool,
    pub may_narrow: bool,
    /// Whether it binds a dataframe's expression, into which all that is deferred is written back.
    is_for_frame: bool,
}

impl<'a> Binder<'a> {
    pub fn new(state: &'a SessionState, tables: Tables, parameters: Vec<Expr>) -> Self {
        Self {
            state,
            tables,
            parameters,
            columns: Columns::new(),
            blocks: Vec::new(),
            named_queries: Vec::new(),
            derived_tables: Vec::new(),
            deferred: HashMap::new(),
            joined: HashMap::new(),
            volatile_calls: 0,
            primary_keys: Vec::new(),
            macros: macros::Expansions::default(),
            lambda_variables: Vec::new(),
            previews: VecDeque::new(),
            wanted_preview: None,
            narrows: false,
            may_narrow: false,
            is_for_frame: false,
        }
    }

    pub fn with_previews(self, previews: &[RecordBatch]) -> Self {
        Self { previews: previews.iter().cloned().collect(), ..self }
    }

    pub fn narrowing(self) -> Self {
        Self { narrows: true, ..self }
    }

    /// `error`, which binding `statement` has met, with what its tables know of the cause.
    pub fn explained(&self, error: DataFusionError, statement: &Statement) -> DataFusionError {
        text_causes::in_statement(error, statement, self.tables.values().flatten())
    }
}

/// The error for a table that does not exist.
pub fn unknown_table(name: &str) -> DataFusionError {
    failure!(NotFound, "there is no table {name}; name its folder with --data, or give a path in single quotes")
}

/// Fails with the name of the first clause that is present.
pub(crate) fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    clauses.into_iter().find(|(is_present, _)| *is_present).map_or(Ok(()), |(_, name)| not_impl_err!("{name}"))
}

/// The name that `ident` gives to something new: in lower case, unless it is quoted.
pub(crate) fn normalised(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

/// Takes the place of an operand that is bound already, in syntax that DataFusion is to plan.
fn stand_in(position: usize) -> ast::Expr {
    ast::Expr::Identifier(Ident::with_quote('"', position.to_string()))
}
