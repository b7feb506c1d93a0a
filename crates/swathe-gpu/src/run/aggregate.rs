//! The sink of an aggregation.
//!
//! A source that is on the device, and whose keys have few enough values, fills a dense array of its own. Any other
//! fills a hash table that grows. If an aggregation gets several sources, their arrays are poured into that table.

use std::ops::Range;

use super::bound_kernel::{BoundKernel, Launch, Offer};
use super::sink::{Sink, SinkProgress};
use crate::abi::{ARG_COUNTS, ARG_SINK};
use crate::codegen::{GroupInput, GroupKeys, GroupLayout, Origin, Step, Target};
use crate::cuda::{Buffer, Column, Encoding, Stream};
use crate::data::{Counts, FixedKernels, MAX_ROWS, Residency, Source, Table};
use crate::error::{GpuError, GpuResult};
use crate::ir::{Grouping, GroupingSet, ValueRange, column};
use crate::tuning::sizes;

/// A hash table starts with room for at least the first of these many groups, and for the second if it can.
const LEAST_CAPACITY: usize = 16;
const FIRST_CAPACITY: usize = 1024;
/// A hash table that is larger than it has to be takes at most one part in this many of the free memory.
const SPARE_SHARE: usize = 8;
/// A dense array is cleared and scanned, so it takes at most this much for each row of the source, and some more.
const DENSE_BYTES_FOR_A_ROW: usize = 48;
const DENSE_BYTES_ANYWAY: usize = 1 << 20;
/// The block cache is laid out for this many groups while their number is unknown.
const EXPECTED_GROUPS: usize = 32;

/// Groups, as the one column of a table.
#[derive(Clone)]
pub(super) struct GroupTable {
    pub table: Table,
    pub layout: GroupLayout,
}

impl GroupTable {
    /// One group that has no rows, and whose keys are NULL.
    fn one_empty(stream: &Stream, grouping: &Grouping) -> GpuResult<Self> {
        let layout = GroupLayout::stored(grouping, grouping.keys.iter().map(|_| None));
        let mut new = Self { table: Table { rows: 1, ..Table::default() }, layout };
        new.set_buffer(grouping, stream.zeroed(new.group_bytes(grouping))?);
        Ok(new)
    }

    fn set_buffer(&mut self, grouping: &Grouping, groups: Buffer) -> Option<Column> {
        let encoding = Encoding::Plain { text_words: self.layout.text_words(grouping) };
        self.table.columns.insert(0, Column::new(groups, self.group_bytes(grouping), encoding))
    }

    fn group_bytes(&self, grouping: &Grouping) -> usize {
        8 * (self.layout.key_words(grouping) + self.layout.state_words)
    }

    fn prepare(&self, stream: &Stream, call: &BoundKernel, rows: &Range<usize>) -> GpuResult<Launch> {
        let mut launch = call.prepare(stream, rows, sizes().rows_per_thread * call.program.threads)?;
        launch.arguments.words[ARG_SINK + 1] =
            if self.table.rows > 0 { self.table.rows } else { EXPECTED_GROUPS } as u64;
        Ok(launch)
    }

    fn launch(&self, stream: &Stream, call: &BoundKernel, launch: &Launch) -> GpuResult {
        let mut launch = launch.clone();
        launch.arguments.set(ARG_SINK, &self.table.columns[&0].values);
        call.launch(stream, "aggregate", &launch)
    }
}

struct HashTable {
    groups: GroupTable,
    capacity: usize,
    slots: Option<Buffer>,
}

impl HashTable {
    /// With no keys there is one group, even with no rows.
    fn new(stream: &Stream, grouping: &Grouping, layout: GroupLayout, expected: usize) -> GpuResult<Self> {
        let mut new = Self { groups: GroupTable { table: Table::default(), layout }, capacity: 0, slots: None };
        if grouping.keys.is_empty() {
            new.groups = GroupTable::one_empty(stream, grouping)?;
        } else {
            new.grow(stream, grouping, LEAST_CAPACITY, expected.max(FIRST_CAPACITY / 2))?;
        }
        Ok(new)
    }

    /// To `least` groups, or as far towards `wanted` as is affordable.
    fn grow(&mut self, stream: &Stream, grouping: &Grouping, least: usize, wanted: usize) -> GpuResult {
        let bytes = self.groups.group_bytes(grouping);
        self.slots = None;
        let affordable = stream.gpu.free_memory() / SPARE_SHARE / (bytes + 8);
        self.capacity = least.max(1 << (2 * wanted).min(affordable).clamp(1, MAX_ROWS - 1).ilog2());
        if self.capacity >= MAX_ROWS {
            return Err(GpuError::OutOfMemory);
        }
        let (groups, known) = (stream.allocate(self.capacity * bytes)?, self.groups.table.rows);
        if let Some(old) = self.groups.set_buffer(grouping, groups.clone()) {
            stream.copy(&groups, 0, &old.values, known * bytes)?;
        }
        let slots = self.slots.insert(stream.zeroed(8 * self.capacity)?);
        if known > 0 {
            FixedKernels::new(stream)?.enter_groups(&self.groups.table, slots, self.capacity)?;
        }
        Ok(())
    }

    fn add(&mut self, stream: &Stream, grouping: &Grouping, call: &BoundKernel, rows: &Range<usize>) -> GpuResult {
        let (known, mut launch) = (self.groups.table.rows, self.groups.prepare(stream, call, rows)?);
        match grouping.keys.is_empty() {
            true => self.groups.launch(stream, call, &launch)?,
            false => self.fill(stream, grouping, call, &mut launch)?,
        }
        // Text must outlive the chunk that it came from. The `min` or `max` of any group may now point into the
        // chunk, so then its heaps are kept. Otherwise only the keys of new groups do, and those are copied.
        let table = &mut self.groups.table;
        if !call.has_temporary_heap() || grouping.states.iter().any(|state| state.rule.keeps_text()) {
            table.keep_heaps(&call.heaps());
        } else if table.has_text() && table.rows > known {
            let heap = table.gather_text(stream, known..table.rows)?;
            // That kernel is still reading them.
            call.heaps().iter().for_each(|heap| stream.keep(heap));
            table.keep_heaps(&heap);
        }
        Ok(())
    }

    fn fill(&mut self, stream: &Stream, grouping: &Grouping, call: &BoundKernel, launch: &mut Launch) -> GpuResult {
        launch.arguments.set(ARG_SINK + 5, &stream.zeroed(8 * launch.blocks * call.program.threads)?);
        loop {
            let (counts, known) = (Counts::new(stream)?, self.groups.table.rows);
            let mut this = launch.clone();
            this.arguments.set(ARG_COUNTS, &counts.0);
            this.arguments.words[ARG_SINK + 2] = self.capacity as u64;
            self.slots.iter().for_each(|slots| this.arguments.set(ARG_SINK + 3, slots));
            this.arguments.words[ARG_SINK + 4] = known as u64;
            self.groups.launch(stream, call, &this)?;
            drop(this);

            let wanted = known + counts.read(stream, call.offer.source.rows.len().min(self.capacity - known))?.rows;
            self.groups.table.rows = wanted.min(self.capacity);
            if wanted <= self.capacity {
                return Ok(());
            }
            self.grow(stream, grouping, 2 * self.capacity, 8 * self.capacity)?;
        }
    }
}

struct Groups<'a> {
    grouping: &'a Grouping,
    dense: Option<GroupTable>,
    hashed: Option<HashTable>,
}

impl<'a> Groups<'a> {
    fn new(grouping: &'a Grouping) -> Self {
        Self { grouping, dense: None, hashed: None }
    }

    fn target(&self, input: GroupInput, Offer { source, free_memory, .. }: Offer) -> Target<'a> {
        let bytes = (DENSE_BYTES_FOR_A_ROW * source.rows.len() + DENSE_BYTES_ANYWAY).min(free_memory / 4);
        Target::Groups(self.grouping, input, if source.residency == Residency::Chunk { 0 } else { bytes })
    }

    fn add(&mut self, stream: &Stream, call: &BoundKernel, rows: &Range<usize>) -> GpuResult {
        let Some(layout) = call.program.groups.clone() else { return Ok(()) };
        if let Some(count) = layout.dense_groups() {
            self.pour_dense(stream)?;
            let mut dense = GroupTable { table: Table { rows: count, ..Table::default() }, layout };
            dense.set_buffer(self.grouping, stream.zeroed(count * dense.group_bytes(self.grouping))?);
            dense.launch(stream, call, &dense.prepare(stream, call, rows)?)?;
            dense.table.keep_heaps(&call.heaps());
            self.dense = Some(dense);
            return Ok(());
        }
        // Running out of room costs another pass over the source, which for a chunk is little.
        let expected = if call.offer.source.residency == Residency::Chunk { 0 } else { rows.len() / 4 };
        let hashed = match &mut self.hashed {
            Some(hashed) => hashed,
            none => none.insert(HashTable::new(stream, self.grouping, layout.clone(), expected)?),
        };
        if let (GroupKeys::Stored(known), GroupKeys::Stored(added)) = (&mut hashed.groups.layout.keys, layout.keys) {
            known.iter_mut().zip(added).for_each(|(known, added)| *known = ValueRange::union(*known, added));
        }
        hashed.add(stream, self.grouping, call, rows)
    }

    /// Adds `groups`, which are of `from`. They are the values of a DISTINCT argument, or else groups of its own, whose keys
    /// `steps` may change.
    fn add_groups(
        &mut self,
        stream: &Stream,
        from: &Grouping,
        groups: GroupTable,
        (steps, distinct): (&[Step], Option<usize>),
    ) -> GpuResult {
        let source = Source::stored(groups.table, None);
        if source.rows.is_empty() {
            return Ok(());
        }
        let offer = Offer { source: &source, is_all: false, free_memory: stream.gpu.free_memory() };
        let target = distinct.map_or(Target::SameGroups, |position| self.target(GroupInput::Distinct(position), offer));
        let call = BoundKernel::new(stream, (Origin::Groups(from, &groups.layout), offer), steps, &[], target)?;
        self.add(stream, &call, &source.rows)
    }

    fn pour_dense(&mut self, stream: &Stream) -> GpuResult {
        self.dense.take().map_or(Ok(()), |dense| self.add_groups(stream, self.grouping, dense, (&[], None)))
    }

    /// The groups of every set, from these of all keys. A DISTINCT argument is one more key, which every set keeps.
    fn of_sets(self, stream: &Stream, sets: &[GroupingSet]) -> GpuResult<Self> {
        let (grouping, mut all) = (self.grouping, Self::new(self.grouping));
        let finest = self.finish(stream)?;
        for set in sets {
            let keys: Vec<_> =
                set.keys.iter().cloned().chain((set.keys.len()..grouping.keys.len()).map(column)).collect();
            let steps = [Step::Project(&keys)];
            all.add_groups(stream, grouping, finest.clone(), (&steps, None))?;
            // The grand total has a row even if the input has none.
            if keys.len() == set.keys.len() && !set.is_dropped.contains(&false) {
                all.add_groups(stream, grouping, GroupTable::one_empty(stream, grouping)?, (&steps, None))?;
            }
        }
        Ok(all)
    }

    fn finish(mut self, stream: &Stream) -> GpuResult<GroupTable> {
        if self.hashed.is_some() {
            self.pour_dense(stream)?;
        }
        if let Some(groups) = self.dense.or(self.hashed.map(|hashed| hashed.groups)) {
            return Ok(groups);
        }
        let layout = GroupLayout::stored(self.grouping, self.grouping.keys.iter().map(|_| None));
        match self.grouping.keys.is_empty() {
            true => GroupTable::one_empty(stream, self.grouping),
            false => Ok(GroupTable { table: Table::default(), layout }),
        }
    }
}

/// The groups of an aggregation, and then those of each of its DISTINCT arguments.
pub(super) struct AggregateSink<'a>(Vec<Groups<'a>>);

impl<'a> AggregateSink<'a> {
    pub fn new(grouping: &'a Grouping) -> Self {
        Self([grouping].into_iter().chain(&grouping.distinct).map(Groups::new).collect())
    }

    pub fn finish(mut self, stream: &Stream) -> GpuResult<GroupTable> {
        let sets = &self.0[0].grouping.sets;
        if !sets.is_empty() {
            self.0 = self.0.into_iter().map(|groups| groups.of_sets(stream, sets)).collect::<GpuResult<_>>()?;
        }
        let mut main = self.0.remove(0);
        for (position, values) in self.0.into_iter().enumerate() {
            main.add_groups(stream, values.grouping, values.finish(stream)?, (&[], Some(position)))?;
        }
        main.finish(stream)
    }
}

impl Sink for AggregateSink<'_> {
    fn targets(&self, offer: Offer) -> Vec<Target<'_>> {
        self.0.iter().map(|groups| groups.target(GroupInput::Rows, offer)).collect()
    }

    fn take(&mut self, stream: &Stream, calls: &[BoundKernel], rows: Range<usize>) -> GpuResult<SinkProgress> {
        self.0.iter_mut().zip(calls).try_for_each(|(groups, call)| groups.add(stream, call, &rows))?;
        Ok(SinkProgress::All)
    }

    fn fork(&self) -> Self {
        Self::new(self.0[0].grouping)
    }

    /// A dense array's keys may be codes in this device's dictionaries.
    fn close_fork(&mut self, stream: &Stream) -> GpuResult {
        for groups in &mut self.0 {
            groups.pour_dense(stream)?;
            groups.hashed.iter_mut().try_for_each(|hashed| hashed.groups.table.compact_text(stream))?;
        }
        Ok(())
    }

    fn merge_fork(&mut self, stream: &Stream, fork: Self) -> GpuResult {
        for (own, other) in self.0.iter_mut().zip(fork.0) {
            let Some(HashTable { groups: GroupTable { table, layout }, .. }) = other.hashed else { continue };
            own.add_groups(stream, own.grouping, GroupTable { table: table.copy_to(stream)?, layout }, (&[], None))?;
        }
        Ok(())
    }
}
