//! Lays a group out as 64-bit words: a hash with the keys' validity, the keys, then the aggregates' states.

use super::expr::Expr;
use crate::support::ValueKind;

/// How two states merge. The code is in `kernels/states.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MergeRule {
    Count,
    Sum {
        words: usize,
    },
    FloatSum,
    /// `min` or `max` by an atomic maximum of 64-bit order keys. For `min` the key is inverted, so that an empty state
    /// is zero there too.
    OrderKey {
        least: bool,
    },
    /// `min` or `max` of values that are too wide for an atomic.
    Extreme {
        text: bool,
        least: bool,
    },
    /// For variance. The input is one value, or a partial state: a count, a mean and a sum of squared distances.
    Moments,
}

impl MergeRule {
    pub fn words(self) -> usize {
        match self {
            Self::Sum { words } => words,
            Self::Extreme { .. } | Self::Moments => 4,
            _ => 1,
        }
    }

    pub fn keeps_text(self) -> bool {
        matches!(self, Self::Extreme { text: true, .. })
    }
}

/// One running aggregate. It takes each row in which no argument is NULL and the filter holds.
#[derive(Clone, Debug)]
pub(crate) struct State {
    pub rule: MergeRule,
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
    /// If set, its rows are the groups of this entry of [`Grouping::distinct`], and not the input's rows.
    pub distinct: Option<usize>,
    /// Where it starts among a group's state words.
    pub word: usize,
}

/// How a result column comes from states.
#[derive(Debug)]
pub(crate) enum ResultFormula {
    /// NULL if the state `non_null_count` is zero.
    Value {
        state: usize,
        non_null_count: Option<usize>,
    },
    /// A decimal gains `digits` places.
    Average {
        sum: usize,
        count: usize,
        digits: u8,
    },
    Moment {
        state: usize,
        part: usize,
    },
    Variance {
        state: usize,
        sample: bool,
        root: bool,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Grouping {
    pub keys: Vec<(Expr, ValueKind)>,
    /// Where this does not hold, the last key is NULL.
    pub last_key_filter: Option<Expr>,
    /// Aggregates that need the same state share it.
    pub states: Vec<State>,
    /// The columns after the keys.
    pub results: Vec<(ResultFormula, ValueKind)>,
    /// For each argument under DISTINCT, a grouping by the keys and by it.
    pub distinct: Vec<Grouping>,
    /// With grouping sets, the rows are first grouped by all keys, and the last key is 0. Each set then takes those groups.
    pub sets: Vec<GroupingSet>,
    /// The input's columns, if the GPU has all their types.
    pub input: Option<Vec<ValueKind>>,
}

#[derive(Debug)]
pub(crate) struct GroupingSet {
    /// For each key but the last, whether it becomes NULL.
    pub is_dropped: Vec<bool>,
    /// The new keys, from the old. The last is the set's number.
    pub keys: Vec<Expr>,
}

impl Grouping {
    /// The keys on which all rows of a group agree.
    pub fn common_keys(&self) -> Vec<Expr> {
        let is_kept = |key: usize| self.sets.iter().all(|set| set.is_dropped.get(key) == Some(&false));
        self.keys.iter().enumerate().filter(|(key, _)| is_kept(*key)).map(|(_, (key, _))| key.clone()).collect()
    }

    /// The first word of each key, and the word after the last.
    pub fn key_word(&self, position: usize) -> usize {
        1 + self.keys[..position].iter().map(|(_, kind)| kind.words()).sum::<usize>()
    }

    pub fn key_words(&self) -> usize {
        self.key_word(self.keys.len())
    }

    /// At least one, since C++ has no empty array.
    pub fn state_words(&self) -> usize {
        self.states.last().map_or(1, |state| state.word + state.rule.words())
    }
}
