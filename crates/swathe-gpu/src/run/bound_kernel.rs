//! A pipeline's kernels, with the tables that they read as their arguments.

use std::cell::RefCell;
use std::ops::Range;

use crate::abi::{
    ARG_ARENA, ARG_ARENA_BYTES, ARG_FAULT, ARG_IS_SIZING, ARG_LITERALS, ARG_PIECE, ARG_PIECE_COUNT, ARG_PIECES,
    ARG_SOURCE, ARG_TILES, VECTOR_BYTES,
};
use crate::codegen::{self, Origin, Program, Step, Target};
use crate::cuda::{Arguments, Buffer, Kernels, Stream};
use crate::data::{BuildSide, Residency, Source, Table, WindowIndex};
use crate::error::{GpuError, GpuResult};

/// The new text of a row is first guessed to be this long.
const GUESSED_TEXT_BYTES: usize = 64;

/// Rows that a sink is about to be given.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    pub source: &'a Source,
    /// Whether it gets no others.
    pub is_all: bool,
    pub free_memory: usize,
}

/// A module with all its arguments but its rows and the sink's.
pub(super) struct BoundKernel<'a> {
    pub program: Program,
    pub offer: Offer<'a>,
    heaps: Vec<Buffer>,
    /// Those of the launches since the last [`Self::prepare`].
    arenas: RefCell<Vec<Buffer>>,
    kernels: Kernels,
    arguments: Arguments,
    reads_input: bool,
}

/// A kernel's arguments and blocks for some rows.
#[derive(Clone)]
pub(super) struct Launch {
    pub arguments: Arguments,
    pub blocks: usize,
    /// The bytes of long text that one pass over the rows makes.
    text_bytes: usize,
}

impl<'a> BoundKernel<'a> {
    pub fn new(
        stream: &Stream,
        (origin, offer): (Origin, Offer<'a>),
        steps: &[Step],
        builds: &[BuildSide],
        target: Target,
    ) -> GpuResult<Self> {
        let source = offer.source;
        let mut program = codegen::generate((origin, source), steps, builds, target).map_err(GpuError::Unsupported)?;
        if let Some((_, why)) = program.needed_dictionaries.pop_first() {
            return Err(GpuError::Unsupported(why));
        }
        let held = source.pieces.iter().flat_map(Table::buffers).chain(builds.iter().flat_map(BuildSide::buffers));
        let held = held.chain(&program.dictionary_buffers).chain(source.window.iter().flat_map(WindowIndex::buffers));
        let held = held.cloned().collect();
        let mut arguments = Arguments { words: std::mem::take(&mut program.words), held };
        let literals = (!program.heap.is_empty()).then(|| stream.upload(&program.heap)).transpose()?;
        literals.iter().for_each(|literals| arguments.set(ARG_LITERALS, literals));
        source.order_or_marks.iter().for_each(|buffer| arguments.set(ARG_SOURCE, buffer));

        let tables = source.pieces.iter().chain(builds.iter().map(|build| &build.table));
        let heaps =
            tables.flat_map(Table::text_buffers).chain(&program.dictionary_buffers).chain(&literals).cloned().collect();
        let kernels = stream.kernels(&program.source, program.threads)?;
        let reads_input = matches!(origin, Origin::Input(_));
        Ok(Self { program, offer, heaps, arenas: RefCell::default(), kernels, arguments, reads_input })
    }

    /// The buffers that the text of its launches so far may point into.
    pub fn heaps(&self) -> Vec<Buffer> {
        self.heaps.iter().chain(&*self.arenas.borrow()).cloned().collect()
    }

    /// Whether one of the heaps is an arena or belongs to a chunk, so that text which is kept must be copied out of it.
    pub fn has_temporary_heap(&self) -> bool {
        let source = self.offer.source;
        let has_heap = || source.pieces.iter().any(|piece| piece.text_buffers().next().is_some());
        !self.arenas.borrow().is_empty() || source.residency == Residency::Chunk && has_heap()
    }

    /// The most rows that `rows` of the source may give.
    pub fn most_rows(&self, rows: &Range<usize>) -> usize {
        rows.len().saturating_mul(self.program.fan_out)
    }

    /// A block gets at least `block_rows` of the rows, if there are enough.
    pub fn prepare(&self, stream: &Stream, rows: &Range<usize>, block_rows: usize) -> GpuResult<Launch> {
        let (mut words, mut pieces, mut tiles, mut start) = (Vec::new(), 0, 0, 0);
        for piece in &self.offer.source.pieces {
            let [first, end] = [rows.start, rows.end].map(|row| row.saturating_sub(start).min(piece.rows));
            if first < end {
                // A tile starts where a vector does, however narrow the values.
                let own_tiles = (end - first / VECTOR_BYTES * VECTOR_BYTES).div_ceil(self.program.tile_rows);
                words
                    .extend([tiles, tiles + own_tiles, first, end, start + first - rows.start].map(|word| word as u64));
                words.extend(self.program.input_columns.iter().flat_map(|column| piece.columns[column].words()));
                (pieces, tiles) = (pieces + 1, tiles + own_tiles);
            }
            start += piece.rows;
        }
        let mut arguments = self.arguments.clone();
        arguments.set(ARG_FAULT, &stream.fault_word()?);
        arguments.words[ARG_TILES] = tiles as u64;
        if self.reads_input {
            arguments.set(ARG_PIECES, &stream.upload_arguments(&words)?);
            arguments.words[ARG_PIECE_COUNT] = pieces;
        } else {
            arguments.words[ARG_PIECE..][..words.len()].copy_from_slice(&words);
        }
        let blocks = stream.blocks(tiles, block_rows.div_ceil(self.program.tile_rows));
        let mut launch =
            Launch { arguments, blocks: blocks.max(tiles.div_ceil(self.program.most_tiles)), text_bytes: 0 };
        self.arenas.take();
        if self.program.makes_text && !stream.is_rehearsal() {
            launch.text_bytes = self.size_text(stream, &launch, rows.len())?;
        }
        Ok(launch)
    }

    /// A function that had no room gives the next one too little, so this runs until all have had enough.
    fn size_text(&self, stream: &Stream, launch: &Launch, rows: usize) -> GpuResult<usize> {
        let mut room = (GUESSED_TEXT_BYTES * rows).min(stream.gpu.free_memory() / 8);
        loop {
            let mut arguments = launch.arguments.clone();
            let arena = add_arena(stream, &mut arguments, room)?;
            arguments.words[ARG_IS_SIZING] = 1;
            stream.launch(&self.kernels, "size_text", launch.blocks, &arguments)?;
            let wanted = stream.download(&[(&arena, 8)])?.pop().map_or(0, |word| word.typed_data::<u64>()[0] as usize);
            if wanted <= room {
                return Ok(wanted);
            }
            room = wanted + wanted / 2;
        }
    }

    /// Runs a kernel of the module that reads no rows, with a thread for each of `items`.
    pub fn launch_over(&self, stream: &Stream, kernel: &str, items: usize, arguments: &Arguments) -> GpuResult {
        stream.launch(&self.kernels, kernel, stream.blocks(items, self.kernels.threads), arguments)
    }

    pub fn launch(&self, stream: &Stream, kernel: &str, launch: &Launch) -> GpuResult {
        // A launch that is repeated after a wait may fault again.
        stream.fault_word()?;
        if !self.program.makes_text {
            return stream.launch(&self.kernels, kernel, launch.blocks, &launch.arguments);
        }
        let mut arguments = launch.arguments.clone();
        let arena = add_arena(stream, &mut arguments, self.program.passes * launch.text_bytes)?;
        self.arenas.borrow_mut().push(arena);
        stream.launch(&self.kernels, kernel, launch.blocks, &arguments)
    }
}

/// An empty arena for new text, as `kernels/strings.cu` describes it.
fn add_arena(stream: &Stream, arguments: &mut Arguments, bytes: usize) -> GpuResult<Buffer> {
    let arena = stream.allocate(8 + bytes.next_multiple_of(8))?;
    stream.fill(&arena, 0, 8, 0)?;
    arguments.set(ARG_ARENA, &arena);
    arguments.words[ARG_ARENA_BYTES] = arena.bytes() as u64;
    Ok(arena)
}
