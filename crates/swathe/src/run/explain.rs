//! EXPLAIN: stages, shuffles, devices, and why a step is not on the GPU.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::memory::MemoryStream;
use futures::TryStreamExt;
use swathe_core::{Detail, Device, render_plan};
use swathe_partition::Root;

use crate::run::metrics::Tracker;
use crate::run::{Route, Runner};
use swathe_sql::BoundStatement;

/// The metadata key that marks the schema of an EXPLAIN.
const PLAN_MARK: &str = "swathe.plan";

/// Whether rows of this schema are the lines of an EXPLAIN.
pub fn is_plan(schema: &Schema) -> bool {
    schema.metadata().contains_key(PLAN_MARK)
}

pub(crate) fn plan_schema() -> SchemaRef {
    let mark = HashMap::from([(PLAN_MARK.to_string(), String::new())]);
    Arc::new(Schema::new_with_metadata(vec![Field::new("plan", DataType::Utf8, false)], mark))
}

impl Runner {
    /// One row for each line. With `analyze` the statement is run first.
    pub async fn explain(
        &self,
        statement: BoundStatement,
        analyze: bool,
        tracker: &Tracker,
    ) -> Result<SendableRecordBatchStream> {
        let runs = analyze.then_some(tracker);
        let (write, plan) = match &statement {
            BoundStatement::Query(plan) => (None, self.physical_plan(plan, Root::InOrder, runs).await?),
            BoundStatement::Copy { rows, target, options } => {
                let (write, plan) = self.plan_write(rows, target, options, runs).await?;
                (Some((write, target)), plan)
            }
            _ => return plan_err!("EXPLAIN takes a query or a COPY"),
        };
        let route = self.route(plan)?;
        match write {
            _ if !analyze => {}
            Some((write, target)) => self.write(write, target, &route, tracker).await.map(drop)?,
            None => self.start(&route, tracker).await?.try_for_each(|_| async { Ok(()) }).await?,
        }

        let lines = self.lines(&route, if analyze { Detail::Measured } else { Detail::Plan }, tracker)?;
        let schema = plan_schema();
        let batch = RecordBatch::try_new(Arc::clone(&schema), vec![Arc::new(StringArray::from(lines))])?;
        Ok(Box::pin(MemoryStream::try_new(vec![batch], schema, None)?))
    }

    fn lines(&self, route: &Route, detail: Detail, tracker: &Tracker) -> Result<Vec<String>> {
        let device =
            |gpu: Option<&str>| gpu.map_or("the CPU".to_string(), |name| format!("a GPU ({name}) and the CPU"));
        match route {
            Route::Local { plan, placed, not_on_cluster, .. } => {
                let gpu = placed.as_ref().and_then(|_| self.engine.placement.device_name());
                let mut lines = vec![format!("Runs in this process, on {}", device(gpu.as_deref()))];
                lines.extend(not_on_cluster.iter().map(|reason| format!("Not on the cluster: {reason}")));
                render_plan(
                    plan,
                    1,
                    placed.as_deref().filter(|_| gpu.is_some()),
                    detail,
                    &mut lines,
                    &mut |_, _, _| false,
                );
                Ok(lines)
            }
            Route::Cluster(client, job) => {
                let gpu = client.gpu().filter(|_| self.demand.device != Device::Cpu);
                let plural = if client.workers() == 1 { "" } else { "s" };
                let mut lines =
                    vec![format!("Runs on {} worker{plural}, on {}", client.workers(), device(gpu.as_deref()))];
                lines.extend(job.explain(gpu.map(|_| self.engine.placement.as_ref()))?);
                let stages = tracker.metrics().stages.into_iter().zip(1..);
                lines.extend(stages.map(|(stage, number)| format!("Measured, stage {number}: {stage}")));
                Ok(lines)
            }
        }
    }
}
