//! Lowers an aggregation.
//!
//! A quantile needs its group's values in order. So a window below the aggregation sorts them, and gives every row of the
//! group the result.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, AggregateOutputMode, PhysicalGroupBy};

use super::trial::{ROWS, Rows};
use super::windows::WindowBuilder;
use crate::codegen::{GroupInput, GroupLayout, Origin, Target, generate_trial};
use crate::ir::{Expr, Grouping, GroupingBuilder, GroupingSet, Window, column, kind_of, literal, only_where};
use crate::support::{self, Aggregate, MAX_KEYS, Unsupported, ValueKind};

/// From the input of `first` to the output of `last`: one aggregation, or its partial and its final step. The windows come
/// before it, the lowest first.
pub(super) fn aggregation(first: &AggregateExec, last: &AggregateExec) -> Result<(Vec<Window>, Grouping), Unsupported> {
    if last.limit_options().is_some_and(|limit| limit.descending.is_none()) {
        return Err("an aggregation that stops at a LIMIT is quicker in small batches".into());
    }
    let (by, input, output) = (first.group_expr(), first.input().schema(), last.schema());
    if by.num_group_exprs() >= MAX_KEYS {
        return Err(format!("there are {MAX_KEYS} keys or more"));
    }
    let takes_states = first.mode().input_mode() == AggregateInputMode::Partial;
    let gives_states = last.mode().output_mode() == AggregateOutputMode::Partial;
    if takes_states && gives_states {
        return Err("it merges states that the CPU's planner moved below a join".into());
    }
    let (mut keys, mut sets) = (by.input_exprs(), Vec::new());
    if by.has_grouping_set() {
        let number = output.field(keys.len()).data_type();
        sets = grouping_sets(by, number)?;
        keys.push(lit(ScalarValue::new_zero(number).map_err(|error| error.to_string())?));
    }

    let calls = || first.aggr_expr().iter().zip(first.filter_expr());
    let is_quantile = |call: &AggregateFunctionExpr| {
        let is_whole = !takes_states && !gives_states && sets.is_empty() && !call.is_distinct();
        is_whole && matches!(support::aggregate(call.fun().name()), Ok(Aggregate::Quantile))
    };
    let quantiles = calls().filter(|(call, _)| is_quantile(call)).map(|(call, filter)| Quantile::of(call, filter));
    let quantiles = quantiles.collect::<Result<Vec<_>, _>>()?;
    let (windows, schema) = quantile_windows(&quantiles, &keys, &input)?;

    let keys = keys.iter().map(|key| Ok((Arc::clone(key), kind_of(key, &schema)?)));
    let mut builder = GroupingBuilder::new(keys.collect::<Result<_, Unsupported>>()?, &schema);
    (builder.next_state_column, builder.gives_states) = (takes_states.then_some(by.num_group_exprs()), gives_states);
    let mut next_quantile = input.fields().len()..;
    for (call, filter) in calls() {
        match is_quantile(call) {
            true => builder.add_repeated(next_quantile.next().unwrap_or(0))?,
            false => builder.add(call, filter.clone())?,
        }
    }
    let grouping = Grouping { sets, ..builder.finish(&ValueKind::of_each(&output)?[by.num_group_exprs()..])? };

    let rows = Rows { schema: &schema, from: windows.is_empty().then_some(first.input()) };
    for each in grouping.distinct.iter().chain([&grouping]) {
        rows.trial(&[], Target::Groups(each, GroupInput::Rows, 0))?;
    }
    let layout = GroupLayout::stored(&grouping, grouping.keys.iter().map(|_| None));
    generate_trial(Origin::Groups(&grouping, &layout), &[], ROWS)?;
    Ok((windows, grouping))
}

/// As in DataFusion, a set's number has a bit for each dropped key, and above those how often the same set came before.
/// What differs between sets is literals, so they share a kernel.
fn grouping_sets(by: &PhysicalGroupBy, number_type: &DataType) -> Result<Vec<GroupingSet>, Unsupported> {
    let set = |(position, is_dropped): (usize, &Vec<bool>)| {
        let repeats = by.groups()[..position].iter().filter(|earlier| *earlier == is_dropped).count();
        let number = is_dropped.iter().fold(repeats as u64, |number, &bit| number << 1 | u64::from(bit));
        let number = ScalarValue::from(number).cast_to(number_type).map_err(|error| error.to_string())?;
        let keys = is_dropped.iter().enumerate().map(|(key, is_dropped)| only_where(lit(!is_dropped), column(key)));
        Ok(GroupingSet {
            is_dropped: is_dropped.clone(),
            keys: keys.chain([Ok(lit(number))]).collect::<Result<_, _>>()?,
        })
    };
    by.groups().iter().enumerate().map(set).collect()
}

struct Quantile {
    order: PhysicalSortExpr,
    /// `None` for a median.
    fraction: Option<f64>,
    result: DataType,
}

impl Quantile {
    fn of(call: &AggregateFunctionExpr, filter: &Option<Expr>) -> Result<Self, Unsupported> {
        let arguments = call.expressions();
        let fraction = match arguments.get(1).map(literal) {
            None => None,
            Some(Some(&ScalarValue::Float64(Some(fraction @ 0.0..=1.0)))) => Some(fraction),
            Some(_) => return Err("a percentile's fraction is no literal from 0 to 1".into()),
        };
        let value = Arc::clone(arguments.first().ok_or("an aggregate has no argument")?);
        let value = filter.iter().try_fold(value, |value, filter| only_where(Arc::clone(filter), value))?;
        let descending = fraction.is_some() && call.order_bys().first().is_some_and(|key| key.options.descending);
        let order = PhysicalSortExpr::new(value, SortOptions { descending, nulls_first: false });
        Ok(Self { order, fraction, result: call.field().data_type().clone() })
    }
}

/// Also gives the schema of `input` with a column for each quantile.
fn quantile_windows(
    quantiles: &[Quantile],
    keys: &[Expr],
    input: &Schema,
) -> Result<(Vec<Window>, Schema), Unsupported> {
    let (mut windows, mut fields) = (Vec::new(), input.fields().to_vec());
    for alike in quantiles.chunk_by(|a, b| a.order == b.order) {
        let schema = Schema::new(fields.clone());
        let mut builder = WindowBuilder::new(&schema);
        for Quantile { order, fraction, result } in alike {
            builder.add_quantile(&order.expr, *fraction, ValueKind::of(result)?);
            fields.push(Arc::new(Field::new("", result.clone(), true)));
        }
        windows.push(builder.finish(keys, std::slice::from_ref(&alike[0].order), &[])?);
    }
    Ok((windows, Schema::new(fields)))
}
