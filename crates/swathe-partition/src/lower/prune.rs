//! Partition pruning: skips the partitions in which, given the partitioning, no row can pass a filter.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue, Statistics};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use swathe_core::buckets::buckets_of;
use swathe_core::floats::scalar_key;

use super::Lowering;
use crate::divisions::Divisions;
use crate::node::{has_subquery, without_float_key};
use crate::partition_set::{PartitionSet, PartitionedBy};
use crate::run::PartitionOp;

/// The most combinations of key values that are hashed to find the matching partitions.
const MAX_COMBINATIONS: usize = 100_000;

impl Lowering<'_> {
    /// Empties the partitions that cannot match `filters`. The caller must still apply the filters to the rest.
    pub(super) fn pruned(&self, parts: PartitionSet, schema: &DFSchema, filters: &[Expr]) -> PartitionSet {
        let keys = match &parts.partitioning {
            PartitionedBy::Hash(columns) => columns.clone(),
            PartitionedBy::Range(divisions) => vec![divisions.keys[0].column],
            PartitionedBy::Unknown | PartitionedBy::Mapped(_) => return parts,
        };
        let numbered = numbered(parts.schema());
        let kept = self.on_keys(schema, &numbered, filters, &keys).and_then(|filter| match &parts.partitioning {
            PartitionedBy::Range(divisions) => by_range(parts.count(), &numbered, divisions, filter),
            _ => by_hash(parts.count(), &numbered, &keys, &filter),
        });
        // A preview has sampled no divisions.
        let is_known = match &parts.partitioning {
            PartitionedBy::Range(divisions) => !self.previews || divisions.values.num_rows() > 0,
            _ => true,
        };
        let Some(kept) = kept.filter(|kept| is_known && kept.contains(&false)) else { return parts };
        let line = format!("prune to {} of {} partitions", kept.iter().filter(|kept| **kept).count(), kept.len());
        let (schema, op) = (Arc::clone(parts.schema()), PartitionOp::Pruned(parts.source.clone(), kept));
        parts.with_op(&schema, op).filtered().with_explain(line)
    }

    /// The conjuncts of `filters` that read only `keys`, rewritten over `numbered`, with floats normalised as in
    /// divisions.
    fn on_keys(
        &self,
        schema: &DFSchema,
        numbered: &SchemaRef,
        filters: &[Expr],
        keys: &[usize],
    ) -> Option<Arc<dyn PhysicalExpr>> {
        let is_key = |column: &&Column| schema.maybe_index_of_column(column).is_some_and(|at| keys.contains(&at));
        let is_on_keys = |part: &&Expr| !has_subquery(part) && part.column_refs().iter().all(is_key);
        let filter = conjunction(filters.iter().flat_map(split_conjunction).filter(is_on_keys).cloned())?;
        let plain = |expr| {
            Ok(Transformed::yes(match expr {
                Expr::Column(column) => Column::new_unqualified(schema.index_of_column(&column)?.to_string()).into(),
                Expr::Literal(value, notes) => Expr::Literal(scalar_key(&value)?, notes),
                other => without_float_key(&other).clone(),
            }))
        };
        let numbered = DFSchema::try_from(Arc::clone(numbered)).ok()?;
        self.state.create_physical_expr(filter.transform_up(plain).ok()?.data, &numbered).ok()
    }
}

/// `schema` with each column named by its position. Pruning goes by names, and the two sides of a join may share one.
fn numbered(schema: &Schema) -> SchemaRef {
    let fields =
        schema.fields().iter().zip(0_usize..).map(|(field, at)| field.as_ref().clone().with_name(at.to_string()));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn by_hash(count: usize, schema: &Schema, columns: &[usize], filter: &Arc<dyn PhysicalExpr>) -> Option<Vec<bool>> {
    let (known, mut combinations) = (LiteralGuarantee::analyze(filter), vec![Vec::new()]);
    for field in columns.iter().map(|column| schema.field(*column)) {
        let values =
            &known.iter().find(|one| one.guarantee == Guarantee::In && one.column.name == *field.name())?.literals;
        if combinations.len() * values.len() > MAX_COMBINATIONS {
            return None;
        }
        let longer = |start: &Vec<_>| values.iter().map(|value| [&start[..], &[value]].concat()).collect::<Vec<_>>();
        combinations = combinations.iter().flat_map(longer).collect();
    }
    let key = |part: usize| ScalarValue::iter_to_array(combinations.iter().map(|values| values[part].clone())).ok();
    let keys = (0..columns.len()).map(key).collect::<Option<Vec<_>>>()?;
    let buckets: HashSet<_> = buckets_of(&keys, count as u32).ok()?.into_iter().collect();
    Some((0..count as u32).map(|bucket| buckets.contains(&bucket)).collect())
}

/// Which partitions may match `filter`, judging by the first key. A NULL division is no bound.
fn by_range(
    count: usize,
    schema: &SchemaRef,
    divisions: &Divisions,
    filter: Arc<dyn PhysicalExpr>,
) -> Option<Vec<bool>> {
    let (key, values, schema) = (divisions.keys[0], divisions.values.column(0), Arc::clone(schema));
    let bound = |division: Option<usize>| {
        let value =
            division.filter(|at| *at < values.len()).and_then(|at| ScalarValue::try_from_array(values, at).ok());
        // An unknown bound is a typed NULL, since one untyped bound makes DataFusion ignore all of them.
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
    pruner.prune(&PrunableStatistics::new((0..count).map(statistics).collect(), Arc::clone(&schema))).ok()
}
