use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::TryStreamExt;

use super::Destination;
use super::files::TaskFiles;

type Plan = Arc<dyn ExecutionPlan>;

/// Writes each partition of its input to files, and yields their names and row counts.
#[derive(Debug)]
pub(super) struct WriteExec {
    destination: Destination,
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl WriteExec {
    pub fn new(destination: Destination, input: Plan) -> Self {
        let report =
            Schema::new(vec![Field::new("file", DataType::Utf8, false), Field::new("rows", DataType::UInt64, false)]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(report)),
            Partitioning::UnknownPartitioning(input.properties().partitioning.partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { destination, input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.input.schema();
        let keys: Vec<_> = self.destination.partition_by.iter().map(|&key| schema.field(key).name().as_str()).collect();
        write!(f, "WriteExec: target={}, partition_by=[{}]", self.destination.target.display(), keys.join(", "))
    }
}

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
        let buffered = MemoryConsumer::new("WriteExec").with_can_spill(true).register(context.memory_pool());
        let mut files = TaskFiles::new(self.destination.clone(), &self.input.schema(), buffered);
        let mut input = self.input.execute(partition, context)?;
        let schema = self.schema();
        let report = async move {
            while let Some(batch) = input.try_next().await? {
                files.push(&batch)?;
            }
            let (names, rows): (Vec<_>, Vec<_>) = files.finish()?.into_iter().unzip();
            Ok(RecordBatch::try_new(
                schema,
                vec![Arc::new(StringArray::from(names)), Arc::new(UInt64Array::from(rows))],
            )?)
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
        Ok(Arc::new(WriteExec::new(destination, Arc::clone(input))))
    }

    fn try_encode(&self, plan: Plan, bytes: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        match plan.downcast_ref::<WriteExec>() {
            Some(write) => {
                serde_json::to_writer(bytes, &write.destination).map_err(|error| write.destination.failed(error))
            }
            None => not_impl_err!("{} cannot be sent to a worker", plan.name()),
        }
    }
}
