//! Operators as bytes, with what DataFusion's own encoding would lose.

mod window_options;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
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
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};

pub use window_options::restore_window;

use crate::Plan;

/// The codec that decodes them has to get its window functions from [`restore_window`].
pub fn encode(plan: Plan, codec: &dyn PhysicalExtensionCodec) -> Result<Vec<u8>> {
    Ok(physical_plan_to_bytes_with_proto_converter(plan, codec, &Encoder)?.into())
}

/// DataFusion's encoding, with subqueries' values put in and windows' options kept.
struct Encoder;

impl PhysicalProtoConverterExtension for Encoder {
    fn execution_plan_to_proto(&self, plan: &Plan, codec: &dyn PhysicalExtensionCodec) -> Result<PhysicalPlanNode> {
        let mut node = PhysicalPlanNode::try_from_physical_plan_with_converter(Arc::clone(plan), codec, self)?;
        window_options::record(plan, &mut node)?;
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
