//! DataFusion 55 gives no way to ask a physical window for its `FILTER`, its `IGNORE NULLS`, or whether it was turned
//! round, and its serialiser drops all three. Each changes the answer. So before the physical plan is made, such a
//! function is wrapped in a type that remembers.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Case, NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::{
    AccumulatorArgs, ExpressionArgs, PartitionEvaluatorArgs, StateFieldsArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LimitEffect, LogicalPlan, PartitionEvaluator, ReversedUDAF,
    ReversedUDWF, Signature, WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;

use super::Function;
use crate::floats;

/// Moves the FILTER of an aggregate that ignores NULLs into its argument, as a CASE.
pub fn unfiltered(mut call: WindowFunction) -> WindowFunction {
    let name = call.fun.name();
    if (Function::named(name).skips_nulls() || [floats::MIN, floats::MAX].contains(&name))
        && let [argument] = &mut call.params.args[..]
        && let Some(filter) = call.params.filter.take()
    {
        *argument = Expr::Case(Case::new(None, vec![(filter, Box::new(std::mem::take(argument)))], None));
    }
    call
}

/// The same for one of a window's columns, which keeps its name.
fn unfiltered_column(column: Expr) -> Expr {
    match column.clone().unalias() {
        Expr::WindowFunction(call) if call.params.filter.is_some() => {
            Expr::from(unfiltered(*call)).alias(column.qualified_name().1)
        }
        _ => column,
    }
}

/// Wraps each window function of `plan` that has options or may be reversed.
pub fn record_options(plan: LogicalPlan) -> Result<LogicalPlan> {
    let wrap = |expr: Expr| {
        let Expr::WindowFunction(mut call) = expr else { return Ok(Transformed::no(expr)) };
        call.fun = match call.fun {
            WindowFunctionDefinition::AggregateUDF(function) if call.params.filter.is_some() => {
                Arc::new(AggregateUDF::from(Filtered(function))).into()
            }
            WindowFunctionDefinition::WindowUDF(function) if !Function::named(function.name()).is_ranking() => {
                let ignores_nulls = call.params.null_treatment == Some(NullTreatment::IgnoreNulls);
                Arc::new(WindowUDF::from(WithOptions { function, is_reversed: false, ignores_nulls })).into()
            }
            other => other,
        };
        Ok(Transformed::yes(Expr::WindowFunction(call)))
    };
    let in_windows = |node: LogicalPlan| match node {
        LogicalPlan::Window(_) => node.map_expressions(|column| unfiltered_column(column).transform_up(wrap)),
        _ => Ok(Transformed::no(node)),
    };
    plan.transform_up_with_subqueries(in_windows).data()
}

/// `function`, with the options that [`encode`](crate::encoding::encode) has put beside it.
pub fn restore_window(function: Arc<WindowUDF>, options: &[u8]) -> Arc<WindowUDF> {
    let &[is_reversed, ignores_nulls] = options else { return function };
    Arc::new(WithOptions { function, is_reversed: is_reversed != 0, ignores_nulls: ignores_nulls != 0 }.into())
}

/// A window function that is evaluated with these options, whatever its caller passes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct WithOptions {
    function: Arc<WindowUDF>,
    pub is_reversed: bool,
    pub ignores_nulls: bool,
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

    fn limit_effect(&self, args: &[Arc<dyn PhysicalExpr>]) -> LimitEffect {
        self.function.inner().limit_effect(args)
    }

    fn reverse_expr(&self) -> ReversedUDWF {
        match self.function.reverse_expr() {
            ReversedUDWF::Reversed(function) => {
                ReversedUDWF::Reversed(Arc::new(Self { function, is_reversed: !self.is_reversed, ..*self }.into()))
            }
            other => other,
        }
    }

    fn partition_evaluator(&self, args: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        let args =
            PartitionEvaluatorArgs::new(args.input_exprs(), args.input_fields(), self.is_reversed, self.ignores_nulls);
        self.function.partition_evaluator_factory(args)
    }
}

/// An aggregate whose window has a `FILTER`. The window applies the filter, and this computes what it wraps.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Filtered(Arc<AggregateUDF>);

impl AggregateUDFImpl for Filtered {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn window_function_schema_name(&self, params: &WindowFunctionParams) -> Result<String> {
        self.0.window_function_schema_name(params)
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(fields)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.create_sliding_accumulator(args)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.0.reverse_udf() {
            ReversedUDAF::Reversed(function) => ReversedUDAF::Reversed(Arc::new(Self(function).into())),
            other => other,
        }
    }
}
