//! Empties the partitions that a layout shows to have no row for a filter.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue, Statistics};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use swathe_plan::floats::comparable;
use swathe_table::buckets_of;

use super::Lowering;
use super::parts::{Lie, Parts};
use crate::divisions::Divisions;
use crate::run::Recipe;

/// Of the values of several keys.
const MOST_COMBINATIONS: usize = 100_000;

impl Lowering<'_> {
    /// The filters are still to be applied.
    pub(super) fn pruned(&self, parts: Parts, filters: &[Expr]) -> Parts {
        let kept = match &parts.lie {
            Lie::Hash(columns) => {
                self.on_keys(&parts, filters, columns).and_then(|filter| by_hash(&parts, columns, &filter))
            }
            Lie::Range(own) => {
                self.on_keys(&parts, filters, &[own.keys[0].column]).and_then(|filter| by_range(&parts, own, filter))
            }
            Lie::Plain | Lie::Mapped(_) => None,
        };
        // A preview has sampled no divisions.
        let is_known = !matches!(&parts.lie, Lie::Range(own) if self.previews && own.values.num_rows() == 0);
        let Some(kept) = kept.filter(|kept| is_known && kept.contains(&false)) else { return parts };
        let line = format!("prune to {} of {} partitions", kept.iter().filter(|kept| **kept).count(), kept.len());
        let (schema, recipe) = (Arc::clone(parts.schema()), Recipe::Only(parts.source.clone(), kept));
        parts.remade(&schema, recipe).thinned().told(line)
    }

    /// Those of `filters` that read nothing but `keys`, with floats as they are in divisions.
    fn on_keys(&self, parts: &Parts, filters: &[Expr], keys: &[usize]) -> Option<Arc<dyn PhysicalExpr>> {
        let is_key = |column: &&Column| parts.schema().index_of(&column.name).is_ok_and(|at| keys.contains(&at));
        let filter = conjunction(filters.iter().filter(|filter| filter.column_refs().iter().all(is_key)).cloned())?;
        let plain = |expr| {
            Ok(Transformed::yes(match expr {
                Expr::Column(column) => Column::new_unqualified(column.name).into(),
                Expr::Literal(value, notes) if value.data_type().is_floating() => {
                    Expr::Literal(ScalarValue::try_from_array(&comparable(&value.to_array()?), 0)?, notes)
                }
                other => other,
            }))
        };
        let schema = DFSchema::try_from(Arc::clone(parts.schema())).ok()?;
        self.state.create_physical_expr(filter.transform_up(plain).ok()?.data, &schema).ok()
    }
}

fn by_hash(parts: &Parts, columns: &[usize], filter: &Arc<dyn PhysicalExpr>) -> Option<Vec<bool>> {
    let (known, mut combinations) = (LiteralGuarantee::analyze(filter), vec![Vec::new()]);
    for field in columns.iter().map(|column| parts.schema().field(*column)) {
        let values =
            &known.iter().find(|one| one.guarantee == Guarantee::In && one.column.name == *field.name())?.literals;
        if combinations.len() * values.len() > MOST_COMBINATIONS {
            return None;
        }
        let longer = |start: &Vec<_>| values.iter().map(|value| [&start[..], &[value]].concat()).collect::<Vec<_>>();
        combinations = combinations.iter().flat_map(longer).collect();
    }
    let key = |part: usize| ScalarValue::iter_to_array(combinations.iter().map(|values| values[part].clone())).ok();
    let keys = (0..columns.len()).map(key).collect::<Option<Vec<_>>>()?;
    let buckets: HashSet<_> = buckets_of(&keys, parts.count() as u32).ok()?.into_iter().collect();
    Some((0..parts.count() as u32).map(|bucket| buckets.contains(&bucket)).collect())
}

/// By the first key. A division that is NULL bounds nothing.
fn by_range(parts: &Parts, divisions: &Divisions, filter: Arc<dyn PhysicalExpr>) -> Option<Vec<bool>> {
    let (key, values, schema) = (divisions.keys[0], divisions.values.column(0), Arc::clone(parts.schema()));
    let bound = |division: Option<usize>| {
        let value =
            division.filter(|at| *at < values.len()).and_then(|at| ScalarValue::try_from_array(values, at).ok());
        // With a bound of no type among them, DataFusion would drop all.
        value.or_else(|| ScalarValue::try_new_null(values.data_type()).ok()).map_or(Precision::Absent, Precision::Exact)
    };
    let statistics = |partition: usize| {
        let (mut statistics, [start, end]) =
            (Statistics::new_unknown(&schema), [partition.checked_sub(1), Some(partition)].map(bound));
        let own = &mut statistics.column_statistics[key.column];
        (own.min_value, own.max_value) = if key.descending { (end, start) } else { (start, end) };
        Arc::new(statistics)
    };
    let pruner = PruningPredicateBuilder::new().with_file_schema(Arc::clone(&schema)).build(filter)?;
    pruner.prune(&PrunableStatistics::new((0..parts.count()).map(statistics).collect(), Arc::clone(&schema))).ok()
}
