//! What DataFusion 55 drops when it serialises a window: `IGNORE NULLS`, the note that it turned the window round
//! to share a sort, and `FILTER`. Each changes the answer. The first two are carried here. A plan with the third
//! is refused, and so runs in the client.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{internal_err, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, WindowUDF, WindowUDFImpl};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion_proto::protobuf::PhysicalPlanNode;
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;

use crate::{Plan, has_filter};

/// Adds the options of `plan`'s windows, if it has any, to its encoding.
pub(super) fn record(plan: &Plan, node: &mut PhysicalPlanNode) -> Result<()> {
    let Some(PhysicalPlanType::Window(encoded)) = &mut node.physical_plan_type else { return Ok(()) };
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    let windows = bounded.or(plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr)).unwrap_or_default();
    // The fields are private and have no accessors, so they are read from the debug form.
    for (window, encoded) in windows.iter().zip(&mut encoded.window_expr) {
        if let Some(standard) = window.as_any().downcast_ref::<StandardWindowExpr>() {
            let fields = format!("{:?}", standard.get_standard_func_expr());
            let Some((_, last_two)) = fields.rsplit_once("is_reversed: ") else {
                return internal_err!("no options in {fields}");
            };
            let options = [last_two.starts_with("true"), last_two.contains("ignore_nulls: true")];
            encoded.fun_definition = Some(options.map(u8::from).to_vec());
        } else if has_filter(window.as_ref()) || format!("{window:?}").contains("is_reversed: true") {
            return not_impl_err!("the window {} cannot be sent to a worker", window.name());
        }
    }
    Ok(())
}

/// `function`, with the options that were encoded beside it.
pub fn restore_window(function: Arc<WindowUDF>, options: &[u8]) -> Arc<WindowUDF> {
    let &[reversed, ignore_nulls] = options else { return function };
    Arc::new(WithOptions { function, reversed: reversed != 0, ignore_nulls: ignore_nulls != 0 }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WithOptions {
    function: Arc<WindowUDF>,
    reversed: bool,
    ignore_nulls: bool,
}

impl WindowUDFImpl for WithOptions {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn expressions(&self, args: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.function.expressions(args)
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.function.field(args)
    }

    fn sort_options(&self) -> Option<SortOptions> {
        self.function.sort_options()
    }

    fn partition_evaluator(&self, args: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        let args =
            PartitionEvaluatorArgs::new(args.input_exprs(), args.input_fields(), self.reversed, self.ignore_nulls);
        self.function.partition_evaluator_factory(args)
    }
}
