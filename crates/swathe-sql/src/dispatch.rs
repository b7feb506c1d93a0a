//! Decides what kind of statement a syntax tree is, and has it bound.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::time::Duration;

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::parser::{ExplainStatement, ResetStatement, Statement};
use datafusion::sql::sqlparser::ast::{self, ObjectType};

use crate::bind::{Binder, normalised, prepare_external, refuse, unknown_table};
use crate::session::{self, Prepared, PreparedStatements, SessionChange};
use crate::syntax::query_of;
use crate::tables::{Given, bind_statement, rows_of};
use crate::{BoundStatement, CATALOG, Maintenance, SCHEMA, copy, limits, paths};

pub(crate) async fn bind(state: &SessionState, statement: Statement) -> Result<BoundStatement> {
    let Statement::Explain(ExplainStatement { options, statement }) = statement else {
        return bind_plain(state, statement).await;
    };
    let has_options = options.verbose || options.format.is_some() || options.show_statistics.is_some();
    refuse([(
        has_options || options.analyze_level.is_some() || options.analyze_categories.is_some(),
        "options of EXPLAIN other than ANALYZE",
    )])?;
    match bind_plain(state, *statement).await? {
        bound @ (BoundStatement::Query(_)
        | BoundStatement::Copy { .. }
        | BoundStatement::Features(_)
        | BoundStatement::Model(_)) => {
            Ok(BoundStatement::Explain { statement: Box::new(bound), analyze: options.analyze })
        }
        _ => plan_err!("EXPLAIN takes a query or a COPY"),
    }
}

async fn bind_plain(state: &SessionState, statement: Statement) -> Result<BoundStatement> {
    use ast::Statement as Sql;
    let mut statement = match statement {
        Statement::CopyTo(copy) => return copy::copy(state, copy).await,
        Statement::Explain(_) => return plan_err!("EXPLAIN takes a query or a COPY"),
        Statement::Reset(ResetStatement::Variable(name)) => {
            return session::setting(&name.to_string(), None).map(BoundStatement::ChangeSession);
        }
        Statement::CreateExternalTable(mut table) => {
            prepare_external(&mut table)?;
            return by_datafusion(state, Statement::CreateExternalTable(table)).await.map(BoundStatement::Command);
        }
        Statement::Statement(statement) => *statement,
    };
    match statement {
        Sql::Cache { .. } | Sql::UNCache { .. } => caching(state, statement).await,
        Sql::OptimizeTable { .. } | Sql::Vacuum(_) => maintenance(state, statement).await,
        Sql::ShowFunctions { ref filter } => {
            let (filter, shown) = (filter.clone(), Statement::Statement(Box::new(statement)));
            crate::functions::with_macros(by_datafusion(state, shown).await?, filter.as_ref())
                .map(BoundStatement::Query)
        }
        Sql::Set(set) => session::set(&set).map(BoundStatement::ChangeSession),
        Sql::Prepare { name, data_types, statement } => prepare(state, normalised(&name), data_types, *statement).await,
        Sql::Deallocate { name, prepare: _ } => {
            Ok(BoundStatement::ChangeSession(SessionChange::Deallocate(normalised(&name))))
        }
        Sql::Execute {
            name: Some(name),
            parameters,
            has_parentheses: _,
            immediate: false,
            into,
            using,
            output: false,
            default: false,
        } if into.is_empty() && using.is_empty() => execute(state, &name, &parameters).await,
        Sql::Drop { object_type: ObjectType::Table | ObjectType::View, cascade: true, .. } => {
            not_impl_err!("DROP with CASCADE")
        }
        Sql::Drop { .. } | Sql::CreateSchema { .. } | Sql::CreateDatabase { .. } => {
            by_datafusion(state, Statement::Statement(Box::new(statement))).await.map(BoundStatement::Command)
        }
        Sql::ShowTables { .. } | Sql::ShowColumns { .. } | Sql::ShowVariable { .. } | Sql::ShowCreate { .. } => {
            let _sources = paths::resolve(state, &mut statement)?;
            by_datafusion(state, Statement::Statement(Box::new(statement))).await.map(BoundStatement::Query)
        }
        statement => by_binder(state, statement, Vec::new()).await,
    }
}

pub(crate) async fn bind_given(state: &SessionState, statement: Statement, given: Given) -> Result<BoundStatement> {
    let Statement::Statement(statement) = statement else { return plan_err!("this statement takes no tables") };
    bind_statement(state, *statement, given, bind_with).await
}

async fn by_binder(state: &SessionState, statement: ast::Statement, values: Vec<Expr>) -> Result<BoundStatement> {
    bind_statement(state, statement, Given { values, ..Given::default() }, bind_with).await
}

fn bind_with(binder: &mut Binder, statement: &ast::Statement) -> Result<BoundStatement> {
    use ast::Statement as Sql;
    let bound = match statement {
        Sql::Query(query) => BoundStatement::Query(binder.shown(query)?),
        Sql::Insert(insert) => binder.insert(insert)?,
        Sql::Update(update) => binder.update(update)?,
        Sql::Delete(delete) => binder.delete(delete)?,
        Sql::Truncate(truncate) => binder.truncate(truncate)?,
        Sql::CreateTable(table) => binder.create_table(table)?,
        Sql::CreateView(view) => binder.create_view(view)?,
        Sql::CreateIndex(index) => binder.create_index(index)?,
        Sql::Merge(merge) => binder.merge(merge)?,
        Sql::AlterTable(alter) => binder.alter_table(alter)?,
        Sql::StartTransaction { .. } | Sql::Commit { .. } | Sql::Rollback { .. } => {
            return not_impl_err!("transactions; each statement takes effect as a whole, or not at all");
        }
        other => {
            return not_impl_err!(
                "the statement {}",
                other.to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
            );
        }
    };
    bound.rows().map(limits::check_plan).transpose()?;
    Ok(bound)
}

/// For statements about the catalog, which have no query of the user's in them.
async fn by_datafusion(state: &SessionState, statement: Statement) -> Result<LogicalPlan> {
    // Its error for an unknown table has no variant of its own, and says nothing of where tables come from.
    let advise = |error: DataFusionError| {
        let DataFusionError::Plan(message) = error.find_root() else { return error };
        let name = message
            .strip_prefix(&format!("table '{CATALOG}.{SCHEMA}."))
            .and_then(|rest| rest.strip_suffix("' not found"));
        name.map(unknown_table).unwrap_or(error)
    };
    state.statement_to_plan(statement).await.map_err(advise)
}

async fn prepare(
    state: &SessionState,
    name: String,
    types: Vec<ast::DataType>,
    statement: ast::Statement,
) -> Result<BoundStatement> {
    let mut parameter_count = types.len();
    let ControlFlow::Continue(()) = ast::visit_expressions(&statement, |written| {
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = written {
            parameter_count = parameter_count.max(name[1..].parse().unwrap_or(0));
        }
        ControlFlow::<Infallible>::Continue(())
    });
    // A mistake in a name is reported now. One in a type may only come from a parameter that has none yet.
    if let Err(error) = by_binder(state, statement.clone(), Vec::new()).await
        && (parameter_count == 0 || swathe_core::Error::of(&error).kind() == swathe_core::ErrorKind::NotFound)
    {
        return Err(error);
    }
    Ok(BoundStatement::ChangeSession(SessionChange::Prepare(
        name,
        Box::new(Prepared { types, parameter_count, statement }),
    )))
}

async fn execute(state: &SessionState, name: &ast::ObjectName, written: &[ast::Expr]) -> Result<BoundStatement> {
    let name = name.0.iter().filter_map(|part| part.as_ident().map(normalised)).collect::<Vec<_>>().join(".");
    let Prepared { types, parameter_count, statement } =
        state.config().get_extension::<PreparedStatements>().unwrap_or_default().get(&name)?;
    if written.len() != parameter_count {
        return plan_err!("{name} has {parameter_count} parameters, and was given {} values", written.len());
    }
    let mut binder = Binder::new(state, Default::default(), Vec::new());
    let values = written.iter().enumerate().map(|(position, value)| binder.parameter(value, types.get(position)));
    let values = values.collect::<Result<_>>()?;
    by_binder(state, statement, values).await
}

async fn caching(state: &SessionState, statement: ast::Statement) -> Result<BoundStatement> {
    let whole = async |table: &ast::ObjectName| rows_of(state, query_of(&format!("SELECT * FROM {table}"))?).await;
    match statement {
        ast::Statement::Cache { table_flag: None, table_name, options, query: None, has_as: _ }
            if options.is_empty() =>
        {
            Ok(BoundStatement::Cache { rows: whole(&table_name).await?, name: table_name.to_string() })
        }
        ast::Statement::UNCache { table_name, if_exists } => {
            let rows = whole(&table_name).await;
            Ok(BoundStatement::Uncache {
                rows: if if_exists { rows.ok() } else { Some(rows?) },
                name: table_name.to_string(),
            })
        }
        _ => not_impl_err!("CACHE TABLE with LAZY, OPTIONS or a query; it takes the name of a table or view alone"),
    }
}

async fn maintenance(state: &SessionState, statement: ast::Statement) -> Result<BoundStatement> {
    let (name, work) = match statement {
        ast::Statement::OptimizeTable {
            name,
            has_table_keyword: _,
            on_cluster: None,
            partition: None,
            include_final: false,
            deduplicate: None,
            predicate: None,
            zorder: None,
        } => (name, Maintenance::Optimize),
        ast::Statement::Vacuum(ast::VacuumStatement { table_name: Some(name), threshold, .. }) => {
            let retention = |hours: ast::ValueWithSpan| {
                let time = hours
                    .to_string()
                    .parse()
                    .ok()
                    .and_then(|hours: f64| Duration::try_from_secs_f64(hours * 3600.0).ok());
                time.map_or_else(|| plan_err!("{hours} is not a number of hours"), Ok)
            };
            (name, Maintenance::Vacuum(threshold.map(retention).transpose()?))
        }
        _ => return not_impl_err!("OPTIMIZE with WHERE, ZORDER or any other option; it takes a table alone"),
    };
    let query = ast::Statement::Query(Box::new(crate::calls::query_of_table(name)?));
    let bind = |binder: &mut Binder, query: &ast::Statement| match ast::visit_relations(query, |name| {
        ControlFlow::Break(name.clone())
    }) {
        ControlFlow::Break(name) => binder.maintain(&name, work.clone()),
        ControlFlow::Continue(()) => plan_err!("expected a table"),
    };
    bind_statement(state, query, Given::default(), bind).await
}
