//! Access to bytes, on a disk or in a bucket of S3, Google Cloud Storage or Azure.
//!
//! A [`Place`] is a path in either. `place` has the operations that change one, `copy` their requests to a store, `tree` lists them, and `reader` opens
//! them. All of these block. Requests to a store run on threads of their own, so that they do not time out behind
//! computation.

mod allow_list;
mod clouds;
mod copy;
#[cfg(feature = "delta")]
pub(crate) mod kernel;
mod location;
mod place;
mod reader;
mod tree;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock};

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use url::Url;

pub use location::Location;
pub use place::confine;
pub(crate) use place::{Place, sync};
pub(crate) use reader::Seekable;
pub(crate) use tree::{FileTree, ListedFile};

pub(crate) const REQUESTS_AT_ONCE: usize = 32;

static STORES: LazyLock<Mutex<HashMap<String, Arc<dyn ObjectStore>>>> = LazyLock::new(Mutex::default);

fn network() -> io::Result<&'static Handle> {
    static THREADS: LazyLock<io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().thread_name("swathe-io").worker_threads(2).enable_all().build());
    THREADS.as_ref().map(Runtime::handle).map_err(io::Error::other)
}

/// Blocks this thread on requests to a store.
pub(crate) fn wait<T, E: From<io::Error>>(requests: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let _timers = network()?.enter();
    // The blocked task cannot yield to renew Tokio's cooperative budget, so that is turned off.
    futures::executor::block_on(tokio::task::unconstrained(requests))
}

/// Starts requests, which end when the result is dropped.
pub(crate) fn start<T: Send + 'static>(
    requests: impl Future<Output = T> + Send + 'static,
) -> io::Result<SpawnedTask<T>> {
    let _threads = network()?.enter();
    Ok(SpawnedTask::spawn(requests))
}

/// The store of `bucket`, such as `s3://name`.
fn store(bucket: &str) -> io::Result<Arc<dyn ObjectStore>> {
    let mut stores = STORES.lock();
    if let Some(store) = stores.get(bucket) {
        return Ok(Arc::clone(store));
    }
    let store = match bucket.split_once("://").map_or("", |(scheme, _)| scheme) {
        "s3" => clouds::s3(bucket)?,
        "gs" => clouds::google(bucket)?,
        "az" => clouds::azure(bucket)?,
        _ => Arc::new(LocalFileSystem::new()),
    };
    stores.insert(bucket.to_string(), Arc::clone(&store));
    Ok(store)
}

/// Gives DataFusion the same stores. Each process finds its own credentials, so none travels in a plan.
#[derive(Debug)]
pub struct Stores;

impl ObjectStoreRegistry for Stores {
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(store(&format!("{}://{}", url.scheme(), url.host_str().unwrap_or_default()))?)
    }
}
