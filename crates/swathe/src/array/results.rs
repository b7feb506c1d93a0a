//! The methods that compute an array.

use std::path::Path;

use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::FutureExt;
use futures::future::BoxFuture;
use swathe_array::ndarray::ArrayD;
use swathe_array::{Dense, Planner, ZarrOptions, frame_of};

use super::{Array, Element, Graph, array_in};
use crate::{DataFrame, Result};

impl Array {
    /// Runs `work` as a statement.
    async fn planned<With: Clone + Send + Sync + 'static, T: Send + 'static>(
        &self,
        purpose: &str,
        with: With,
        work: for<'a> fn(&'a Planner<'a>, &'a Graph, &'a With) -> BoxFuture<'a, EngineResult<T>>,
    ) -> Result<T> {
        let (graph, nothing) = (self.graph.clone(), LogicalPlanBuilder::empty(false).build()?);
        let statement = format!("An array of {graph:?}, {purpose}");
        let lowered = self.session.lowered(statement, nothing, move |lowering, _| {
            let (graph, with) = (graph.clone(), with.clone());
            async move { work(&Planner::new(&lowering), &graph, &with).await }.boxed()
        });
        lowered.await
    }

    #[doc(hidden)]
    pub async fn to_dense(&self) -> Result<Dense> {
        self.planned("collected", (), |planner, graph, ()| planner.collect(graph).boxed()).await
    }

    /// Computes the array, and gives all its values. `T` must be its type.
    pub async fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        self.dtype().expect::<T>()?;
        Ok(self.to_dense().await?.to_ndarray()?)
    }

    /// Computes the array now, and returns one that reads the result. The blocks stay in the processes that computed them, in
    /// memory or on disk, until the last array that reads them is dropped.
    pub async fn persist(&self) -> Result<Self> {
        Ok(array_in(
            &self.session,
            self.planned("persisted", (), |planner, graph, ()| planner.persist(graph).boxed()).await?,
        ))
    }

    /// A lazy frame with a row for each of a matrix's, or for each element of a vector. `names` are its columns'.
    pub fn to_frame(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<DataFrame> {
        Ok(self.session.frame(frame_of(&self.graph, &names.into_iter().map(Into::into).collect::<Vec<_>>())?))
    }

    /// Writes a Zarr array of format 3, whose chunks are as long as its longest blocks. Options go before the `await`.
    pub fn write_zarr(&self, location: impl AsRef<Path>) -> ZarrWrite {
        ZarrWrite {
            array: self.clone(),
            target: location.as_ref().to_string_lossy().into(),
            options: ZarrOptions { overwrites: false, compresses: true },
        }
    }

    /// Writes a `.npy` file. Options go before the `await`.
    pub fn write_npy(&self, location: impl AsRef<Path>) -> NpyWrite {
        NpyWrite { array: self.clone(), target: location.as_ref().to_string_lossy().into(), overwrites: false }
    }
}

/// A write of a Zarr array that has not started. Await it. It is all or nothing, and fails if the target exists.
#[derive(Debug)]
#[must_use = "nothing is written until this is awaited"]
pub struct ZarrWrite {
    array: Array,
    target: String,
    options: ZarrOptions,
}

impl ZarrWrite {
    /// Replaces an array that is there already.
    pub fn overwrite(mut self) -> Self {
        self.options.overwrites = true;
        self
    }

    /// Leaves the chunks as they are, instead of compressing them with Zstandard.
    pub fn uncompressed(mut self) -> Self {
        self.options.compresses = false;
        self
    }
}

impl IntoFuture for ZarrWrite {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { array, target, options } = self;
        async move {
            array
                .planned("written", (target, options), |planner, graph, (target, options)| {
                    planner.write_zarr(graph, target, *options).boxed()
                })
                .await
        }
        .boxed()
    }
}

/// A write of a `.npy` file that has not started. Await it. It is all or nothing, and fails if the target exists.
#[derive(Debug)]
#[must_use = "nothing is written until this is awaited"]
pub struct NpyWrite {
    array: Array,
    target: String,
    overwrites: bool,
}

impl NpyWrite {
    /// Replaces a file that is there already.
    pub fn overwrite(self) -> Self {
        Self { overwrites: true, ..self }
    }
}

impl IntoFuture for NpyWrite {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { array, target, overwrites } = self;
        async move {
            array
                .planned("written", (target, overwrites), |planner, graph, (target, overwrites)| {
                    planner.write_npy(graph, target, *overwrites).boxed()
                })
                .await
        }
        .boxed()
    }
}
