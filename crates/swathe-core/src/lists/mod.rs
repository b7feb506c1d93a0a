//! `array_agg` and `string_agg`, in place of DataFusion's. Those keep a scalar for each value and each sort key, which
//! takes many times the memory that they report.

mod accumulator;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::functions_aggregate::{array_agg, string_agg};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, GroupsAccumulator, Signature,
};

use accumulator::Lists;

static AGGREGATES: LazyLock<[Arc<AggregateUDF>; 2]> = LazyLock::new(|| {
    [(array_agg::array_agg_udaf(), false), (string_agg::string_agg_udaf(), true)]
        .map(|(plain, joins)| Arc::new(ListAggregate { plain, joins }.into()))
});

/// The aggregates, for a session to register.
pub fn aggregates() -> &'static [Arc<AggregateUDF>] {
    &*AGGREGATES
}

/// The aggregate that replaces DataFusion's `function`, if one does.
pub(crate) fn replacement(function: &Arc<AggregateUDF>) -> Option<&'static Arc<AggregateUDF>> {
    AGGREGATES.iter().find(|own| own.inner().downcast_ref::<ListAggregate>().is_some_and(|own| own.plain == *function))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ListAggregate {
    plain: Arc<AggregateUDF>,
    /// Whether the result is the values joined into a text.
    joins: bool,
}

impl AggregateUDFImpl for ListAggregate {
    fn name(&self) -> &str {
        self.plain.name()
    }

    fn aliases(&self) -> &[String] {
        self.plain.aliases()
    }

    fn signature(&self) -> &Signature {
        self.plain.signature()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.plain.documentation()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.plain.return_type(types)
    }

    /// A list of the values, and one of each sort key.
    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |(position, item): (usize, &FieldRef)| {
            let name = format_state_name(args.name, &position.to_string());
            Arc::new(Field::new(name, DataType::new_list(item.data_type().clone(), true), true))
        };
        Ok(args.input_fields.iter().take(1).chain(args.ordering_fields).enumerate().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Lists::new(&args, self.joins, 1)?))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.plain.create_sliding_accumulator(args)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Lists::new(&args, self.joins, 0)?))
    }

    /// It sorts each group itself, so it asks for no order.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.plain.supports_null_handling_clause()
    }
}
