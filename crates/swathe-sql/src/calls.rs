//! Table functions that take tables: `transform`, `predict`, `evaluate`, `split` and those that read a model.
//!
//! DataFusion's table functions take only constants, and cannot open files. So each call is planned first, and replaced
//! by a temporary view.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::SchemaProvider;
use datafusion::common::{TableReference, plan_datafusion_err, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, Ident, Query, SetExpr, TableAlias, TableFactor, Value, VisitMut,
    VisitorMut, With,
};
use futures::future::BoxFuture;
use swathe_ml::{Scoring, Split, Stored};

use crate::paths::literal;
use crate::syntax::query_of;

/// The schema of those views.
pub const CALL_SCHEMA: &str = "__calls";
const FUNCTIONS: [&str; 6] = ["cross_validation", "transform", "predict", "evaluate", "feature_importance", "split"];

struct TableFunctionCall {
    view: String,
    function: String,
    arguments: Vec<FunctionArg>,
    /// The common table expressions that are in scope at the call, the outermost first.
    scope: Vec<With>,
}

#[derive(Default)]
struct CallFinder {
    calls: Vec<TableFunctionCall>,
    scope: Vec<Option<With>>,
}

/// The temporary views of one statement. Dropping it deregisters them.
pub(crate) struct TemporaryViews(Vec<(Arc<dyn SchemaProvider>, String)>);

impl Drop for TemporaryViews {
    fn drop(&mut self) {
        self.0.iter().for_each(|(schema, name)| drop(schema.deregister_table(name)));
    }
}

/// Plans the query that a call takes as its table.
pub(crate) type Bind = fn(&SessionState, Query) -> BoxFuture<'_, Result<LogicalPlan>>;

pub(crate) async fn resolve(
    state: &SessionState,
    statement: &mut ast::Statement,
    bind: Bind,
) -> Result<TemporaryViews> {
    let (mut finder, mut views) = (CallFinder::default(), TemporaryViews(Vec::new()));
    let ControlFlow::Continue(()) = statement.visit(&mut finder);
    for call in finder.calls {
        let (name, schema) = (call.view.clone(), state.schema_for_ref(TableReference::partial(CALL_SCHEMA, ""))?);
        schema.register_table(name.clone(), Arc::new(ViewTable::new(plan(state, call, bind).await?, None)))?;
        views.0.push((schema, name));
    }
    Ok(views)
}

/// The query for a table's name, a path, or a query in brackets.
pub(crate) fn query_for(table: Expr) -> Result<Query> {
    let name = match table {
        Expr::Subquery(query) => return Ok(*query),
        Expr::Function(_) => return query_of(&format!("SELECT * FROM {table}")),
        Expr::Identifier(name) => vec![name],
        Expr::CompoundIdentifier(parts) => parts,
        Expr::Value(value) if matches!(value.value, Value::SingleQuotedString(_)) => {
            vec![Ident::with_quote('\'', value.into_string().unwrap_or_default())]
        }
        other => {
            return plan_err!("expected a table's name, a path in quotes or a query in brackets, and found {other}");
        }
    };
    query_of_table(name.into())
}

/// `SELECT * FROM name`.
pub(crate) fn query_of_table(name: ast::ObjectName) -> Result<Query> {
    let mut query = query_of("SELECT * FROM t")?;
    let _ = ast::visit_relations_mut(&mut query, |table| {
        table.clone_from(&name);
        ControlFlow::<Infallible>::Continue(())
    });
    Ok(query)
}

async fn plan(state: &SessionState, call: TableFunctionCall, bind: Bind) -> Result<LogicalPlan> {
    let TableFunctionCall { function, arguments, scope, .. } = call;
    let (usage, count, known): (_, _, &[&str]) = match function.as_str() {
        "feature_importance" | "cross_validation" => ("('model')", 1, &[]),
        "split" => (
            "(table, train => 0.8, validation => 0.1, seed => 0, by => 'column')",
            1,
            &["train", "validation", "seed", "by"],
        ),
        "transform" => ("('features', table, training => false, keep => 'column')", 2, &["training", "keep"]),
        "predict" => ("('model', table, contributions => false, keep => 'column')", 2, &["contributions", "keep"]),
        _ => ("('model', table)", 2, &[]),
    };
    let misuse = || plan_datafusion_err!("it is called as {function}{usage}");
    let (mut values, mut settings) = (Vec::new(), Vec::new());
    for argument in arguments {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => values.push(value),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                if known.contains(&name.value.to_lowercase().as_str()) =>
            {
                settings.push((name.value.to_lowercase(), literal(&value).ok_or_else(misuse)?));
            }
            _ => return Err(misuse()),
        }
    }
    if values.len() != count {
        return Err(misuse());
    }
    let stored = || Stored::open(&literal(&values[0]).ok_or_else(misuse)?);
    match function.as_str() {
        "feature_importance" => return stored()?.feature_importance(),
        "cross_validation" => return stored()?.cross_validation(),
        _ => {}
    }
    let mut query = query_for(values[count - 1].clone())?;
    for with in scope.into_iter().rev().filter(|with| !with.cte_tables.is_empty()) {
        query = Query { with: Some(with), body: Box::new(SetExpr::Query(Box::new(query))), ..query_of("SELECT 1")? };
    }
    let rows = bind(state, query).await?;
    let (mut how, mut scoring, mut training) = (Split::default(), Scoring::default(), false);
    let names = |list: &str| list.split(',').map(|name| name.trim().trim_matches('"').to_string()).collect();
    for (name, value) in &settings {
        match name.as_str() {
            "train" => how.train = value.parse().map_err(|_| misuse())?,
            "validation" => how.validation = value.parse().map_err(|_| misuse())?,
            "seed" => how.seed = value.parse().map_err(|_| misuse())?,
            "by" => how.by = names(value),
            "keep" => scoring.keep = names(value),
            "contributions" => scoring.contributions = value.parse().map_err(|_| misuse())?,
            _ => training = value.parse().map_err(|_| misuse())?,
        }
    }
    match function.as_str() {
        "split" => swathe_ml::split(rows, &how),
        "transform" => stored()?.transform(state, rows, training, &scoring.keep).await,
        "predict" => stored()?.predict(state, rows, &scoring).await,
        _ => stored()?.evaluate(state, rows).await,
    }
}

impl VisitorMut for CallFinder {
    type Break = Infallible;

    /// Visits the common table expressions one by one, since each sees those before it.
    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let mut with = query.with.take();
        let named = with.as_mut().map(|with| std::mem::take(&mut with.cte_tables));
        self.scope.push(with);
        for mut one in named.into_iter().flatten() {
            one.query.visit(self)?;
            if let Some(Some(with)) = self.scope.last_mut() {
                with.cte_tables.push(one);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        query.with = self.scope.pop().flatten();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { name, alias, args, .. } = table
            && let Some(function) =
                Some(name.to_string().to_lowercase()).filter(|name| FUNCTIONS.contains(&name.as_str()))
            && let Some(call) = args.take()
        {
            let view = uuid::Uuid::new_v4().simple().to_string();
            alias.get_or_insert(TableAlias {
                explicit: true,
                name: Ident::new(&function),
                columns: Vec::new(),
                at: None,
            });
            *name = vec![Ident::new(CALL_SCHEMA), Ident::with_quote('"', &view)].into();
            self.calls.push(TableFunctionCall {
                view,
                function,
                arguments: call.args,
                scope: self.scope.iter().flatten().cloned().collect(),
            });
        }
        ControlFlow::Continue(())
    }
}
