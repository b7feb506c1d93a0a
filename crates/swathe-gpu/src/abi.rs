//! The numbers that the host and the kernels agree on.

use std::sync::LazyLock;

use crate::kernel_sources::kernel_sources;
use crate::tuning::sizes;

macro_rules! shared {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub(crate) const $name: usize = $value;)*
        const SHARED: &[(&str, usize)] = &[$((stringify!($name), $name)),*];
    };
}

shared! {
    /// Positions among the counts that a kernel gives the host.
    COUNT_ROWS = 0;
    /// Set if two rows of a join's build side have one key word.
    COUNT_REPEATS = 1;
    COUNT_WORDS = 2;

    /// Positions among the words of a piece. Its tiles are numbered on from those of the piece before.
    PIECE_FIRST_TILE = 0;
    PIECE_END_TILE = 1;
    PIECE_FIRST_ROW = 2;
    PIECE_END_ROW = 3;
    /// How many rows the pieces before it have.
    PIECE_POSITION = 4;
    /// From here on, the words of its columns.
    PIECE_COLUMNS = 5;
    /// A block keeps a piece's words in shared memory if they are no more than this.
    MAX_SHARED_PIECE_WORDS = 256;

    /// Positions of the arguments that every generated kernel has.
    ARG_FAULT = 0;
    ARG_COUNTS = 1;
    /// The heap of the query's long literals.
    ARG_LITERALS = 2;
    /// A sorted source's order, or the marks of a join's build side.
    ARG_SOURCE = 3;
    ARG_TILES = 4;
    /// The words of an input's pieces.
    ARG_PIECES = 5;
    ARG_PIECE_COUNT = 6;
    /// In their place, the words of the one piece of any other source.
    ARG_PIECE = 5;
    /// From here to `ARG_ARENA` they depend on the kernel.
    ARG_SINK = 10;
    /// Where new text goes, and that buffer's size.
    ARG_ARENA = 16;
    ARG_ARENA_BYTES = 17;
    /// Set for a launch that only measures its new text.
    ARG_IS_SIZING = 18;
    ARG_FREE = 19;

    /// Positions among the words of a join's index. The mask is 0 if the table is a bitmap.
    INDEX_TABLE = 0;
    INDEX_MASK = 1;
    INDEX_ROWS = 2;
    INDEX_SPANS = 3;
    INDEX_LIST = 4;
    INDEX_MARKS = 5;
    INDEX_WORDS = 6;

    /// The bit in a packed column's shape that says it has NULLs. The lower bits are the bytes in a value.
    SHAPE_NULLS = 32;

    /// A sort key's flags.
    KEY_DESCENDING = 1;
    KEY_NULLS_FIRST = 2;
    KEY_TEXT = 4;
    KEY_DECIMAL = 8;
    /// For a field of a radix sort that says only whether the key is NULL.
    KEY_IS_NULL = 16;
    /// The values of one digit of a radix select.
    SELECT_BINS = 4096;

    /// The children of a node in the tree of a window's aggregates.
    TREE_FAN_OUT = 8;

    /// What a Parquet page's values are.
    PAGE_PLAIN = 0;
    PAGE_CODES = 1;
    PAGE_RUNS = 2;
    /// The flags of a column that is decoded from pages.
    PAGE_SIGNED = 1;
    PAGE_BIG_ENDIAN = 2;
    PAGE_TEXT = 4;
    PAGE_KEEPS_CODES = 8;
}

/// A multiprocessor has 65,536 registers, and holds at least this many blocks.
const LEAN_THREADS: usize = 65_536 / 64;
const MAX_RESIDENT_BLOCKS: usize = 16;

/// The bytes in the widest load.
pub(crate) const VECTOR_BYTES: usize = 16;

/// A launch takes 4 KB of parameters on every device. More words than this go through device memory.
pub(crate) const MAX_INLINE_WORDS: usize = 500;

fn defines(values: &[(&str, usize)]) -> String {
    values.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect()
}

/// Marks `code` as differing from one module to the next, with a macro for each of `values` before it.
pub(crate) fn generated(values: &[(&str, usize)], code: &str) -> String {
    format!("// generated\n{}{code}\n// end of generated\n", defines(values))
}

/// The start of every module, whose kernels take `words` arguments and have blocks of `threads`. If `is_lean`, the
/// compiler is held to 64 registers, so that half of a multiprocessor's threads can be resident.
pub(crate) fn prelude(words: usize, threads: usize, is_lean: bool) -> String {
    static COMMON: LazyLock<String> = LazyLock::new(|| {
        let (sizes, from) = (sizes(), kernel_sources());
        let chosen =
            [("ADJACENT_ROWS", sizes.adjacent_rows), ("SORT_TILE", sizes.sort_tile), ("MERGE_ROWS", sizes.merge_rows)];
        let functions = [&from.values, &from.ordering, &from.text, &from.time, &from.columns, &from.scan, &from.probes];
        format!("{}{}\n{}\n", defines(SHARED), defines(&chosen), functions.map(String::as_str).join("\n"))
    });
    let own = [
        ("ARG_WORDS", if words > MAX_INLINE_WORDS { 0 } else { words }),
        ("BLOCK_THREADS", threads),
        (
            "RESIDENT_BLOCKS",
            sizes().resident_blocks.max(if is_lean { LEAN_THREADS / threads } else { 1 }).min(MAX_RESIDENT_BLOCKS),
        ),
    ];
    generated(&own, "") + &COMMON
}
