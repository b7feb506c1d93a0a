//! Rows on disk, divided by a hash of their keys so that each bucket can be worked on alone.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use swathe_plan::spill_failure;

use crate::Expr;
use crate::batches::{batch_of, bytes_of, compact, compact_batch, evaluate};
use crate::keys::{hashes, mix};
use crate::operator::Task;

pub(crate) const BUCKETS: usize = 32;
/// Rows wait until there are this many bytes of them, so that a bucket's share is worth a write.
const WAITING_BYTES: usize = 16 << 20;
/// About what stands before a piece's rows.
const HEADER_BYTES: usize = 2048;

/// One batch in a file that has no name, and so goes away with its last piece however the process ends.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    file: Arc<File>,
    offset: u64,
    pub bytes: usize,
    pub rows: usize,
}

impl Piece {
    /// Not through Arrow's `StreamDecoder`, which validates every batch whatever it is told.
    #[allow(unsafe_code)]
    pub fn read(&self) -> Result<RecordBatch> {
        let reader = StreamReader::try_new(BufReader::with_capacity(HEADER_BYTES, self.clone()), None)?;
        // SAFETY: this process wrote these bytes from a valid batch, to a file that no other can open by name.
        let batch = unsafe { reader.with_skip_validation(true) }.next().transpose()?;
        batch.ok_or_else(|| internal_datafusion_err!("a spilled batch is missing"))
    }
}

impl Read for Piece {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        let count = self.file.read_at(into, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

pub(crate) struct Buckets {
    keys: Vec<Expr>,
    /// How many times these rows have been divided before.
    level: usize,
    folder: PathBuf,
    file: Arc<File>,
    length: u64,
    spilled: Count,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    pieces: Vec<Vec<Piece>>,
}

impl Buckets {
    pub fn new(task: &Task, keys: &[Expr], level: usize) -> Result<Self> {
        let folder = task.context.runtime_env().disk_manager.temp_dir_paths().pop().unwrap_or_else(std::env::temp_dir);
        Ok(Self {
            keys: keys.to_vec(),
            level,
            file: Arc::new(tempfile::tempfile_in(&folder).map_err(|error| spill_failure(&folder, &error))?),
            folder,
            length: 0,
            spilled: task.spilled_bytes.clone(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            pieces: vec![Vec::new(); BUCKETS],
        })
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = compact_batch(batch)?;
        self.waiting_bytes += bytes_of(&batch);
        self.waiting.push(batch);
        if self.waiting_bytes >= WAITING_BYTES { self.write() } else { Ok(()) }
    }

    /// The pieces of each bucket.
    pub fn finish(mut self) -> Result<Vec<Vec<Piece>>> {
        self.write()?;
        Ok(self.pieces)
    }

    fn write(&mut self) -> Result<()> {
        let Some(schema) = self.waiting.first().map(RecordBatch::schema) else { return Ok(()) };
        let all = concat_batches(&schema, &std::mem::take(&mut self.waiting))?;
        let mut members = vec![Vec::new(); BUCKETS];
        for (row, hash) in hashes(&evaluate(&self.keys, &all)?, 100 + self.level as u64)?.into_iter().enumerate() {
            members[(mix(hash) >> (64 - BUCKETS.ilog2())) as usize].push(row as u32);
        }
        let mut bytes = Vec::new();
        for (rows, pieces) in members.into_iter().zip(&mut self.pieces).filter(|(rows, _)| !rows.is_empty()) {
            let rows = UInt32Array::from(rows);
            let columns = all.columns().iter().map(|column| Ok(compact(take(column, &rows, None)?)));
            bytes.clear();
            let mut writer = StreamWriter::try_new(&mut bytes, &schema)?;
            writer.write(&batch_of(&schema, columns.collect::<Result<_>>()?, rows.len())?)?;
            writer.finish()?;
            self.file.as_ref().write_all(&bytes).map_err(|error| spill_failure(&self.folder, &error))?;
            pieces.push(Piece {
                file: Arc::clone(&self.file),
                offset: self.length,
                bytes: bytes.len(),
                rows: rows.len(),
            });
            self.length += bytes.len() as u64;
            self.spilled.add(bytes.len());
        }
        self.waiting_bytes = 0;
        Ok(())
    }
}
