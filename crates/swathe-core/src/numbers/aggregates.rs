//! The aggregates that replace DataFusion's of the same names. Each keeps that one's signature, and uses it for the
//! types and frames in which it is right.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;
use datafusion::functions_aggregate::{average, percentile_cont, stddev, sum, variance};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, GroupsAccumulator, ReversedUDAF, Signature,
};

use super::percentiles::{self, Percentiles};
use super::sliding::{SlidingFloats, Statistic};
use super::totals::{DistinctTotal, GroupTotals, OneTotal, Total};

static AGGREGATES: LazyLock<[Arc<AggregateUDF>; 7]> = LazyLock::new(|| {
    let spread = |sample, root| Some(Statistic::Variance { sample, root });
    [
        (sum::sum_udaf(), Some(Statistic::Sum)),
        (average::avg_udaf(), Some(Statistic::Mean)),
        (variance::var_samp_udaf(), spread(true, false)),
        (variance::var_pop_udaf(), spread(false, false)),
        (stddev::stddev_udaf(), spread(true, true)),
        (stddev::stddev_pop_udaf(), spread(false, true)),
        (percentile_cont::percentile_cont_udaf(), None),
    ]
    .map(|(plain, statistic)| Arc::new(Replacement { plain, statistic }.into()))
});

/// The aggregates, for a session to register.
pub fn aggregates() -> &'static [Arc<AggregateUDF>] {
    &*AGGREGATES
}

/// The aggregate that replaces `function`, or else `function` itself.
pub fn own_aggregate(function: &Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    let replaces =
        |own: &&Arc<AggregateUDF>| own.inner().downcast_ref::<Replacement>().is_some_and(|own| own.plain == *function);
    Arc::clone(AGGREGATES.iter().find(replaces).or_else(|| crate::lists::replacement(function)).unwrap_or(function))
}

/// What `function` computes, if it is one of Swathe's sums, means and variances.
pub fn statistic_of(function: &AggregateUDF) -> Option<Statistic> {
    function.inner().downcast_ref::<Replacement>()?.statistic
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Replacement {
    plain: Arc<AggregateUDF>,
    /// `None` for a percentile.
    statistic: Option<Statistic>,
}

impl Replacement {
    fn total(&self, input: &[FieldRef], result: &DataType) -> Option<Total> {
        let statistic = self.statistic.filter(|statistic| matches!(statistic, Statistic::Sum | Statistic::Mean))?;
        Total::of(statistic == Statistic::Mean, input.first()?.data_type(), result)
    }
}

impl AggregateUDFImpl for Replacement {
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

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        match self.total(args.input_fields, args.return_type()) {
            Some(total) => Ok(total.state_fields(args.name, args.is_distinct)),
            None if self.statistic.is_none() => Ok(percentiles::state_fields(args.name)),
            None => self.plain.state_fields(args),
        }
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self.total(args.expr_fields, args.return_type()) {
            Some(total) if args.is_distinct => Box::new(DistinctTotal::new(total)),
            Some(total) => Box::new(OneTotal::new(total)),
            None if self.statistic.is_none() => Box::new(Percentiles::new(&args, 1)?),
            None => self.plain.accumulator(args)?,
        })
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let is_of_floats = args.expr_fields.first().is_some_and(|field| *field.data_type() == DataType::Float64);
        match self.statistic {
            Some(statistic) if is_of_floats && !args.is_distinct => Ok(Box::new(SlidingFloats::new(statistic))),
            Some(_) if self.total(args.expr_fields, args.return_type()).is_none() => {
                self.plain.create_sliding_accumulator(args)
            }
            _ => self.accumulator(args),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        match self.total(args.expr_fields, args.return_type()) {
            Some(_) => !args.is_distinct,
            None => self.statistic.is_none() || self.plain.groups_accumulator_supported(args),
        }
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match self.total(args.expr_fields, args.return_type()) {
            Some(total) => Box::new(GroupTotals::new(total)),
            None if self.statistic.is_none() => Box::new(Percentiles::new(&args, 0)?),
            None => self.plain.create_groups_accumulator(args)?,
        })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.plain.order_sensitivity()
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.plain.reverse_udf()
    }

    fn supports_within_group_clause(&self) -> bool {
        self.plain.supports_within_group_clause()
    }
}
