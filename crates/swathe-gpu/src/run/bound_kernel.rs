//! A pipeline's kernels, with the tables that they read as their arguments.

use std::ops::Range;

use crate::abi::{
    ARG_FAULT, ARG_LITERALS, ARG_PIECE, ARG_PIECE_COUNT, ARG_PIECES, ARG_SOURCE, ARG_TILES, VECTOR_BYTES,
};
use crate::codegen::{self, Origin, Program, Step, Target};
use crate::cuda::{Arguments, Buffer, Kernels, Stream};
use crate::data::{BuildSide, Residency, Source, Table};
use crate::error::{GpuError, GpuResult};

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
    /// The buffers that output text may point into.
    pub heaps: Vec<Buffer>,
    kernels: Kernels,
    arguments: Arguments,
    reads_input: bool,
}

/// A kernel's arguments and blocks for some rows.
#[derive(Clone)]
pub(super) struct Launch {
    pub arguments: Arguments,
    pub blocks: usize,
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
        let held = source.pieces.iter().flat_map(Table::buffers).chain(builds.iter().flat_map(BuildSide::buffers));
        let held = held.chain(&program.dictionary_buffers).cloned().collect();
        let mut arguments = Arguments { words: std::mem::take(&mut program.words), held };
        let literals = (!program.heap.is_empty()).then(|| stream.upload(&program.heap)).transpose()?;
        literals.iter().for_each(|literals| arguments.set(ARG_LITERALS, literals));
        source.order_or_marks.iter().for_each(|buffer| arguments.set(ARG_SOURCE, buffer));

        let tables = source.pieces.iter().chain(builds.iter().map(|build| &build.table));
        let heaps =
            tables.flat_map(Table::text_buffers).chain(&program.dictionary_buffers).chain(&literals).cloned().collect();
        let kernels = stream.kernels(&program.source, program.threads)?;
        Ok(Self { program, offer, heaps, kernels, arguments, reads_input: matches!(origin, Origin::Input(_)) })
    }

    /// Whether one of the heaps belongs to a chunk, so that text which is kept must be copied out of it.
    pub fn has_temporary_heap(&self) -> bool {
        let source = self.offer.source;
        source.residency == Residency::Chunk && source.pieces.iter().any(|piece| piece.text_buffers().next().is_some())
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
        Ok(Launch { arguments, blocks: blocks.max(tiles.div_ceil(self.program.most_tiles)) })
    }

    pub fn launch(&self, stream: &Stream, kernel: &str, launch: &Launch) -> GpuResult {
        // A launch that is repeated after a wait may fault again.
        stream.fault_word()?;
        stream.launch(&self.kernels, kernel, launch.blocks, &launch.arguments)
    }
}
