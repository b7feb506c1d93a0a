//! The last pass of a statement, which takes an array's blocks to the client's memory or to files.

use std::sync::Arc;

use bytes::BytesMut;
use bytesize::ByteSize;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use parking_lot::Mutex;
use swathe_core::{fail, machine_memory};
use tokio::task::block_in_place;

use super::Planner;
use super::passes::tasks_of;
use crate::files::{npy::NpyDraft, zarr::ZarrDraft};
use crate::grid::{BLOCK_BYTES, Edges, Grid};
use crate::node::Node;
use crate::region::{Span, starts_of, whole};
use crate::run::{Sink, Work};
use crate::{Array, Dense, ZarrOptions};

/// A result of less than this is not compared with the machine's memory, which takes a while to look up.
const SURELY_FITS: usize = 64 << 20;

/// A result in memory. It is cut into bands along the first axis, so that threads can fill it side by side.
#[derive(Debug)]
struct Bands {
    shape: Vec<usize>,
    edges: Edges,
    bands: Vec<Mutex<BytesMut>>,
}

impl Sink for Bands {
    fn put(&self, region: &[Span], values: &Dense) -> Result<()> {
        let (mut start, band) = (starts_of(region), self.edges.block_of(region[0].start));
        start[0] = 0;
        values.copy_to(&mut self.bands[band].lock(), &self.shape, &start);
        Ok(())
    }
}

impl Sink for NpyDraft {
    fn put(&self, region: &[Span], values: &Dense) -> Result<()> {
        self.write(region, values)
    }
}

impl Planner<'_> {
    /// Gives `sink` the blocks of `grid`. Workers store them first, since they cannot reach the client.
    async fn deliver(&self, node: &Arc<Node>, grid: Grid, sink: Arc<dyn Sink>) -> Result<()> {
        let node = if self.lowering.has_workers() { self.all_stored(node).await? } else { self.lower(node).await? };
        let tasks = grid.count();
        self.pass(&[node], Work::Deliver(grid, sink), tasks).await?;
        self.check_sources()
    }

    /// Computes `array`, and gives its values.
    pub async fn collect(&self, array: &Array) -> Result<Dense> {
        let node = if array.shape().is_empty() { array.reshape(&[1])?.node } else { Arc::clone(&array.node) };
        let size = node.bytes_of(&whole(&node.shape));
        if size > SURELY_FITS && size as u64 > machine_memory() {
            let size = ByteSize(size as u64).display().si();
            return fail!(
                OutOfMemory,
                "the array takes {size}, which is more than this machine has; reduce it, slice it or write it"
            );
        }
        let mut bytes = BytesMut::zeroed(size);
        if size > 0 {
            let grid = tasks_of(&node, &node.grid, &whole(&node.shape));
            let bands =
                grid.0[0].blocks().map(|band| Mutex::new(bytes.split_to(size / node.shape[0] * band.len()))).collect();
            let bands = Arc::new(Bands { shape: node.shape.clone(), edges: grid.0[0].clone(), bands });
            self.deliver(&node, grid, bands.clone()).await?;
            let filled = bands.bands.iter().map(|band| std::mem::take(&mut *band.lock()));
            let joined = filled.reduce(|mut all, next| {
                all.unsplit(next);
                all
            });
            bytes = joined.ok_or_else(|| internal_datafusion_err!("an array has no blocks"))?;
        }
        Ok(Dense::packed(node.dtype, array.shape().to_vec(), bytes.freeze()))
    }

    /// Writes `array` as a `.npy` file. It appears whole or not at all.
    pub async fn write_npy(&self, array: &Array, location: &str, overwrites: bool) -> Result<()> {
        let draft = Arc::new(block_in_place(|| NpyDraft::begin(location, array.dtype(), array.shape(), overwrites))?);
        let node = array.in_blocks(Grid::slabs(array.shape(), BLOCK_BYTES / array.dtype().size())?).node;
        if node.size() > 0 {
            self.deliver(&node, node.grid.clone(), draft.clone()).await?;
        }
        block_in_place(|| draft.commit())
    }

    /// Writes `array` as a Zarr array, whose chunks are as long as its longest blocks. It appears whole or not at all.
    pub async fn write_zarr(&self, array: &Array, location: &str, options: ZarrOptions) -> Result<()> {
        let grid = Grid::regular(array.shape(), &array.node.grid.longest())?;
        let draft = block_in_place(|| ZarrDraft::begin(location, array.dtype(), &grid, options))?;
        let node = self.lower(&array.in_blocks(grid.clone()).node).await?;
        self.pass(&[node], Work::WriteZarr(grid.clone(), draft.target()), grid.count()).await?;
        self.check_sources()?;
        block_in_place(|| draft.commit(&grid))
    }
}
