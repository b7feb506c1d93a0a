//! Checks that the workers have the users' functions that a statement calls.

use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::future::join_all;
use swathe_core::gang::Sites;
use swathe_core::lost_its_input;

use super::store_of;
use crate::Store;
use crate::functions::{FunctionSpec, called_in};
use crate::node::StepNode;
use crate::store::StoreRequest;

/// Fails unless every worker has every function that `plan` calls, or can be sent it over authenticated links.
pub async fn check_functions(
    workers: &dyn Sites,
    state: &SessionState,
    plan: &LogicalPlan,
    is_authenticated: bool,
) -> Result<()> {
    check_declared(workers, &*store_of(state)?, called_by(plan)?, is_authenticated).await
}

pub(super) async fn check_declared(
    workers: &dyn Sites,
    store: &Store,
    functions: Vec<FunctionSpec>,
    is_authenticated: bool,
) -> Result<()> {
    let (travelling, functions): (Vec<_>, _) = functions.into_iter().partition(|function| function.pickle.is_some());
    if let Some(function) = travelling.first().filter(|_| !is_authenticated) {
        return Err(function.unauthenticated());
    }
    if functions.is_empty() {
        return Ok(());
    }
    let (request, sites) = (StoreRequest::HasFunctions(functions), workers.sites().await?);
    let answers: Vec<_> = sites.iter().map(|site| store.ask::<()>(site.address.as_ref(), &request)).collect();
    // An unreachable worker is ignored, since it will run no task either.
    join_all(answers).await.into_iter().filter_map(Result::err).find(|error| !lost_its_input(error)).map_or(Ok(()), Err)
}

/// The users' functions in `plan`, without their arguments.
fn called_by(plan: &LogicalPlan) -> Result<Vec<FunctionSpec>> {
    let mut found = HashMap::new();
    let mut note =
        |declared: &FunctionSpec| drop(found.insert(declared.id, FunctionSpec { argument: None, ..declared.clone() }));
    plan.apply_with_subqueries(|node| {
        for function in StepNode::of(node).iter().flat_map(|step| step.operation.functions()) {
            note(&function.declared);
        }
        node.apply_expressions(|expr| {
            expr.apply(|part: &Expr| {
                called_in(part).into_iter().for_each(&mut note);
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found.into_values().collect())
}
