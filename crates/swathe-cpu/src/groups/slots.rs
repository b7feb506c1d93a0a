//! An open-addressing hash table of group numbers. The keys are stored elsewhere, in the order of their groups.
//!
//! A lookup in a large table misses the cache for its slot, and again for its key. So both are prefetched for the rows
//! ahead, and the misses of many rows overlap.

use crate::masks::mask_of;
use crate::simd::prefetch;

/// A slot has the high half of a hash, and below it a group's number plus one. A free slot is 0.
const TAG: u64 = u64::MAX << 32;
const FIRST_SLOTS: usize = 64;
/// A smaller table stays in the cache.
const PREFETCHED_GROUPS: usize = 1 << 12;
/// How many rows ahead each step of a lookup is, of the one after it.
const STEP_ROWS: usize = 12;

/// The keys of a batch's rows, beside those of the groups.
pub(super) trait Keys {
    /// Whether a stored key points to bytes elsewhere.
    const IS_INDIRECT: bool = false;

    fn are_equal(&self, row: usize, group: usize) -> bool;

    /// Stores the key of `row` as that of the next group.
    fn add(&mut self, row: usize);

    fn prefetch(&self, group: usize);

    fn prefetch_indirect(&self, _group: usize) {}
}

pub(super) struct Slots {
    slots: Vec<u64>,
    groups: usize,
}

impl Default for Slots {
    fn default() -> Self {
        Self { slots: vec![0; FIRST_SLOTS], groups: 0 }
    }
}

fn group_of(slot: u64) -> usize {
    slot as u32 as usize - 1
}

/// The first slot that is free or `is_wanted`, from where `hash` belongs.
#[inline(always)]
fn seek(slots: &[u64], hash: u64, is_wanted: impl Fn(u64) -> bool) -> usize {
    let mut at = home(slots, hash);
    while slots[at] != 0 && !is_wanted(slots[at]) {
        at = (at + 1) & (slots.len() - 1);
    }
    at
}

#[inline(always)]
fn home(slots: &[u64], hash: u64) -> usize {
    (hash >> (64 - slots.len().trailing_zeros())) as usize
}

impl Slots {
    /// Fills `groups` with the group of each row.
    #[inline(always)]
    pub fn number<K: Keys>(&mut self, hashes: &[u64], keys: &mut K, groups: &mut Vec<usize>) {
        groups.clear();
        groups.resize(hashes.len(), 0);
        for (row, (&hash, group)) in hashes.iter().zip(groups).enumerate() {
            if self.groups >= PREFETCHED_GROUPS && row + 3 * STEP_ROWS < hashes.len() {
                prefetch(&self.slots[home(&self.slots, hashes[row + 3 * STEP_ROWS])]);
                keys.prefetch(self.likely_group(hashes[row + 2 * STEP_ROWS]));
                if K::IS_INDIRECT {
                    keys.prefetch_indirect(self.likely_group(hashes[row + STEP_ROWS]));
                }
            }
            let at = seek(&self.slots, hash, |slot| (slot ^ hash) & TAG == 0 && keys.are_equal(row, group_of(slot)));
            if self.slots[at] != 0 {
                *group = group_of(self.slots[at]);
                continue;
            }
            keys.add(row);
            (*group, self.groups) = (self.groups, self.groups + 1);
            self.slots[at] = hash & TAG | self.groups as u64;
            if self.groups > self.slots.len() / 2 {
                self.resize(2 * self.slots.len());
            }
        }
    }

    /// The group with this hash if it is in one of its first two slots, and else the first group. It does not branch.
    #[inline(always)]
    fn likely_group(&self, hash: u64) -> usize {
        let at = home(&self.slots, hash);
        let found = |at: usize| {
            let slot = self.slots[at & (self.slots.len() - 1)];
            std::hint::select_unpredictable((slot ^ hash) & TAG == 0, slot as u32, 0)
        };
        found(at).max(found(at + 1)).saturating_sub(1) as usize
    }

    /// Makes room for this many groups in all.
    pub fn reserve(&mut self, groups: usize) {
        if groups > self.slots.len() / 2 {
            self.resize((2 * groups).next_power_of_two());
        }
    }

    /// Slots are placed by their high bits, so this reads and writes both tables in order.
    #[inline(never)]
    fn resize(&mut self, size: usize) {
        let mut larger = vec![0; size];
        for old in mask_of(&self.slots, |slot| slot != 0).set_indices() {
            let at = seek(&larger, self.slots[old], |_| false);
            larger[at] = self.slots[old];
        }
        self.slots = larger;
    }

    pub fn groups(&self) -> usize {
        self.groups
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }
}
