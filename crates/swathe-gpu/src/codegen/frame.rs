//! The sizes of a kernel's blocks and tiles, and the code that stages a tile. `kernels/tiles.cu` uses them.

use std::fmt::Write;

use crate::abi::{MAX_SHARED_PIECE_WORDS, VECTOR_BYTES};
use crate::tuning::sizes;

/// Every device gives a block 48 KiB of shared memory. Some is left for a piece's words, and for sums across the block.
const SHARED_BYTES: usize = (47 << 10) - 8 * MAX_SHARED_PIECE_WORDS;
/// A sieve lists a tile's rows twice, and a spread lists a row for each thread.
const SIEVE_BYTES_FOR_A_ROW: usize = 4;
const SPREAD_BYTES_FOR_A_THREAD: usize = 12;
/// Staged values pass through registers.
const MAX_STAGED_BYTES_FOR_A_THREAD: usize = 96;

/// The values of a column, or its validity, in shared memory.
pub(super) struct StagedColumn {
    /// The word of a piece that has its address.
    pub word: usize,
    /// Code for the bytes in each value, and the most that it gives.
    pub width: String,
    pub widest: usize,
}

impl StagedColumn {
    pub fn name(word: usize) -> String {
        format!("staged{word}")
    }
}

pub(super) struct Frame {
    pub threads: usize,
    /// The shared memory that the pipeline's sink takes.
    pub sink_bytes: usize,
    pub most_thread_rows: usize,
    /// Whether the kernel is simple enough to do with few registers.
    pub is_lean: bool,
}

impl Frame {
    pub fn new(threads: usize) -> Self {
        Self { threads, sink_bytes: 0, most_thread_rows: usize::MAX, is_lean: false }
    }

    /// The most bytes of a row that may be staged.
    pub fn staging_room() -> usize {
        (8 << 10) / sizes().block_threads.max(256)
    }

    /// The shared memory that a sink may take, beside the smallest tile.
    pub fn room(&self) -> usize {
        SHARED_BYTES - self.threads * (Self::staging_room() + SIEVE_BYTES_FOR_A_ROW + SPREAD_BYTES_FOR_A_THREAD)
    }

    /// The largest that fits. Where matches are spread a row may be much work, so a tile is as small as can be.
    pub fn tile_rows(&self, staged: &[StagedColumn], has_sieves: bool, spreads: bool) -> usize {
        let staged_bytes: usize = staged.iter().map(|column| column.widest).sum();
        let row_bytes = staged_bytes + if has_sieves { SIEVE_BYTES_FOR_A_ROW } else { 0 };
        let spread_bytes = if spreads { self.threads * SPREAD_BYTES_FOR_A_THREAD } else { 0 };
        let fitting = (SHARED_BYTES.saturating_sub(self.sink_bytes + spread_bytes) / row_bytes.max(1))
            .min(self.threads * MAX_STAGED_BYTES_FOR_A_THREAD / staged_bytes.max(1))
            .min(if spreads && !has_sieves { self.threads } else { sizes().tile_rows });
        1 << fitting.max(self.threads).ilog2()
    }
}

/// The arrays of `staged`, and the function that fills them.
pub(super) fn stage_function(staged: &[StagedColumn]) -> String {
    let [mut arrays, mut loads, mut stores] = [const { String::new() }; 3];
    for StagedColumn { word, width, widest } in staged {
        let (name, bytes) = (StagedColumn::name(*word), format!("TILE_ROWS * {widest}"));
        let _ = writeln!(arrays, "__shared__ Vector {name}[{bytes} / {VECTOR_BYTES}];");
        let _ = writeln!(loads, "  Staging<{bytes}> share{word}(piece[{word}], {width}, first, rows);");
        let _ = writeln!(stores, "  share{word}.store({name});");
    }
    let barrier = if staged.is_empty() { "" } else { "  __syncthreads();\n" };
    format!(
        "{arrays}INLINE void stage(const u64* piece, u32 first, u32 rows) {{\n{loads}{barrier}{stores}{barrier}}}\n"
    )
}
