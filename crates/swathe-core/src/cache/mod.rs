//! The rows of cached tables, in one process's memory.
//!
//! A table is cached in [`Piece`]s. A plan names each piece by file, version and byte range, and a missing one is read
//! on demand. So a changed file is never answered from memory, and any worker can run any task.
//!
//! The host and a device each hold columns of a piece, and neither needs the other's. Both get them from the file,
//! through a [`PieceReader`].

mod piece;
mod reading;
mod scan;
mod tables;

pub use piece::Piece;
pub use reading::PieceReader;
pub use scan::{CachedCodec, CachedExec};
pub use tables::Cache;
