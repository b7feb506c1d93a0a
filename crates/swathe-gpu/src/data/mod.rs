//! Tables in device memory: copying them there from Arrow and back, indexing them and sorting them.

mod counts;
mod dictionary;
mod download;
mod fixed_kernels;
mod join_index;
mod literals;
mod sort;
mod source;
mod table;
mod table_copies;
mod upload;

pub(crate) use counts::{Counted, Counts};
pub(crate) use download::download;
pub(crate) use fixed_kernels::FixedKernels;
pub(crate) use join_index::{BuildSide, IndexRequest, JoinIndex, Lookup, MAX_INTEGER_KEYS};
pub(crate) use literals::{literal_bits, literal_range};
pub(crate) use sort::sort;
pub(crate) use source::{InputColumn, Residency, Source};
pub(crate) use table::{MAX_ROWS, Table};
pub(crate) use upload::{upload, upload_for_cache};
