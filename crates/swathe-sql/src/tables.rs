//! Opens the tables that a statement names, before it is bound. Opening takes time, and binding does not wait.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::{TableReference, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, Query, Statement};
use futures::FutureExt;
use futures::future::BoxFuture;
use swathe_core::failure;

use crate::bind::{Binder, Tables};
use crate::syntax::prepare;
use crate::{calls, limits, paths};

/// Runs the queries whose rows decide a statement's columns, as those of a PIVOT do.
#[async_trait]
pub trait Previews: Send + Sync {
    /// All rows of `plan`.
    async fn rows(&self, plan: LogicalPlan) -> Result<RecordBatch>;
}

/// What a statement is given beside its text.
#[derive(Default)]
pub struct Given {
    /// Tables by their names. These hide the session's own.
    pub tables: Vec<(String, Arc<dyn TableProvider>)>,
    /// The values of `$1`, `$2` and so on. They may read the columns that are in scope there.
    pub values: Vec<Expr>,
}

/// Opens the tables of `statement`, whose paths and functions of tables become the names of tables.
async fn open_tables(state: &SessionState, statement: &mut Statement, given: &Given) -> Result<Tables> {
    prepare(statement)?;
    // These guards keep the statement's temporary tables registered until they are opened.
    let _views = calls::resolve(state, statement, argument).await?;
    let _sources = paths::resolve(state, statement)?;
    let mut names = HashSet::new();
    let ControlFlow::Continue(()) = ast::visit_relations(statement, |name| {
        names.extend(object_name_to_table_reference(name.clone(), true));
        ControlFlow::<Infallible>::Continue(())
    });
    let given = given.tables.iter().map(|(name, table)| (TableReference::bare(name.as_str()), Ok(Arc::clone(table))));
    let mut tables: Tables = given.collect();
    names.retain(|name| !tables.contains_key(name));
    for name in names {
        let Ok(schema) = state.schema_for_ref(name.clone()) else { continue };
        if let Some(opened) = schema.table(name.table()).await.map_err(Arc::new).transpose() {
            tables.insert(name, opened);
        }
    }
    Ok(tables)
}

/// Calls `bind` with a binder for `statement`. A binder never waits, so if it finds that it needs the rows of a query, or
/// fewer of a table's files, it is started again with those.
pub(crate) async fn bind_statement<T>(
    state: &SessionState,
    mut statement: Statement,
    given: Given,
    bind: impl Fn(&mut Binder, &Statement) -> Result<T>,
) -> Result<T> {
    let (tables, mut previews) = (open_tables(state, &mut statement, &given).await?, Vec::new());
    let binder =
        |previews: &[RecordBatch]| Binder::new(state, tables.clone(), given.values.clone()).with_previews(previews);
    loop {
        let wanted = {
            let mut first = binder(&previews);
            match (bind(&mut first, &statement), first.wanted_preview.take()) {
                (Ok(bound), _) => return Ok(bound),
                (Err(_), Some(wanted)) => wanted,
                (Err(error), None) => {
                    let second = first.may_narrow.then(|| bind(&mut binder(&previews).narrowing(), &statement).ok());
                    return second.flatten().ok_or_else(|| first.explained(error, &statement));
                }
            }
        };
        let Some(runner) = state.config().get_extension::<Arc<dyn Previews>>() else {
            return plan_err!("here a PIVOT needs its values, as in ON k IN (1, 2)");
        };
        previews.push(runner.rows(wanted).await?);
    }
}

/// The plan of a query whose rows go to another statement.
pub(crate) async fn rows_of(state: &SessionState, query: Query) -> Result<LogicalPlan> {
    let bind = |binder: &mut Binder, statement: &Statement| match statement {
        Statement::Query(query) => binder.result(query),
        _ => Err(failure!(Internal, "a query has become another statement")),
    };
    let plan = bind_statement(state, Statement::Query(Box::new(query)), Given::default(), bind).await?;
    limits::check_plan(&plan).map(|()| plan)
}

fn argument(state: &SessionState, query: Query) -> BoxFuture<'_, Result<LogicalPlan>> {
    rows_of(state, query).boxed()
}
