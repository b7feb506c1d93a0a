//! Lowers the calls of users' functions: `map_partitions`, `map_overlap`, `map_groups`, `reduce` and `spmd`.

use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::error::Result;

use super::Lowering;
use super::materialised::Materialised;
use super::ordered::SortOrder;
use crate::Function;
use crate::divisions::Ties;
use crate::functions::FunctionSpec;
use crate::keys::SortKey;
use crate::map::SizedMap;
use crate::node::CallMode;
use crate::partition_set::{PartitionSet, PartitionedBy};
use crate::run::chunks::ChunkWork;
use crate::run::{FunctionInput, NarrowOp, PartitionOp, PartitionPlan, Partitioner};
use crate::spmd::{check_ranks, supervise};

/// How many results one call of `reduce`'s second function combines.
const REDUCE_FAN_IN: usize = 8;

fn mapped(parts: &PartitionSet) -> Option<SizedMap> {
    if let PartitionedBy::Mapped(mapped) = parts.partitioning { Some(mapped) } else { None }
}

/// Forgets what a user's function may have invalidated: any partitioning by keys. Unless it `keeps_rows`, the row count
/// is only a guess, which is still better than none for choosing a join's build side.
fn rewritten(parts: PartitionSet, keeps_rows: bool) -> PartitionSet {
    let partitioning = mapped(&parts).filter(|_| keeps_rows).map_or(PartitionedBy::Unknown, PartitionedBy::Mapped);
    PartitionSet { partitioning, rows: if keeps_rows { parts.rows } else { parts.rows.to_inexact() }, ..parts }
}

impl Lowering<'_> {
    pub(super) async fn call(&self, parts: PartitionSet, function: &Function, mode: &CallMode) -> Result<PartitionSet> {
        let (name, declared) = (function.name(), &function.declared);
        Ok(match mode {
            CallMode::Partitions => {
                self.on_partitions(parts, function).await?.with_explain(format!("map_partitions: {name}"))
            }
            CallMode::Overlap(reach) => {
                let (materialised, work) =
                    (self.materialised_in_order(parts).await?, ChunkWork::Call(declared.clone(), *reach));
                let parts =
                    self.chunked(materialised, (&[*reach], SortOrder::Unchecked), work, declared.schema()).await?;
                rewritten(parts, true).with_explain(format!("map_overlap: {name}"))
            }
            CallMode::Groups(columns) => {
                let keys: Vec<_> = columns.iter().copied().map(SortKey::ascending).collect();
                let step = NarrowOp::Groups(declared.clone(), keys.clone());
                let parts = self.grouped(parts, keys).await?.then(declared.schema(), step);
                rewritten(parts, false).with_explain(format!("map_groups: {name}"))
            }
            CallMode::Reduce(combine) => {
                let mut parts = self.in_order(parts).await?;
                parts = self.on_partitions(parts, function).await?.with_explain(format!("reduce: {name}"));
                loop {
                    let materialised = self.materialised(parts).await?;
                    let fewer =
                        materialised.regrouped(materialised.slices.chunks(REDUCE_FAN_IN).map(<[_]>::concat).collect());
                    parts =
                        self.on_partitions(fewer, combine).await?.with_explain(format!("reduce: {}", combine.name()));
                    if parts.count() == 1 {
                        break PartitionSet { rows: Precision::Inexact(1), ..parts };
                    }
                }
            }
            CallMode::Ranks => self.on_ranks(parts, declared).await?.with_explain(format!("spmd: {name}")),
        })
    }

    /// Partitions and sorts the rows so that each group's rows are consecutive, in one partition.
    async fn grouped(&self, parts: PartitionSet, keys: Vec<SortKey>) -> Result<PartitionSet> {
        let is_key = |column: usize| keys.iter().any(|key| key.column == column);
        let is_together = match &parts.partitioning {
            PartitionedBy::Hash(columns) => columns.iter().all(|column| is_key(*column)),
            PartitionedBy::Range(divisions) => {
                divisions.keys != keys
                    && divisions.keeps_ties_together()
                    && divisions.keys.iter().all(|key| is_key(key.column))
            }
            PartitionedBy::Unknown | PartitionedBy::Mapped(_) => false,
        };
        let schema = Arc::clone(parts.schema());
        match is_together {
            true => Ok(parts.then(&schema, NarrowOp::Sort(keys)).with_explain("sort each; shuffle avoided")),
            false => self.by_range(parts, keys, None, Ties::Together).await,
        }
    }

    /// Returns `parts` and, if their map has an overlap, the rows that each rank sees around its blocks.
    async fn with_overlap_rows(&self, parts: PartitionSet) -> Result<(PartitionSet, Option<PartitionSet>)> {
        let Some(mapped) = mapped(&parts).filter(SizedMap::has_overlap) else { return Ok((parts, None)) };
        let materialised = self.materialised(parts).await?;
        let beside = |rank| {
            mapped.blocks(rank).flat_map(|block| mapped.around(&block)).flat_map(|rows| materialised.slices_of(rows))
        };
        let overlap_rows = match mapped.is_one_block_each() {
            true => materialised.regrouped((0..mapped.map.ranks()).map(|rank| beside(rank).collect()).collect()),
            false => {
                self.by_position(materialised.parts.clone(), Partitioner::Overlap(mapped), mapped.map.ranks()).await?
            }
        };
        Ok((materialised.parts.with_explain("exchange the overlap"), Some(overlap_rows)))
    }

    async fn on_partitions(&self, parts: PartitionSet, function: &Function) -> Result<PartitionSet> {
        let ((mut parts, overlap_rows), function) = (self.with_overlap_rows(parts).await?, function.declared.clone());
        parts.leases.extend(overlap_rows.iter().flat_map(|overlap_rows| overlap_rows.leases.clone()));
        let (schema, keeps_rows) = (Arc::clone(function.schema()), function.keeps_rows);
        let input = FunctionInput {
            function,
            rows: parts.source.clone(),
            mapped: mapped(&parts),
            overlap_rows: overlap_rows.map(|own| own.source),
        };
        Ok(rewritten(parts.with_op(&schema, PartitionOp::FunctionCall(input.into())), keeps_rows))
    }

    pub(super) async fn on_ranks(&self, parts: PartitionSet, declared: &FunctionSpec) -> Result<PartitionSet> {
        let ranks = parts.count();
        check_ranks(ranks)?;
        let (parts, overlap_rows) = self.with_overlap_rows(parts).await?;
        let materialised = self.materialised(parts).await?;
        let overlap_rows = match overlap_rows {
            Some(overlap_rows) => Some(self.materialised(overlap_rows).await?),
            None => None,
        };
        let own = |materialised: &Materialised, rank: usize| {
            let slices: Vec<_> = (0..ranks)
                .map(|other| if other == rank { materialised.slices[rank].clone() } else { Vec::new() })
                .collect();
            PartitionPlan::new(
                materialised.parts.schema(),
                ranks,
                PartitionOp::Materialised(slices.into(), materialised.columns.clone()),
            )
        };
        let input = |rank| FunctionInput {
            function: declared.clone(),
            rows: own(&materialised, rank),
            mapped: mapped(&materialised.parts),
            overlap_rows: overlap_rows.as_ref().map(|overlap_rows| own(overlap_rows, rank)),
        };
        let ((lease, leases), mut slices) = (self.lease().await?, vec![Vec::new(); ranks]);
        if !self.previews {
            let sites = self.host.sites().await?;
            let sites: Vec<_> = (0..ranks).map(|rank| sites[rank * sites.len() / ranks].clone()).collect();
            slices = supervise(self.host, &sites, lease, &input).await?;
        }
        let parts =
            PartitionSet { leases, ..materialised.parts }.with_op(declared.schema(), PartitionOp::Concat(Vec::new()));
        Ok(rewritten(parts, declared.keeps_rows).with_slices(slices))
    }
}
