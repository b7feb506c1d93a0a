//! A statement that is planned and has yet to run, for a server that must describe it first.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::channel::mpsc::Receiver;
use swathe_sql::{BoundStatement, Given, SessionChange, positional};
use swathe_table::at_one_moment;

use super::description::result_of;
use crate::session::StatementSource;
use crate::{Execution, Result, Session};

/// A statement with its parameters' values in.
pub struct Planned {
    session: Session,
    statement: StatementSource,
    schema: Option<SchemaRef>,
}

/// The tokens of `sql`, if each of `runs` has a value for each of its parameters.
pub(crate) fn tokens_for(sql: &str, runs: &[Vec<ScalarValue>]) -> datafusion::error::Result<Vec<TokenWithSpan>> {
    let mut tokens = swathe_sql::script::tokenize(sql)?;
    let (wanted, is_prepare) = (positional::number(&mut tokens)?, swathe_sql::parameters::is_prepare(&tokens));
    match runs.iter().map(Vec::len).find(|given| *given != wanted && !(*given == 0 && is_prepare)) {
        Some(given) => plan_err!("the statement has {wanted} parameters, and was given {given} values"),
        None => Ok(tokens),
    }
}

impl Planned {
    /// Plans `sql`, with `values` for `?`, or for `$1`, `$2` and so on.
    pub async fn new(session: &Session, sql: &str, values: Vec<ScalarValue>) -> Result<Self> {
        let (state, sql) = (session.runner.binding_state(), sql.to_string());
        let plan = async move {
            let tokens = positional::bind(&tokens_for(&sql, std::slice::from_ref(&values))?, &values)?;
            let statement = at_one_moment(swathe_sql::plan_named(&state, tokens)).await?;
            Ok((result_of(&state, &statement)?, StatementSource::Bound(Box::new(statement), Some(sql))))
        };
        let (schema, statement) = session.threads().run(plan).await?;
        Ok(Self { session: session.clone(), statement, schema })
    }

    /// Plans `sql` to run with each of `runs` for its values, and to give no rows. Rows that they append to one table are
    /// one commit, and a table in memory gets all of their changes or none.
    pub async fn batch(session: &Session, sql: &str, runs: Vec<Vec<ScalarValue>>) -> Result<Self> {
        let (state, sql) = (session.runner.binding_state(), sql.to_string());
        let plan = async move {
            let (tokens, mut bound) = (tokens_for(&sql, &runs)?, Vec::new());
            if !runs.is_empty()
                && let Some(insert) = positional::bind_as_one_insert(&tokens, &runs)?
            {
                return Ok(StatementSource::Bound(Box::new(swathe_sql::plan_named(&state, insert).await?), Some(sql)));
            }
            for values in &runs {
                bound.push(swathe_sql::plan_named(&state, positional::bind(&tokens, values)?).await?);
            }
            Ok(match <[_; 1]>::try_from(bound) {
                Ok([only]) => StatementSource::Bound(Box::new(only), Some(sql)),
                Err(runs) => StatementSource::Batch(runs, sql),
            })
        };
        let statement = session.threads().run(at_one_moment(plan)).await?;
        Ok(Self { session: session.clone(), statement, schema: None })
    }

    /// Plans `sql`, in which the table `name` has the `batches` that are arriving. They end with `None`.
    pub async fn reading(
        session: &Session,
        sql: &str,
        name: &str,
        schema: SchemaRef,
        batches: Receiver<Option<RecordBatch>>,
    ) -> Result<Self> {
        let (state, sql) = (session.runner.context.state(), sql.to_string());
        let given = Given {
            tables: vec![(name.into(), Arc::new(super::arriving::table(schema, batches)?))],
            values: Vec::new(),
        };
        let plan = async move {
            let statement = at_one_moment(swathe_sql::plan_with(&state, &sql, given)).await?;
            Ok(StatementSource::Bound(Box::new(statement), Some(sql)))
        };
        Ok(Self { session: session.clone(), statement: session.threads().run(plan).await?, schema: None })
    }

    /// The columns of a query or an EXPLAIN.
    pub fn schema(&self) -> Option<&SchemaRef> {
        self.schema.as_ref()
    }

    /// Whether it is a `SET` or a `RESET`.
    pub fn changes_settings(&self) -> bool {
        let first = match &self.statement {
            StatementSource::Bound(statement, _) => Some(&**statement),
            StatementSource::Batch(runs, _) => runs.first(),
            StatementSource::Sql(_) => None,
        };
        matches!(
            first,
            Some(BoundStatement::ChangeSession(SessionChange::TimeZone(_) | SessionChange::DisabledRules(_)))
        )
    }

    /// Makes it run in `session`, which has the same tables as the one that it was planned in.
    pub fn in_session(self, session: &Session) -> Self {
        Self { session: session.clone(), ..self }
    }

    /// Starts the statement.
    pub fn start(self) -> Execution {
        Execution::start(&self.session, self.statement)
    }
}
