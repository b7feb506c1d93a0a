//! Estimates a filter's selectivity and a column's distinct values, from samples and min/max statistics.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{conjunction, split_conjunction};

use super::Expr;
use super::estimate::{Estimate, number};
use swathe_core::{Plan, Sampler, columns_of};

/// The selectivity assumed for an unknown condition. The next constant is that of an equality.
pub(super) const UNKNOWN_FILTER: f64 = 0.3;
const UNKNOWN_EQUALITY: f64 = 0.1;
/// Fewer rows than this are not worth opening a file for.
const FEW_ROWS: f64 = 4.0;
/// Distinct values are counted among at most this many rows of a sample.
const MAX_COUNTED_ROWS: usize = 8192;

/// The share of `input`'s rows that pass `predicate`.
pub(super) fn of(predicate: &Expr, input: &Plan, known: &Estimate, sampler: &dyn Sampler) -> f64 {
    let (guess, by_ranges) = (guess(predicate, known), by_ranges(predicate, known));
    match (known.rows > FEW_ROWS).then(|| sampled(predicate, input, sampler)).flatten() {
        // In sorted data, the matching range can fall entirely between the sampled rows.
        Some((0, tried)) => by_ranges.map_or(guess.min(0.5 / tried as f64), |_| guess),
        Some((passed, tried)) => passed as f64 / tried as f64,
        None => guess,
    }
}

/// For each column, how many of its distinct values pass the parts of `predicate` that read it alone.
pub(super) fn remaining_values(predicate: &Expr, known: &Estimate) -> Vec<f64> {
    let mut conditions = HashMap::<_, Vec<_>>::new();
    for condition in split_conjunction(predicate) {
        if let [column] = columns_of(condition)[..] {
            conditions.entry(column).or_default().push(Arc::clone(condition));
        }
    }
    let mut remaining = Vec::from_iter(known.columns.iter().map(|values| values.remaining));
    for (column, own) in conditions {
        remaining[column] = remaining[column].min(known.columns[column].most * guess(&conjunction(own), known));
    }
    remaining
}

fn sampled(predicate: &Expr, input: &Plan, sampler: &dyn Sampler) -> Option<(usize, usize)> {
    let columns = columns_of(predicate);
    (!columns.is_empty() && !predicate.exists(|expr| Ok(expr.is_volatile_node())).ok()?).then_some(())?;
    let rows = sampler.sample(input, &columns)?;
    let predicate = ProjectionExprs::from_indices(&columns, &input.schema()).project_expr(predicate).ok()?;
    let passes = predicate.evaluate(&rows).ok()?.into_array(rows.num_rows()).ok()?;
    Some((passes.as_boolean_opt()?.true_count(), rows.num_rows()))
}

/// For a comparison of a column with a literal: the column, and the share of its range that is ruled out.
fn ruled_out_share(condition: &Expr, known: &Estimate) -> Option<(usize, f64)> {
    let binary = condition.downcast_ref::<BinaryExpr>()?;
    let column = binary.left().downcast_ref::<Column>()?.index();
    let (value, (least, most)) =
        (number(binary.right().downcast_ref::<Literal>()?.value())?, known.columns[column].range?);
    let below = ((value - least) / (most - least).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
    match binary.op() {
        Operator::Lt | Operator::LtEq => Some((column, 1.0 - below)),
        Operator::Gt | Operator::GtEq => Some((column, below)),
        _ => None,
    }
}

/// The selectivity of the conjuncts that compare a column with a literal, if there are any.
fn by_ranges(predicate: &Expr, known: &Estimate) -> Option<f64> {
    let mut left = std::collections::BTreeMap::new();
    for (column, ruled_out) in
        split_conjunction(predicate).into_iter().filter_map(|condition| ruled_out_share(condition, known))
    {
        *left.entry(column).or_insert(1.0) -= ruled_out;
    }
    left.into_values().map(|share: f64| share.max(1e-4)).reduce(|a, b| a * b)
}

fn guess(predicate: &Expr, known: &Estimate) -> f64 {
    let others =
        split_conjunction(predicate).into_iter().filter(|condition| ruled_out_share(condition, known).is_none());
    by_ranges(predicate, known).unwrap_or(1.0) * others.map(|condition| guess_one(condition, known)).product::<f64>()
}

fn guess_one(condition: &Expr, known: &Estimate) -> f64 {
    let one_value = |expr: &Expr| match known.values(expr) {
        values if values.is_whole && values.range.is_some() => 1.0 / values.most,
        _ => UNKNOWN_EQUALITY,
    };
    let unless = |negated: bool, share: f64| if negated { 1.0 - share } else { share };
    if let Some(binary) = condition.downcast_ref::<BinaryExpr>() {
        return match binary.op() {
            Operator::Or => (guess(binary.left(), known) + guess(binary.right(), known)).min(1.0),
            Operator::Eq | Operator::NotEq => {
                unless(*binary.op() == Operator::NotEq, one_value(binary.left()).min(0.5))
            }
            // A bound on a computed column, as in HAVING, is mostly there to pick out a few.
            _ if binary.right().is::<Literal>() && known.values(binary.left()).origin.is_none() => {
                UNKNOWN_EQUALITY / 2.0
            }
            _ => UNKNOWN_FILTER,
        };
    }
    if let Some(list) = condition.downcast_ref::<InListExpr>() {
        return unless(list.negated(), (one_value(list.expr()) * list.list().len() as f64).min(0.8));
    }
    if let Some(like) = condition.downcast_ref::<LikeExpr>() {
        return unless(like.negated(), UNKNOWN_EQUALITY);
    }
    match condition.downcast_ref::<NotExpr>() {
        Some(not) => (1.0 - guess(not.arg(), known)).max(UNKNOWN_EQUALITY),
        None if condition.is::<IsNotNullExpr>() => 1.0,
        None => UNKNOWN_FILTER,
    }
}

/// Estimates the distinct values in a column of `rows` rows, from a `sample` that consists of consecutive runs.
pub(super) fn distinct(sample: &ArrayRef, rows: f64, is_whole: bool) -> Option<f64> {
    let sample = sample.slice(0, sample.len().min(MAX_COUNTED_ROWS));
    let mut hashes = vec![0; sample.len()];
    create_hashes([&sample], &RandomState::with_seed(0), &mut hashes).ok()?;
    hashes.dedup();
    let by_runs = rows * hashes.len() as f64 / sample.len() as f64;
    let mut counts = HashMap::<u64, usize>::new();
    hashes.into_iter().for_each(|hash| *counts.entry(hash).or_default() += 1);
    // Chao's estimate, from the values that were seen once and twice. With too few repeats it says nothing.
    let [once, twice] = [1, 2].map(|times| counts.values().filter(|count| **count == times).count() as f64);
    let says_much = !is_whole && counts.len() as f64 - once >= 1.0;
    Some(if says_much { by_runs.min(counts.len() as f64 + once * once / (2.0 * twice.max(1.0))) } else { by_runs })
}
