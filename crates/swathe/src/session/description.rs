//! The types of a statement's parameters and of its result, before the parameters have values.
//!
//! Binding gives a parameter the type of what it is compared with or stored in. Where it gives none, or one that does not
//! work, as in `day + ?`, the statement is planned with a value of each of a few types until one does.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use swathe_sql::{BoundStatement, positional, text_causes};
use swathe_table::at_one_moment;

use crate::Session;

/// The most parameters of one statement for which types are tried.
const MAX_TRIED: usize = 32;
const TRIED_TYPES: [DataType; 5] = [
    DataType::Utf8,
    DataType::Float64,
    DataType::Int64,
    DataType::Timestamp(TimeUnit::Microsecond, None),
    DataType::Boolean,
];

/// What is known of a statement before its parameters have values.
pub struct Description {
    /// The type of each parameter. It is text where nothing says otherwise.
    pub parameters: Vec<DataType>,
    /// The columns of its result, if they are known.
    pub result: Option<SchemaRef>,
    /// Whether it has a result, or may have one, though its columns depend on the values.
    pub gives_rows: bool,
}

impl Description {
    /// Describes `sql`. If it cannot be planned without its parameters' values, errors wait until it runs.
    pub async fn of(session: &Session, sql: &str) -> crate::Result<Self> {
        let (state, sql) = (session.runner.binding_state(), sql.to_string());
        let describe = async move {
            let mut tokens = swathe_sql::script::tokenize(&sql)?;
            let count = positional::number(&mut tokens)?;
            let count = if swathe_sql::parameters::is_prepare(&tokens) { 0 } else { count };
            Trials { state, tokens, count }.describe().await
        };
        Ok(session.threads().run(at_one_moment(describe)).await?)
    }
}

/// Plans one statement with various values.
struct Trials {
    state: SessionState,
    tokens: Vec<TokenWithSpan>,
    count: usize,
}

impl Trials {
    async fn describe(&self) -> Result<Description> {
        let unbound = match swathe_sql::plan_named(&self.state, self.tokens.clone()).await {
            Err(error) if self.count == 0 => return Err(error),
            planned => planned.ok(),
        };
        let mut inferred = unbound.as_ref().map(parameter_types).transpose()?.unwrap_or_default();
        let mut parameters: Vec<_> = (0..self.count).map(|position| inferred.remove(&position)).collect();
        let is_typed = parameters.iter().all(Option::is_some);
        let mut checked = unbound.as_ref().filter(|_| is_typed).and_then(|statement| self.check(statement));
        if checked.is_none() && self.count > 0 {
            for (position, inferred) in parameters.iter_mut().enumerate().take(MAX_TRIED) {
                if inferred.is_none() && unbound.is_none() {
                    *inferred = self.inferred_alone(position).await;
                }
                *inferred = self.working_type(position, inferred.as_ref()).await.or(inferred.take());
            }
            let values: Vec<_> =
                parameters.iter().map(|kind| example(kind.as_ref().unwrap_or(&DataType::Utf8))).collect();
            checked = self.plan(|position| values.get(position)).await.and_then(|statement| self.check(&statement));
        }

        let uncoerced = || match &unbound {
            Some(BoundStatement::Query(rows)) => Some(Arc::clone(rows.schema().inner())),
            _ => None,
        };
        let (is_known, result) = (checked.is_some(), checked.unwrap_or_else(uncoerced));
        Ok(Description {
            parameters: parameters.into_iter().map(|kind| kind.unwrap_or(DataType::Utf8)).collect(),
            gives_rows: result.is_some() || (!is_known && positional::may_give_rows(&self.tokens)),
            result,
        })
    }

    async fn plan<'a>(&self, value_at: impl Fn(usize) -> Option<&'a ScalarValue>) -> Option<BoundStatement> {
        let tokens = positional::bind_some(&self.tokens, value_at).ok()?;
        swathe_sql::plan_named(&self.state, tokens).await.ok()
    }

    /// The statement's result, if any, unless its types do not work together.
    fn check(&self, statement: &BoundStatement) -> Option<Option<SchemaRef>> {
        let analysed = |rows: &LogicalPlan| {
            let rows = analyse(&self.state, rows).ok().filter(|rows| self.count == 0 || !takes_text_for_a_number(rows));
            rows.map(|rows| Arc::clone(rows.schema().inner()))
        };
        match statement {
            BoundStatement::Query(rows) => analysed(rows).map(Some),
            _ if self.count > 0 && statement.rows().is_some_and(|rows| analysed(rows).is_none()) => None,
            _ => result_of(&self.state, statement).ok(),
        }
    }

    /// The type that binding gives one parameter if all others are NULL.
    async fn inferred_alone(&self, position: usize) -> Option<DataType> {
        let null = ScalarValue::Null;
        let statement = self.plan(|other| (other != position).then_some(&null)).await?;
        parameter_types(&statement).ok()?.remove(&position)
    }

    /// The first type, starting with `inferred`, that works for one parameter if all others are NULL.
    async fn working_type(&self, position: usize, inferred: Option<&DataType>) -> Option<DataType> {
        let kinds: Vec<_> = inferred.cloned().into_iter().chain(TRIED_TYPES).collect();
        for kind in kinds {
            let (value, null) = (example(&kind), ScalarValue::Null);
            let statement = self.plan(|other| Some(if other == position { &value } else { &null })).await;
            if statement.is_some_and(|statement| self.check(&statement).is_some()) {
                return Some(kind);
            }
        }
        None
    }
}

fn example(kind: &DataType) -> ScalarValue {
    ScalarValue::new_one(kind).or_else(|_| ScalarValue::new_default(kind)).unwrap_or(ScalarValue::Null)
}

/// `rows` with their final types.
fn analyse(state: &SessionState, rows: &LogicalPlan) -> Result<LogicalPlan> {
    state.analyzer().execute_and_check(rows.clone(), state.config_options(), |_, _| {})
}

/// Whether the [`example`] of text was accepted only to be cast to a number.
fn takes_text_for_a_number(rows: &LogicalPlan) -> bool {
    let is_such = |value: &Expr| {
        let Expr::Cast(cast) = value else { return Ok(false) };
        Ok(cast.field.data_type().is_numeric()
            && cast.expr.as_literal().and_then(|text| text.try_as_str()?) == Some(""))
    };
    let mut found = false;
    let _ = rows.apply_with_subqueries(|node| {
        found |= node.expressions().iter().any(|value| value.exists(is_such).unwrap_or(false));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

pub(super) fn result_of(state: &SessionState, statement: &BoundStatement) -> Result<Option<SchemaRef>> {
    Ok(match statement {
        BoundStatement::Query(rows) => {
            let analysed = analyse(state, rows).map_err(|error| text_causes::in_plan(error, Some(rows)))?;
            Some(Arc::clone(analysed.schema().inner()))
        }
        BoundStatement::Explain { .. } => Some(crate::run::plan_schema()),
        _ => None,
    })
}

/// By position. DataFusion's own method forgets a type when the parameter is used again where none can be inferred.
fn parameter_types(statement: &BoundStatement) -> Result<HashMap<usize, DataType>> {
    let mut types = HashMap::new();
    let mut note = |expr: &Expr| {
        if let Expr::Placeholder(Placeholder { id, field: Some(field) }) = expr
            && !field.data_type().is_null()
            && let Some(position) = id.strip_prefix('$').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1))
        {
            types.insert(position, field.data_type().clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    if let Some(rows) = statement.rows() {
        rows.apply_with_subqueries(|plan| plan.apply_expressions(|expr| expr.apply(&mut note)))?;
    }
    Ok(types)
}
