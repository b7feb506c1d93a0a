//! The ways to start an array. Swathe chooses its blocks, unless a file has chunks, and `rechunk` gives it others.

use std::path::Path;

use datafusion::error::Result as EngineResult;
use swathe_array::ndarray::{self, Dimension};

use super::{Array, DType, Distribution, Element, Graph, array_in};
use crate::{DataFrame, Result, Session};

impl Session {
    /// An array of `values`. On a cluster, each statement sends the workers what it needs of them, unless they are persisted.
    pub fn from_ndarray<T: Element, D: Dimension>(&self, values: ndarray::Array<T, D>) -> Result<Array> {
        Ok(array_in(self, Graph::from_dense(values.into(), None)?))
    }

    /// An array with `value` everywhere.
    pub fn full<T: Element>(&self, shape: &[usize], value: T) -> Result<Array> {
        Ok(array_in(self, Graph::full(shape, ndarray::arr0(value).into(), None)?))
    }

    /// The integers from 0 up to, but not including, `stop`.
    pub fn arange(&self, stop: usize) -> Result<Array> {
        Ok(array_in(self, Graph::positions(&[stop], None)?))
    }

    /// Random values. The same seed and shape give the same ones, whatever the blocks and workers.
    pub fn random(&self, shape: &[usize], distribution: Distribution, seed: u64) -> Result<Array> {
        let dtype = if distribution == Distribution::Bits { DType::UInt64 } else { DType::Float64 };
        Ok(array_in(self, Graph::random(shape, distribution, dtype, seed, None)?))
    }

    /// The Zarr array, of format 2 or 3, in a folder or at a URL such as `s3://bucket/grids`. Its chunks are the blocks.
    pub async fn read_zarr(&self, location: impl AsRef<Path>) -> Result<Array> {
        self.read_array(location.as_ref(), Graph::read_zarr).await
    }

    /// The array in a `.npy` file, on a disk or at a URL.
    pub async fn read_npy(&self, location: impl AsRef<Path>) -> Result<Array> {
        self.read_array(location.as_ref(), Graph::read_npy).await
    }

    async fn read_array(&self, location: &Path, read: fn(&str) -> EngineResult<Graph>) -> Result<Array> {
        self.runner.check_open()?;
        let location = location.to_string_lossy().into_owned();
        Ok(array_in(self, self.threads().run(async move { tokio::task::block_in_place(|| read(&location)) }).await?))
    }
}

impl DataFrame {
    /// Persists the frame, and gives a matrix with its rows and columns. Its type is the one that holds them all. A NULL
    /// becomes NaN among floats, and is an error elsewhere.
    pub async fn to_array(self) -> Result<Array> {
        Graph::dtype_of_frame(self.inner.logical_plan())?;
        let frame = self.persist().await?;
        let rows = frame.clone().count().await? as usize;
        Ok(array_in(&frame.session, Graph::from_frame(frame.inner.logical_plan().clone(), rows)?))
    }
}
