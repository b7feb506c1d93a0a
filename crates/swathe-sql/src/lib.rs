//! SQL, from its text to a bound logical plan. Nothing is run here.
//!
//! 1. [`script`] makes tokens, and [`parameters`] and [`positional`] put values in place of `$name` and `?`.
//! 2. `syntax` parses them, within the [`limits`].
//! 3. `dispatch` says which kind of statement that is. `copy` and `learning` handle those that are Swathe's own.
//! 4. `tables` opens what it reads: names, paths in quotes, and functions of tables such as `predict`.
//! 5. `bind` makes the logical plan. It gives each column a name of its own, and has `unnest` turn subqueries into joins.

mod bind;
mod calls;
mod columns;
mod copy;
mod dispatch;
mod functions;
mod learning;
pub mod limits;
mod nodes;
pub mod parameters;
mod paths;
pub mod positional;

mod repeatable;
mod rows;
pub mod script;
mod session;
mod statement;
mod syntax;
mod tables;
pub mod text_causes;

mod unbound;
mod unnest;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

pub use bind::unknown_table;
pub use calls::CALL_SCHEMA;
pub use functions::{aggregates, function_reference, functions, list_fold};
pub use learning::transform_list;
pub use paths::{PATH_SCHEMA, alias_for};
pub use session::{Prepared, PreparedStatements, SessionChange};
pub use statement::{BoundStatement, ChangedTable, Maintenance, NewTable, RowChange, TableChange};
pub use tables::{Given, Previews};
pub use unbound::Unbound;

use bind::Binder;
use parameters::{PROBE, Parameters};
use syntax::{parse_tokens, parser, prepare};

/// The catalog of a session's tables.
pub const CATALOG: &str = "swathe";
/// The schema of a session's tables, within [`CATALOG`].
pub const SCHEMA: &str = "public";

/// Plans the one statement in `sql`, and runs nothing.
pub async fn plan(state: &SessionState, sql: &str) -> Result<BoundStatement> {
    plan_named(state, script::tokenize(sql)?).await
}

/// Plans a statement that a program has made, with the tables and values that it is `given`.
pub async fn plan_with(state: &SessionState, sql: &str, given: Given) -> Result<BoundStatement> {
    dispatch::bind_given(state, parse_tokens(script::tokenize(sql)?)?, given).await
}

/// Plans the one statement in `tokens`, after putting in the values of `$name` parameters.
pub async fn plan_named(state: &SessionState, tokens: Vec<TokenWithSpan>) -> Result<BoundStatement> {
    let parameters = state.config().get_extension::<Parameters>().unwrap_or_default();
    let mut uses = parameters.find(tokens)?;
    for position in uses.ambiguous() {
        if plan_tokens(state, uses.bound(Some(position))).await.is_ok_and(|bound| probe_meets_text(&bound)) {
            uses.take_as_text(position);
        }
    }
    plan_tokens(state, uses.bound(None)).await
}

fn probe_meets_text(statement: &BoundStatement) -> bool {
    let types = statement.rows().and_then(|rows| rows.get_parameter_types().ok()).unwrap_or_default();
    matches!(types.get(PROBE), Some(Some(found)) if found.is_string())
}

async fn plan_tokens(state: &SessionState, tokens: Vec<TokenWithSpan>) -> Result<BoundStatement> {
    if let Some(bound) = learning::plan(state, &tokens).await? {
        return Ok(bound);
    }
    dispatch::bind(state, parse_tokens(tokens)?).await
}

/// Plans one expression over the columns of `schema`.
pub fn expression(state: &SessionState, sql: &str, schema: &DFSchema) -> Result<Expr> {
    let parameters = state.config().get_extension::<Parameters>().unwrap_or_default();
    let mut parsed = parser(parameters.find(script::tokenize(sql)?)?.bound(None))?.parse_into_expr()?;
    prepare(&mut parsed)?;
    Binder::new(state, Default::default(), Vec::new()).over_frame(&parsed, schema)
}

/// Binds expressions that a program has built, over the columns of `schema`.
pub fn bind(state: &SessionState, exprs: Vec<Expr>, schema: &DFSchema) -> Result<Vec<Expr>> {
    Binder::new(state, Default::default(), Vec::new()).given_over_frame(exprs, schema)
}
