//! From the text of one statement to what it asks for.

mod calls;
mod copy;
mod learning;
mod names;
pub(crate) mod parameters;
mod paths;
pub(crate) mod positional;
mod precedence;
pub(crate) mod script;

use datafusion::common::{DFSchema, not_impl_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Statement as PlanStatement};
use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use swathe_table::WriteOptions;

pub(crate) use calls::CALL_SCHEMA;
pub(crate) use learning::transform_list;
pub(crate) use paths::{PATH_SCHEMA, alias_for};

use crate::engine::{CATALOG, SCHEMA};
use crate::limits;
use parameters::{PROBE, Parameters};

/// Something to run, from SQL or from a dataframe.
#[derive(Clone, Debug)]
pub(crate) enum Task {
    Query(LogicalPlan),
    Copy {
        rows: LogicalPlan,
        target: String,
        options: WriteOptions,
    },
    Explain {
        task: Box<Task>,
        analyze: bool,
    },
    /// Caches the tables that `rows`, the whole of the table or view `name`, reads.
    Cache {
        name: String,
        rows: LogicalPlan,
    },
    /// With no `rows`, there is no such table.
    Uncache {
        name: String,
        rows: Option<LogicalPlan>,
    },
    Features(swathe_ml::Fit),
    Model(Box<swathe_ml::Training>),
    /// Changes the session: its tables, views or prepared statements.
    Command(LogicalPlan),
}

/// Plans the one statement in `sql`, and runs nothing.
pub(crate) async fn plan(state: &SessionState, sql: &str) -> Result<Task> {
    plan_named(state, script::tokenize(sql)?).await
}

/// With the values of `$name` put in.
pub(crate) async fn plan_named(state: &SessionState, tokens: Vec<TokenWithSpan>) -> Result<Task> {
    let parameters = state.config().get_extension::<Parameters>().unwrap_or_default();
    let mut uses = parameters.find(tokens)?;
    for position in uses.open() {
        if plan_tokens(state, uses.bound(Some(position))).await.is_ok_and(|task| task.probe_meets_text()) {
            uses.take_as_text(position);
        }
    }
    plan_tokens(state, uses.bound(None)).await
}

impl Task {
    /// The plan of the rows that it works on.
    pub fn rows(&self) -> Option<&LogicalPlan> {
        match self {
            Self::Query(rows) | Self::Copy { rows, .. } | Self::Command(rows) => Some(rows),
            Self::Features(fit) => Some(&fit.rows),
            Self::Model(training) => Some(&training.fit.rows),
            Self::Explain { task, .. } => task.rows(),
            Self::Cache { .. } | Self::Uncache { .. } => None,
        }
    }

    /// What a dashboard shows for a dataframe, which has no SQL.
    pub fn outline(&self) -> String {
        match self {
            Self::Copy { target, .. } => format!("A dataframe, written to '{target}'"),
            Self::Features(fit) => format!("A dataframe, fitted as the features '{}'", fit.target),
            Self::Model(training) => format!("A dataframe, trained as the model '{}'", training.fit.target),
            Self::Query(rows) => format!("A dataframe of {}", rows.schema().field_names().join(", ")),
            _ => "A dataframe".into(),
        }
    }

    fn probe_meets_text(&self) -> bool {
        let types = self.rows().and_then(|rows| rows.get_parameter_types().ok()).unwrap_or_default();
        matches!(types.get(PROBE), Some(Some(found)) if found.is_string())
    }
}

async fn plan_tokens(state: &SessionState, tokens: Vec<TokenWithSpan>) -> Result<Task> {
    if let Some(task) = learning::plan(state, &tokens).await? {
        return Ok(task);
    }
    match parse_tokens(tokens)? {
        Statement::Explain(explain) => match task(state, *explain.statement).await? {
            Task::Command(_) | Task::Cache { .. } | Task::Uncache { .. } => {
                plan_err!("EXPLAIN takes a query or a COPY")
            }
            task => Ok(Task::Explain { task: Box::new(task), analyze: explain.options.analyze }),
        },
        statement => task(state, statement).await,
    }
}

/// One expression over the columns of `schema`.
pub(crate) fn expression(state: &SessionState, sql: &str, schema: &DFSchema) -> Result<Expr> {
    let parameters = state.config().get_extension::<Parameters>().unwrap_or_default();
    let mut parsed = parser(parameters.find(script::tokenize(sql)?)?.bound(None))?.parse_into_expr()?;
    prepare(&mut parsed)?;
    names::resolve_in(schema, &mut parsed);
    state.create_logical_expr_from_sql_expr(parsed, schema)
}

fn parser(tokens: Vec<TokenWithSpan>) -> Result<DFParser<'static>> {
    limits::check_tokens(&tokens)?;
    DFParserBuilder::new(tokens).with_recursion_limit(limits::PARSER_DEPTH).build()
}

/// What every parsed statement or expression goes through before it is planned.
fn prepare(tree: &mut (impl ast::Visit + ast::VisitMut)) -> Result<()> {
    limits::check_tree(tree)?;
    precedence::repair(tree);
    Ok(())
}

fn parse(sql: &str) -> Result<Statement> {
    parse_tokens(script::tokenize(sql)?)
}

fn parse_tokens(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let mut statements = parser(tokens)?.parse_statements()?;
    match (statements.pop_front(), statements.len()) {
        (Some(statement), 0) => Ok(statement),
        (None, _) => plan_err!("there is no statement to run"),
        (_, more) => plan_err!("expected one statement, and found {}; run them one at a time", more + 1),
    }
}

async fn task(state: &SessionState, statement: Statement) -> Result<Task> {
    let plan = match statement {
        Statement::CopyTo(copy) => return copy::copy(state, copy).await,
        Statement::Statement(statement)
            if matches!(*statement, ast::Statement::Cache { .. } | ast::Statement::UNCache { .. }) =>
        {
            return caching(state, *statement).await;
        }
        statement => logical(state, statement).await?,
    };
    if let LogicalPlan::Dml(change) = &plan
        && let Some(write) = copy::insert(change)?
    {
        return Ok(write);
    }
    match plan {
        LogicalPlan::Statement(
            PlanStatement::Prepare(_) | PlanStatement::Execute(_) | PlanStatement::Deallocate(_),
        )
        | LogicalPlan::Ddl(_)
        | LogicalPlan::Dml(_) => Ok(Task::Command(plan)),
        LogicalPlan::Statement(_) => not_impl_err!("settings and transactions; use flags, or the session's builder"),
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => plan_err!("EXPLAIN takes a query or a COPY"),
        plan => Ok(Task::Query(plan)),
    }
}

async fn logical(state: &SessionState, mut statement: Statement) -> Result<LogicalPlan> {
    let mut _views = None;
    if let Statement::Statement(statement) = &mut statement {
        prepare(statement)?;
        _views = Some(calls::resolve(state, statement).await?);
        paths::resolve(statement)?;
    }
    names::resolve(state, &mut statement).await;
    let plan = state.statement_to_plan(statement).await.map_err(advise)?;
    limits::check_plan(&plan)?;
    Ok(plan)
}

/// DataFusion's message for an unknown table says nothing of where tables come from.
fn advise(error: DataFusionError) -> DataFusionError {
    let message = error.find_root().message();
    match message.strip_prefix(&format!("table '{CATALOG}.{SCHEMA}.")).and_then(|rest| rest.strip_suffix("' not found"))
    {
        Some(name) => unknown_table(name),
        None => error,
    }
}

pub(crate) fn unknown_table(name: &str) -> DataFusionError {
    DataFusionError::Plan(format!(
        "there is no table {name}; name its folder with --data, or give a path in single quotes"
    ))
}

async fn caching(state: &SessionState, statement: ast::Statement) -> Result<Task> {
    let whole = async |table: &ast::ObjectName| logical(state, parse(&format!("SELECT * FROM {table}"))?).await;
    match statement {
        ast::Statement::Cache { table_flag: None, table_name, options, query: None, .. } if options.is_empty() => {
            Ok(Task::Cache { rows: whole(&table_name).await?, name: table_name.to_string() })
        }
        ast::Statement::UNCache { table_name, if_exists } => {
            let rows = whole(&table_name).await;
            Ok(Task::Uncache { rows: if if_exists { rows.ok() } else { Some(rows?) }, name: table_name.to_string() })
        }
        _ => not_impl_err!("CACHE TABLE with LAZY, OPTIONS or a query; it takes the name of a table or view alone"),
    }
}
