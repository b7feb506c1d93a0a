//! A pipeline's generated source, and how to call it.

use std::collections::BTreeMap;

use super::group_layout::GroupLayout;
use crate::cuda::{Buffer, Encoding};
use crate::ir::ValueRange;
use crate::support::{Unsupported, ValueKind};

/// A column that is stored. The addresses of its values and validity go in the arguments from `at` on.
#[derive(Clone, Debug)]
pub(crate) struct Output {
    pub kind: ValueKind,
    pub at: usize,
    pub width: usize,
    pub nullable: bool,
    pub encoding: Encoding,
    pub range: Option<ValueRange>,
}

/// Where stored rows go, as `kernels/emit.cu` describes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Placement {
    #[default]
    InPlace,
    Appends,
    KeepsOrder,
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub source: String,
    pub threads: usize,
    pub tile_rows: usize,
    /// The most tiles that one block may take.
    pub most_tiles: usize,
    /// The arguments, with zeros for those that differ from one launch to the next.
    pub words: Vec<u64>,
    /// The bytes of long literals.
    pub heap: Vec<u8>,
    /// The columns of an input that are read, in the order in which each piece lists them.
    pub input_columns: Vec<usize>,
    /// The columns of an input that lack a dictionary and need one, each with the function that has no kernel.
    pub needed_dictionaries: BTreeMap<usize, Unsupported>,
    /// Whether it needs an arena for new text.
    pub makes_text: bool,
    /// How often one launch may compute a row.
    pub passes: usize,
    /// Dictionaries that the arguments point into, and that no source or build side need have.
    pub dictionary_buffers: Vec<Buffer>,
    /// The most rows that one row of the source may give.
    pub fan_out: usize,
    pub placement: Placement,
    pub outputs: Vec<Output>,
    pub groups: Option<GroupLayout>,
}
