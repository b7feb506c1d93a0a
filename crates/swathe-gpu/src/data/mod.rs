//! Tables in device memory: copying them there from Arrow and back, decoding them from Parquet, indexing them and sorting them.

mod counts;
mod decode;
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
mod window_index;

pub(crate) use counts::{Counted, Counts};
pub(crate) use decode::{FetchedGroup, decode};
pub(crate) use download::{download, download_integers};
pub(crate) use fixed_kernels::FixedKernels;
pub(crate) use join_index::{BuildSide, IndexRequest, JoinIndex, Lookup, MAX_INTEGER_KEYS};
pub(crate) use literals::{array_bits, literal_bits, literal_range};
pub(crate) use sort::sort;
pub(crate) use source::{InputColumn, Residency, Source};
pub(crate) use table::{MAX_ROWS, Table};
pub(crate) use upload::{upload, upload_for_cache};
pub(crate) use window_index::WindowIndex;
