//! Operators that work on one batch at a time: filters and projections whose expressions have a faster form or
//! whose rows may be wide, and a filter that drops rows whose keys are not on a join's build side.

use datafusion::arrow::compute::filter_record_batch;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use swathe_core::batch_size::may_be_wide;
use swathe_core::{Plan, kept_column};

use crate::Expr;
use crate::batches::{compact_batch, passing};
use crate::expressions::faster;
use crate::keys::KeyFilter;
use crate::operator::{Operator, OperatorTask, Output};
use crate::projector::{Projector, may_grow};

#[derive(Debug)]
pub(crate) enum Compute {
    Filter { predicate: Expr, columns: Vec<usize> },
    Projection(Vec<Expr>),
    Keys(Vec<(usize, KeyFilter)>),
}

impl Compute {
    /// Returns `None` if `plan` is not a filter or a projection, or if DataFusion's does as well.
    pub fn of(plan: &Plan) -> Result<Option<Self>> {
        if let Some(filter) = plan.downcast_ref::<FilterExec>().filter(|filter| filter.fetch().is_none()) {
            let predicate = faster(filter.predicate(), &filter.input().schema())?;
            let columns = (0..plan.schema().fields().len()).map(|column| kept_column(filter, column)).collect();
            let is_better = predicate.ne(filter.predicate()) || may_be_wide(&plan.schema());
            return Ok(is_better.then_some(Self::Filter { predicate, columns }));
        }
        let Some(projection) = plan.downcast_ref::<ProjectionExec>() else { return Ok(None) };
        let (given, schema) = (projection.expr().iter().map(|one| &one.expr), projection.input().schema());
        let own = given.clone().map(|expr| faster(expr, &schema)).collect::<Result<Vec<_>>>()?;
        Ok((given.ne(&own) || may_grow(&own, &plan.schema())).then_some(Self::Projection(own)))
    }
}

impl Operator for Compute {
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut input = task.read(0, task.partition)?;
            let columns = if let Self::Projection(columns) = self { &columns[..] } else { &[] };
            let mut projector = Projector::new(columns, &output.schema, task.batch_size());
            while let Some(batch) = input.try_next().await? {
                match self {
                    Self::Filter { predicate, columns } => {
                        let passes = passing(predicate, &batch)?;
                        let kept = filter_record_batch(&batch.project(columns)?, &passes.into())?;
                        output.push(compact_batch(&kept)?).await?;
                    }
                    Self::Keys(keys) => {
                        let held = keys
                            .iter()
                            .filter_map(|(column, keys)| Some(keys.get()?.may_hold_rows(batch.column(*column))));
                        let held = held.reduce(|a, b| &a & &b).map(|held| filter_record_batch(&batch, &held.into()));
                        output.push(compact_batch(&held.unwrap_or(Ok(batch))?)?).await?;
                    }
                    Self::Projection(_) => {
                        projector.push(batch, output).await?;
                        output.flush().await?;
                    }
                }
            }
            Ok(())
        })
    }
}
