//! Where a group's keys and states are, in the array that one pipeline fills.

use std::sync::Arc;

use super::value::Value;
use crate::cuda::Dictionary;
use crate::data::MAX_ROWS;
use crate::ir::{Grouping, MergeRule, ValueRange};

/// Some of a group's state words.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub word: usize,
    pub words: usize,
}

/// The values of a dense key. For text they are codes in the dictionary.
#[derive(Clone, Debug)]
pub(crate) struct KeyDomain {
    pub(super) range: ValueRange,
    pub(super) nullable: bool,
    pub(super) dictionary: Option<Arc<Dictionary>>,
}

#[derive(Clone, Debug)]
pub(crate) enum GroupKeys {
    /// Each group has its keys before its states, as [`Grouping`] lays them out. Their ranges are these.
    Stored(Vec<Option<ValueRange>>),
    /// Every combination of the keys' values has a group, and its position says which. Its first word counts its rows.
    Dense(Vec<KeyDomain>),
}

#[derive(Clone, Debug)]
pub(crate) struct GroupLayout {
    pub keys: GroupKeys,
    /// One for each of the grouping's states.
    pub(super) slots: Vec<Slot>,
    pub state_words: usize,
}

/// What a row gives one state.
pub(super) struct StateInput {
    /// The condition that the state takes the row.
    pub taken: String,
    pub values: Vec<Value>,
}

impl StateInput {
    /// Whether a sum of this many rows is sure to fit in a signed integer of `bits`.
    pub fn sum_fits(&self, rows: usize, bits: u32) -> bool {
        let sum = self.values.last().and_then(|value| value.range?.magnitude().checked_mul(rows as u128));
        sum.is_some_and(|sum| sum < 1 << (bits - 1))
    }
}

impl KeyDomain {
    fn of(key: &Value) -> Option<Self> {
        let dictionary = key.coded.as_ref().map(|(dictionary, _)| Arc::clone(dictionary));
        let codes = dictionary.as_ref().map(|dictionary| ValueRange::new(0, dictionary.codes() as i128 - 1));
        let range = codes.or(key.range).filter(|range| range.span() < MAX_ROWS as u128)?;
        Some(Self { range, nullable: key.is_nullable(), dictionary })
    }

    /// How many values it has, with NULL.
    pub(super) fn digits(&self) -> usize {
        self.range.span() as usize + 1 + usize::from(self.nullable)
    }
}

impl GroupLayout {
    pub fn stored(grouping: &Grouping, ranges: impl Iterator<Item = Option<ValueRange>>) -> Self {
        let slots = grouping.states.iter().map(|state| Slot { word: state.word, words: state.rule.words() });
        Self { keys: GroupKeys::Stored(ranges.collect()), slots: slots.collect(), state_words: grouping.state_words() }
    }

    /// For at most `rows`. A state has no input if it takes none of them. `None` unless each key has few enough values.
    pub(super) fn dense(
        grouping: &Grouping,
        keys: &[Value],
        inputs: &[Option<StateInput>],
        rows: usize,
    ) -> Option<Self> {
        let domains: Vec<_> = keys.iter().map(KeyDomain::of).collect::<Option<_>>()?;
        let groups = domains.iter().try_fold(1_usize, |groups, domain| groups.checked_mul(domain.digits()))?;
        let (mut slots, mut word) = (Vec::new(), 1);
        for (state, input) in grouping.states.iter().zip(inputs) {
            let words = match (state.rule, input) {
                (MergeRule::Count, Some(input)) if input.taken == "true" => {
                    slots.push(Slot { word: 0, words: 1 });
                    continue;
                }
                (MergeRule::Sum { .. }, _) if input.as_ref().is_none_or(|input| input.sum_fits(rows, 64)) => 1,
                (rule, _) => rule.words(),
            };
            slots.push(Slot { word, words });
            word += words;
        }
        (!keys.is_empty() && groups < MAX_ROWS).then_some(Self {
            keys: GroupKeys::Dense(domains),
            slots,
            state_words: word,
        })
    }

    /// How many groups a dense array has.
    pub fn dense_groups(&self) -> Option<usize> {
        let GroupKeys::Dense(domains) = &self.keys else { return None };
        Some(domains.iter().map(KeyDomain::digits).product())
    }

    pub(super) fn dense_bytes(&self) -> usize {
        self.dense_groups().unwrap_or(0) * 8 * self.state_words
    }

    pub fn key_words(&self, grouping: &Grouping) -> usize {
        if let GroupKeys::Stored(_) = self.keys { grouping.key_words() } else { 0 }
    }

    /// The words of a group at which text starts.
    pub fn text_words(&self, grouping: &Grouping) -> Vec<usize> {
        let key_words = self.key_words(grouping);
        let keys = (0..grouping.keys.len()).filter(|&key| key_words > 0 && grouping.keys[key].1.is_text());
        let states = grouping.states.iter().zip(&self.slots).filter(|(state, _)| state.rule.keeps_text());
        keys.map(|key| grouping.key_word(key)).chain(states.map(|(_, slot)| key_words + slot.word + 2)).collect()
    }

    /// Each slot once, with its state's position and its rule. A dense group's count of rows may be no state's.
    pub(super) fn distinct_slots(&self, grouping: &Grouping) -> Vec<(Option<usize>, MergeRule, Slot)> {
        let rows = self.dense_groups().map(|_| (None, MergeRule::Count, Slot { word: 0, words: 1 }));
        let states = grouping.states.iter().zip(&self.slots).enumerate();
        let own = states.filter(|(_, (_, slot))| rows.is_none() || slot.word > 0);
        rows.into_iter().chain(own.map(|(position, (state, slot))| (Some(position), state.rule, *slot))).collect()
    }
}
