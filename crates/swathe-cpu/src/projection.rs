//! A projection whose expressions have a faster form, or whose rows may be wide.

use datafusion::error::Result;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use swathe_core::Plan;

use crate::Expr;
use crate::expressions::faster;
use crate::operator::{Operator, OperatorTask, Output};
use crate::projector::{Projector, may_grow};

#[derive(Debug)]
pub(crate) struct Projection(Vec<Expr>);

impl Projection {
    /// Returns `None` if `plan` is not a projection, or if DataFusion's does as well.
    pub fn of(plan: &Plan) -> Result<Option<Self>> {
        let Some(projection) = plan.downcast_ref::<ProjectionExec>() else { return Ok(None) };
        let (given, schema) = (projection.expr().iter().map(|one| &one.expr), projection.input().schema());
        let own = given.clone().map(|expr| faster(expr, &schema)).collect::<Result<Vec<_>>>()?;
        Ok((given.ne(&own) || may_grow(&own, &plan.schema())).then_some(Self(own)))
    }
}

impl Operator for Projection {
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut input = task.read(0, task.partition)?;
            let mut projector = Projector::new(&self.0, &output.schema, task.batch_size());
            while let Some(batch) = input.try_next().await? {
                projector.push(batch, output).await?;
                output.flush().await?;
            }
            Ok(())
        })
    }
}
