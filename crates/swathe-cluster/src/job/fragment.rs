//! The operator that hides a stage's operators from Ballista, and the codec for the plans that contain it.

use std::fmt;
use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, Partitioning, PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf;
use prost::Message;
use swathe_core::{Demand, OperatorKind, Plan};
use swathe_plan::Engine;
use swathe_plan::stages::{Fragment, Input};

/// The first bytes of our own encodings. No message of Ballista's starts with either, since protobuf has no field 0.
const MARK: u8 = 0;
const SCAN_MARK: u8 = 1;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SealedFragment {
    #[prost(bytes = "vec", tag = "1")]
    pub operators: Vec<u8>,
    #[prost(message, required, tag = "2")]
    schema: protobuf::Schema,
    /// For each input, whether it is broadcast or gathered, so that every task reads all of it.
    #[prost(bool, repeated, tag = "3")]
    pub gathered: Vec<bool>,
    /// The name of the device that the client asked for.
    #[prost(string, tag = "4")]
    device: String,
    #[prost(bool, tag = "5")]
    pub strict: bool,
    /// Whether it reads a cached table, or partitions that workers hold.
    #[prost(bool, tag = "6")]
    pub cached: bool,
    /// For each input, whether an operator keeps its rows in memory, as a join does with its build side.
    #[prost(bool, repeated, tag = "7")]
    pub held: Vec<bool>,
    /// For each input, whether a skewed partition of it may be split among tasks.
    #[prost(bool, repeated, tag = "8")]
    pub divisible: Vec<bool>,
    /// A summary of its operators, for the dashboard.
    #[prost(string, tag = "9")]
    pub title: String,
    /// Whether a task that runs again may give other rows.
    #[prost(bool, tag = "10")]
    pub varies: bool,
    /// Whether the partitions of its shuffles may be merged.
    #[prost(bool, tag = "11")]
    pub mergeable: bool,
}

impl SealedFragment {
    pub fn demand(&self) -> Demand {
        Demand { device: self.device.parse().unwrap_or_default(), strict: self.strict }
    }
}

/// A fragment's operators as bytes, which only a worker decodes. Its children are the fragment's inputs. Ballista
/// restricts each to a task's partitions, unless it is required as a single partition.
#[derive(Debug)]
pub(crate) struct FragmentExec {
    pub sealed: Arc<SealedFragment>,
    pub inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl FragmentExec {
    pub fn seal(fragment: &Fragment, operators: Vec<u8>, demand: Demand, inputs: Vec<Plan>) -> Result<Self> {
        let schema = fragment.plan.schema();
        let gathered = fragment.inputs.iter().map(|input| matches!(input, Input::Gather(_))).collect();
        let cached =
            swathe_core::operators(&fragment.plan).into_iter().any(|plan| OperatorKind::of(plan).reads_held_rows());
        let (device, strict) = (demand.device.to_string(), demand.strict);
        let (held, divisible, title) = (fragment.held_inputs(), fragment.divisible_inputs(), fragment.title());
        let written = schema.as_ref().try_into()?;
        let (varies, mergeable) = (fragment.may_vary(), fragment.can_merge_partitions());
        let sealed = SealedFragment {
            operators,
            schema: written,
            gathered,
            device,
            strict,
            cached,
            held,
            divisible,
            title,
            varies,
            mergeable,
        };
        Ok(Self::new(Arc::new(sealed), schema, inputs))
    }

    fn new(sealed: Arc<SealedFragment>, schema: SchemaRef, inputs: Vec<Plan>) -> Self {
        let divided = inputs.iter().zip(&sealed.gathered).find(|(_, gathered)| !**gathered);
        let partitions = divided.map_or(1, |(input, _)| input.properties().partitioning.partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        Self { sealed, inputs, properties: Arc::new(properties) }
    }
}

impl DisplayAs for FragmentExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for FragmentExec {
    fn name(&self) -> &str {
        "FragmentExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let needed =
            |&gathered| if gathered { Distribution::SinglePartition } else { Distribution::UnspecifiedDistribution };
        InputDistributionRequirements::new(self.sealed.gathered.iter().map(needed).collect())
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(Arc::clone(&self.sealed), self.schema(), children)))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a fragment was run without being opened")
    }
}

/// Encodes Ballista's operators, [`FragmentExec`], and Swathe's own scans.
#[derive(Debug)]
pub(crate) struct ClusterCodec {
    ballista: BallistaPhysicalExtensionCodec,
    engine: Arc<dyn PhysicalExtensionCodec>,
}

impl ClusterCodec {
    pub fn new(engine: &Engine) -> Self {
        Self { ballista: BallistaPhysicalExtensionCodec::default(), engine: Arc::clone(&engine.codec) }
    }
}

impl PhysicalExtensionCodec for ClusterCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let sealed = match bytes {
            [MARK, sealed @ ..] => sealed,
            [SCAN_MARK, scan @ ..] => return self.engine.try_decode(scan, inputs, context, converter),
            _ => return self.ballista.try_decode(bytes, inputs, context, converter),
        };
        let sealed =
            SealedFragment::decode(sealed).map_err(|error| internal_datafusion_err!("bad fragment: {error}"))?;
        let schema = Arc::new((&sealed.schema).try_into()?);
        Ok(Arc::new(FragmentExec::new(Arc::new(sealed), schema, inputs.to_vec())))
    }

    fn try_encode(
        &self,
        plan: Plan,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if plan.is::<DataSourceExec>() {
            bytes.push(SCAN_MARK);
            return self.engine.try_encode(plan, bytes, converter);
        }
        let Some(fragment) = plan.downcast_ref::<FragmentExec>() else {
            return self.ballista.try_encode(plan, bytes, converter);
        };
        bytes.push(MARK);
        bytes.extend(fragment.sealed.encode_to_vec());
        Ok(())
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        self.engine.try_encode_udf(function, bytes)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.engine.try_decode_udf(name, bytes)
    }
}
