//! Serialises physical plans, keeping what DataFusion's own encoding would lose.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{ScalarValue, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion_proto::bytes::physical_plan_to_bytes_with_proto_converter;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};

use crate::Plan;
use crate::windows::{WindowCall, aggregate_of, windows_of};

/// Serialises `plan`. The decoding codec must get its window functions from [`crate::windows::restore_window`].
pub fn encode(plan: Plan, codec: &dyn PhysicalExtensionCodec) -> Result<Vec<u8>> {
    Ok(physical_plan_to_bytes_with_proto_converter(plan, codec, &Encoder)?.into())
}

/// DataFusion's encoding, except that scalar subqueries become their values and window options are kept.
struct Encoder;

impl PhysicalProtoConverterExtension for Encoder {
    fn execution_plan_to_proto(&self, plan: &Plan, codec: &dyn PhysicalExtensionCodec) -> Result<PhysicalPlanNode> {
        let mut node = PhysicalPlanNode::try_from_physical_plan_with_converter(Arc::clone(plan), codec, self)?;
        add_window_options(plan, &mut node)?;
        Ok(node)
    }

    fn physical_expr_to_proto(
        &self,
        expr: &Arc<dyn PhysicalExpr>,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        if !expr.is::<ScalarSubqueryExpr>() {
            return serialize_physical_expr_with_converter(expr, codec, self);
        }
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let value = match expr.evaluate(&no_rows) {
            Ok(ColumnarValue::Scalar(value)) => value,
            // The plan is only being checked, and its subqueries have yet to run.
            _ => ScalarValue::try_new_null(&expr.data_type(no_rows.schema_ref())?)?,
        };
        serialize_physical_expr_with_converter(&lit(value), codec, self)
    }

    fn proto_to_execution_plan(
        &self,
        node: &PhysicalPlanNode,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Plan> {
        self.default_proto_to_execution_plan(node, context)
    }

    fn proto_to_physical_expr(
        &self,
        node: &PhysicalExprNode,
        schema: &Schema,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        self.default_proto_to_physical_expr(node, schema, context)
    }
}

/// Adds `IGNORE NULLS` and the reversal of each of `plan`'s window functions to its encoding. An aggregate that has
/// `FILTER` or is reversed is refused, so its plan runs in the client.
fn add_window_options(plan: &Plan, node: &mut PhysicalPlanNode) -> Result<()> {
    let encoded = match &mut node.physical_plan_type {
        Some(PhysicalPlanType::Window(encoded)) => encoded,
        // DataFusion encodes the inputs of an operator that is not its own without calling the `Encoder`.
        Some(PhysicalPlanType::Extension(own)) => {
            let mut inputs = plan.children().into_iter().zip(&mut own.inputs);
            return inputs.try_for_each(|(input, encoded)| add_window_options(input, encoded));
        }
        _ => return Ok(()),
    };
    for (window, encoded) in windows_of(plan).iter().zip(&mut encoded.window_expr) {
        match WindowCall::physical(window.as_ref()) {
            Some(call) if aggregate_of(window.as_ref()).is_none() => {
                encoded.fun_definition = Some([call.is_reversed, call.ignores_nulls].map(u8::from).to_vec());
            }
            Some(call) if !call.is_filtered && !call.is_reversed => {}
            _ => return not_impl_err!("the window {} cannot be sent to a worker", window.name()),
        }
    }
    Ok(())
}
