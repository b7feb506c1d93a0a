use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use swathe_core::ErrorKind::Internal;
use swathe_core::{OperatorKind, Plan};

use super::Destination;
use super::task::WriteTask;

/// Writes each partition of its input to files, and yields a row of JSON about each.
#[derive(Debug)]
pub(crate) struct WriteExec {
    destination: Arc<Destination>,
    input: Plan,
    metrics: ExecutionPlanMetricsSet,
    properties: Arc<PlanProperties>,
}

impl WriteExec {
    pub fn new(destination: Arc<Destination>, input: Plan) -> Self {
        let report = Schema::new(vec![Field::new("file", DataType::Utf8, false)]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(report)),
            Partitioning::UnknownPartitioning(input.properties().partitioning.partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { destination, input, metrics: ExecutionPlanMetricsSet::new(), properties: Arc::new(properties) }
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Destination { target, shape, .. } = &*self.destination;
        let keys: Vec<_> = shape.partition_by.iter().map(|&key| shape.schema.field(key).name().as_str()).collect();
        write!(f, "WriteExec: target={target}, partition_by=[{}]", keys.join(", "))?;
        if shape.layout.buckets > 0 || !shape.layout.sort_by.is_empty() {
            write!(f, ", {}", shape.layout)
        } else {
            Ok(())
        }
    }
}

impl swathe_core::Operator for WriteExec {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Write
    }
}

swathe_core::register_operator!(WriteExec);

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "WriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    /// Files keep the order of their rows.
    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.input.properties().output_ordering().cloned().map(Into::into)]
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.destination.clone(), children.swap_remove(0))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (tasks, spilled) = (
            self.properties.partitioning.partition_count(),
            MetricBuilder::new(&self.metrics).spilled_bytes(partition),
        );
        let (destination, rows, schema) = (Arc::clone(&self.destination), self.input.schema(), self.schema());
        let input = self.input.execute(partition, Arc::clone(&context))?;
        let report = async move {
            let files = WriteTask::new(destination, &rows, tasks, &context, spilled)?.run(input).await?;
            let files = StringArray::from_iter_values(files.iter().map(|file| serde_json::json!(file).to_string()));
            Ok(RecordBatch::try_new(schema, vec![Arc::new(files)])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(report))))
    }
}

/// Carries the writing operator to workers.
#[derive(Debug)]
pub struct WriteCodec;

impl PhysicalExtensionCodec for WriteCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let destination =
            serde_json::from_slice(bytes).map_err(|error| internal_datafusion_err!("bad write: {error}"))?;
        let input = inputs.first().ok_or_else(|| internal_datafusion_err!("a write has no input"))?;
        Ok(Arc::new(WriteExec::new(Arc::new(destination), Arc::clone(input))))
    }

    fn try_encode(&self, plan: Plan, bytes: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        match plan.downcast_ref::<WriteExec>() {
            Some(write) => serde_json::to_writer(bytes, &*write.destination)
                .map_err(|error| write.destination.target.cannot_write(Internal, error)),
            None => not_impl_err!("{} cannot be sent to a worker", plan.name()),
        }
    }
}
