//! What a partition step does.

use std::any::Any;
use std::sync::Arc;

use bytesize::ByteSize;

use super::window::RangeWindow;
use crate::divisions::Divisions;
use crate::keys::SortKey;
use crate::reach::Reach;
use crate::{Function, Map, Ordered};

/// The operation of a partition step. It refers to input columns by position.
#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Repartition(RepartitionTarget),
    /// Ordered operations with their argument columns. Each adds a column.
    Ordered(Vec<(Ordered, Vec<usize>)>),
    Sample(f64, u64),
    /// Keeps the partitions and order of the input.
    KeepPartitions,
    Call(Function, CallMode),
    /// A SQL window, computed on ranges of its order. Each of its calls adds a column.
    Window(RangeWindow),
    /// Ignores its input, and gives rows of its own. Only lowering knows what makes them.
    Source(Arc<dyn Any + Send + Sync>),
}

/// A validated layout, with its columns resolved to positions.
#[derive(Clone, Debug)]
pub(crate) enum RepartitionTarget {
    Count(usize),
    Size(ByteSize),
    Hash(Vec<usize>, usize),
    Range(Vec<SortKey>, usize),
    Divided(Divisions),
    Map(Map),
}

/// What a user's function is called on.
#[derive(Clone, Debug)]
pub(crate) enum CallMode {
    Partitions,
    Overlap(Reach),
    Groups(Vec<usize>),
    Reduce(Function),
    Ranks,
}

impl Operation {
    /// Its references to input columns, for renumbering. Not used if it [reads them all](Self::reads_all_columns).
    pub(super) fn columns(&mut self) -> Vec<&mut usize> {
        match self {
            Self::Repartition(RepartitionTarget::Hash(columns, _)) => columns.iter_mut().collect(),
            Self::Repartition(RepartitionTarget::Range(keys, _)) => {
                keys.iter_mut().map(|key| &mut key.column).collect()
            }
            Self::Repartition(RepartitionTarget::Divided(divisions)) => {
                divisions.keys.iter_mut().map(|key| &mut key.column).collect()
            }
            Self::Ordered(calls) => calls.iter_mut().flat_map(|(_, arguments)| arguments).collect(),
            Self::Repartition(_)
            | Self::Sample(..)
            | Self::KeepPartitions
            | Self::Call(..)
            | Self::Window(_)
            | Self::Source(_) => Vec::new(),
        }
    }

    /// A user's function is given every column. So is a repartition by size, whose cuts must not depend on what is
    /// read afterwards. A window's input was narrowed before the window became a step.
    pub(super) fn reads_all_columns(&self) -> bool {
        matches!(
            self,
            Self::Call(..) | Self::Repartition(RepartitionTarget::Size(_)) | Self::Window(_) | Self::Source(_)
        )
    }

    /// The users' functions that it calls.
    pub fn functions(&self) -> Vec<&Function> {
        match self {
            Self::Call(first, CallMode::Reduce(second)) => vec![first, second],
            Self::Call(function, _) => vec![function],
            _ => Vec::new(),
        }
    }

    /// The text that EXPLAIN shows in a logical plan.
    pub(super) fn title(&self) -> String {
        match self {
            Self::Repartition(_) => "repartition".into(),
            Self::Ordered(calls) => calls.iter().map(|(call, _)| call.name()).collect::<Vec<_>>().join(", "),
            Self::Sample(fraction, _) => format!("sample {fraction}"),
            Self::KeepPartitions => "keep partitions".into(),
            Self::Call(function, _) => format!("call {}", function.name()),
            Self::Window(_) => "window over ranges".into(),
            Self::Source(_) => "the rows of an array".into(),
        }
    }
}
