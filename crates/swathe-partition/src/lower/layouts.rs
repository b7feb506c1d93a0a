//! Lowers `repartition` and sorts, by slicing materialised rows where that is enough and by shuffling otherwise.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_empty_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use swathe_core::fail;

use super::Lowering;
use super::materialised::Materialised;
use crate::Map;
use crate::batches::{concat_all, extended, unnamed_batch};
use crate::divisions::{Divisions, Ties};
use crate::keys::{SortKey, names};
use crate::map::SizedMap;
use crate::node::RepartitionTarget;
use crate::partition_count::MAX_PARTITIONS;
use crate::partition_set::{PartitionSet, PartitionedBy};
use crate::run::{NarrowOp, Partitioner, Pass, Positions, position_field};
use crate::wire::IpcBatch;

/// How many keys are sampled for each partition, and at most in all. Partition lengths then vary by a few percent.
const SAMPLED_EACH: u64 = 2000;
const MAX_SAMPLED: u64 = 2_000_000;
/// Of wide rows fewer are sampled, so that they take at most this much for each partition.
const SAMPLED_BYTES_EACH: u64 = 4 << 20;
/// The target size of a sort's partitions, and their greatest number, when the user gives no count.
const SORTED_BYTES: usize = 8 << 20;
const MAX_SORTED: usize = 256;

impl Materialised {
    /// One partition for each rank of `mapped`, which must keep the rows in order.
    fn by_blocks(&self, mapped: SizedMap) -> PartitionSet {
        let of_rank = |rank| {
            let first = mapped.blocks(rank).next().unwrap_or_default();
            if mapped.map.ranks() == 1 { 0..mapped.rows } else { first }
        };
        self.partitions_of((0..mapped.map.ranks()).map(of_rank))
    }

    fn evenly(&self, count: usize) -> PartitionSet {
        self.by_blocks(SizedMap { map: Map::block(count), rows: self.rows() })
    }
}

fn starts_of(mapped: SizedMap) -> Vec<u64> {
    (0..mapped.map.ranks()).map(|rank| mapped.blocks(rank).next().map_or(mapped.rows, |block| block.start)).collect()
}

impl Lowering<'_> {
    pub(super) async fn repartition(&self, parts: PartitionSet, target: RepartitionTarget) -> Result<PartitionSet> {
        match target {
            RepartitionTarget::Count(count) => {
                Ok(self.materialised_in_order(parts).await?.evenly(count).with_explain(format!("cut into {count}")))
            }
            RepartitionTarget::Size(size) => {
                self.by_size(parts, size.as_u64()).await.map(|parts| parts.with_explain(format!("cut by {size}")))
            }
            RepartitionTarget::Hash(columns, count)
                if parts.count() == count
                    && matches!(&parts.partitioning, PartitionedBy::Hash(own) if *own == columns) =>
            {
                Ok(parts)
            }
            RepartitionTarget::Hash(columns, count) => {
                let schema = Arc::clone(parts.schema());
                let line = format!("shuffle by hash of ({}) into {count}", names(columns.iter().copied(), &schema));
                let parts = self.shuffled(parts, Partitioner::Hash(columns.clone()), count, &schema).await?;
                Ok(parts.with_partitioning(PartitionedBy::Hash(columns)).with_explain(line))
            }
            RepartitionTarget::Range(keys, count) => self.by_range(parts, keys, Some(count), Ties::MaySplit).await,
            RepartitionTarget::Divided(divisions) => {
                let count = divisions.values.num_rows() + 1;
                self.divide(self.in_order(parts).await?, divisions, Vec::new(), count).await
            }
            RepartitionTarget::Map(map) => self.by_map(parts, map).await,
        }
    }

    /// Undoes a cyclic map, so that the partitions follow the frame's order.
    pub(super) async fn in_order(&self, parts: PartitionSet) -> Result<PartitionSet> {
        let ranks = parts.count();
        if parts.is_in_order() { Ok(parts) } else { self.by_map(parts, Map::block(ranks)).await }
    }

    pub(super) async fn materialised_in_order(&self, parts: PartitionSet) -> Result<Materialised> {
        self.materialised(self.in_order(parts).await?).await
    }

    async fn by_size(&self, parts: PartitionSet, size: u64) -> Result<PartitionSet> {
        let materialised = self.materialised_in_order(parts).await?;
        let segments = materialised.segments();
        let sizes: Vec<(u64, u64)> = self
            .pass(&materialised.partitions_of(segments.iter().map(|segment| segment.rows.clone())), Pass::Measure)
            .await?;
        let total: u64 = sizes.iter().map(|(_, bytes)| bytes).sum();
        let count = total.div_ceil(size).clamp(1, materialised.rows().max(1));
        if count > MAX_PARTITIONS as u64 {
            return fail!(LimitExceeded, "that size makes {count} partitions, and the limit is {MAX_PARTITIONS}");
        }
        let (mut edges, mut before) = (vec![0], 0);
        let share = |edge: usize| (u128::from(total) * edge as u128 / u128::from(count)) as u64;
        for (segment, (rows, bytes)) in segments.iter().zip(sizes) {
            while edges.len() < count as usize && share(edges.len()) < before + bytes {
                edges.push(segment.rows.start + (share(edges.len()) - before) * rows / bytes);
            }
            before += bytes;
        }
        edges.push(materialised.rows());
        Ok(materialised.partitions_of(edges.windows(2).map(|pair| pair[0]..pair[1])))
    }

    async fn by_map(&self, parts: PartitionSet, map: Map) -> Result<PartitionSet> {
        let from = match parts.partitioning {
            PartitionedBy::Mapped(from) if from.places_rows_like(&map) => {
                return Ok(parts.with_partitioning(PartitionedBy::Mapped(SizedMap { map, ..from })));
            }
            PartitionedBy::Mapped(from) if !from.is_in_order() => Some(from),
            _ => None,
        };
        let schema = Arc::clone(parts.schema());
        let (parts, to) = match from {
            Some(from) => {
                let to = SizedMap { map, rows: from.rows };
                let partitioner = Partitioner::Map { from: Positions::Mapped(from), to, takes_positions: true };
                (self.by_position(parts, partitioner, map.ranks()).await?.renamed(&schema), to)
            }
            None => {
                let materialised = self.materialised(parts).await?;
                let to = SizedMap { map, rows: materialised.rows() };
                if to.is_in_order() && (to.is_one_block_each() || !self.previews) {
                    return Ok(materialised
                        .by_blocks(to)
                        .with_partitioning(PartitionedBy::Mapped(to))
                        .with_explain(format!("cut into a {map}")));
                }
                let (parts, starts) = self.for_all_lanes(materialised);
                let partitioner = Partitioner::Map { from: Positions::From(starts), to, takes_positions: false };
                (self.shuffled(parts, partitioner, map.ranks(), &schema).await?, to)
            }
        };
        Ok(parts.with_partitioning(PartitionedBy::Mapped(to)).with_explain(format!("shuffle to a {map}")))
    }

    /// Shuffles the rows with their positions as a last column, and sorts each partition by that column.
    pub(super) async fn by_position(
        &self,
        parts: PartitionSet,
        partitioner: Partitioner,
        count: usize,
    ) -> Result<PartitionSet> {
        let (position, schema) = (parts.schema().fields().len(), extended(parts.schema(), [position_field()]));
        Ok(self
            .shuffled(parts, partitioner, count, &schema)
            .await?
            .then(&schema, NarrowOp::Sort(vec![SortKey::ascending(position)])))
    }

    /// Splits the rows evenly into one partition for each lane. Also returns each partition's first position.
    fn for_all_lanes(&self, materialised: Materialised) -> (PartitionSet, Vec<u64>) {
        (
            materialised.evenly(self.lanes()),
            starts_of(SizedMap { map: Map::block(self.lanes()), rows: materialised.rows() }),
        )
    }

    /// Range-partitions and sorts by `keys`. Without a `count`, the number of partitions follows from the data's size.
    pub(super) async fn by_range(
        &self,
        parts: PartitionSet,
        keys: Vec<SortKey>,
        count: Option<usize>,
        ties: Ties,
    ) -> Result<PartitionSet> {
        if let PartitionedBy::Range(divisions) = &parts.partitioning
            && divisions.keys.starts_with(&keys)
            && (ties == Ties::MaySplit || (divisions.keys == keys && divisions.keeps_ties_together()))
            && count.is_none()
        {
            return Ok(parts);
        }
        let materialised = self.materialised_in_order(parts).await?;
        let suited = materialised.bytes().div_ceil(SORTED_BYTES.min(self.store.buffer_bytes).max(1)).min(MAX_SORTED);
        let count = count.unwrap_or(suited.max(1).next_multiple_of(self.lanes()));
        let row_bytes = materialised.bytes() as u64 / materialised.rows().max(1);
        let each = (SAMPLED_BYTES_EACH / row_bytes.max(1)).clamp(1, SAMPLED_EACH);
        let step = materialised.rows().div_ceil((each * count as u64).min(MAX_SAMPLED)).max(1);
        let (parts, starts) = self.for_all_lanes(materialised);

        let types = keys.iter().map(|key| parts.schema().field(key.column).data_type()).chain([&DataType::UInt64]);
        let none = unnamed_batch(types.map(new_empty_array).collect(), 0)?;
        let mut samples: Vec<RecordBatch> = Vec::new();
        if count > 1 {
            let columns: Vec<_> = keys.iter().map(|key| key.column).collect();
            let own = keys.iter().zip(0..).map(|(key, column)| SortKey { column, ..*key }).collect();
            let only_keys = parts.clone().select(&columns, &Arc::new(parts.schema().project(&columns)?));
            let reports: Vec<Option<IpcBatch>> =
                self.pass(&only_keys, Pass::Sample { keys: own, step, starts: starts.clone() }).await?;
            samples.extend(reports.into_iter().flatten().map(|rows| rows.0));
        }
        let divisions = Divisions::sampled(keys, &concat_all(none.schema_ref(), &samples)?, count, ties)?;
        self.divide(parts.with_explain("sample the keys"), divisions, starts, count).await
    }

    async fn divide(
        &self,
        parts: PartitionSet,
        divisions: Divisions,
        starts: Vec<u64>,
        count: usize,
    ) -> Result<PartitionSet> {
        let schema = Arc::clone(parts.schema());
        let line = format!(
            "shuffle by range of ({}) into {count}",
            names(divisions.keys.iter().map(|key| key.column), &schema)
        );
        let parts = match Materialised::of(parts) {
            Ok(materialised) if count == 1 => materialised.evenly(1),
            Ok(Materialised { parts, .. }) => {
                self.shuffled(parts, Partitioner::Range(divisions.clone(), starts), count, &schema).await?
            }
            Err(parts) => self.shuffled(*parts, Partitioner::Range(divisions.clone(), starts), count, &schema).await?,
        };
        Ok(parts
            .with_explain(line)
            .then(&schema, NarrowOp::Sort(divisions.keys.clone()))
            .with_explain("sort each")
            .with_partitioning(PartitionedBy::Range(divisions)))
    }
}
