//! A thread's own states for each of a few groups, in shared memory. `kernels/reduce.cu` uses them.

use std::fmt::Write;

use super::frame::Frame;
use super::group_layout::{GroupLayout, Slot, StateInput};
use crate::ir::{Grouping, MergeRule};
use crate::tuning::sizes;

/// No thread takes more rows than this, so a sum of small values fits in a narrow cell.
const MAX_THREAD_ROWS: usize = 1 << 16;
/// With more than this for a block, too few threads would fit on a multiprocessor.
const MAX_BYTES: usize = 32 << 10;
const FEWEST_THREADS: usize = 128;

struct Cell {
    rule: MergeRule,
    slot: Slot,
    bits: usize,
}

pub(super) struct Cells {
    pub groups: usize,
    threads: usize,
    cells: Vec<Cell>,
}

impl Cells {
    /// `None` if the groups are too many, or a state needs more than 64 bits.
    pub fn new(grouping: &Grouping, layout: &GroupLayout, inputs: &[Option<StateInput>]) -> Option<Self> {
        let cell = |(state, rule, slot): (Option<usize>, MergeRule, Slot)| {
            let input = state.and_then(|state| inputs[state].as_ref());
            let fits = |bits: &usize| input.is_none_or(|input| input.sum_fits(MAX_THREAD_ROWS, *bits as u32));
            let bits = match rule {
                MergeRule::Count => 32,
                MergeRule::Sum { .. } => [32, 64].into_iter().find(fits)?,
                MergeRule::FloatSum | MergeRule::OrderKey { .. } => 64,
                MergeRule::Extreme { .. } | MergeRule::Moments => return None,
            };
            Some(Cell { rule, slot, bits })
        };
        let (groups, most) = (layout.dense_groups()?, sizes().block_threads);
        let mut cells = Self {
            groups,
            threads: most,
            cells: layout.distinct_slots(grouping).into_iter().map(cell).collect::<Option<_>>()?,
        };
        while cells.bytes() > MAX_BYTES.min(Frame::new(cells.threads).room()) {
            cells.threads = Some(cells.threads / 2).filter(|&threads| threads >= FEWEST_THREADS)?;
        }
        Some(cells)
    }

    fn bytes(&self) -> usize {
        self.groups * self.threads * self.cells.iter().map(|cell| cell.bits / 8).sum::<usize>()
    }

    /// Sizes `frame` for them, and gives their arrays and functions. Neighbouring threads have neighbouring cells, so a
    /// warp meets no bank conflict, whatever its groups.
    pub fn fit(&self, frame: &mut Frame) -> String {
        (frame.threads, frame.most_thread_rows) = (self.threads, MAX_THREAD_ROWS);
        frame.sink_bytes = self.bytes() + 24 * self.cells.len();
        let [mut arrays, mut clear, mut add, mut read] = [const { String::new() }; 4];
        for Cell { rule, slot: Slot { word, words }, bits } in &self.cells {
            let cell = format!("cells{word}[group][threadIdx.x]");
            let _ = writeln!(arrays, "__shared__ u{bits} cells{word}[FEW_GROUPS][BLOCK_THREADS];");
            let _ = writeln!(clear, "  {cell} = 0;");
            let _ = match rule {
                MergeRule::FloatSum => writeln!(add, "  Private::add_float(&{cell}, state[{word}]);"),
                MergeRule::OrderKey { .. } => writeln!(add, "  Private::keep_larger(&{cell}, state[{word}]);"),
                _ => writeln!(add, "  {cell} += (u{bits})state[{word}];"),
            };
            let _ = writeln!(read, "  put_words<{words}>(state + {word}, (i{bits}){cell});");
        }
        format!(
            "{arrays}INLINE void clear_cells(u32 group) {{\n{clear}}}\n\
             INLINE void add_to_cells(u32 group, const u64* state) {{\n{add}}}\n\
             INLINE void read_cells(u32 group, u64* state) {{\n{read}}}\n"
        )
    }
}
