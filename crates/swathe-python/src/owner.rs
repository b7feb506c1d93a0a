//! The session that a frame, a stream or a table belongs to.

use std::sync::{Arc, Weak};

use futures::FutureExt;
use parking_lot::Mutex;
use pyo3::prelude::*;
use swathe::{ErrorKind, Session};
use swathe_cli::Embedded;

use crate::errors::{exception, raised, raised_by_command};
use crate::waiting::{is_forked, wait};

/// Every session that something still refers to.
static OWNERS: Mutex<Vec<Weak<Owner>>> = Mutex::new(Vec::new());

/// Closes them, as Python exits.
#[pyfunction]
pub fn close_all(py: Python<'_>) {
    let owners = std::mem::take(&mut *OWNERS.lock());
    owners.iter().filter_map(Weak::upgrade).for_each(|owner| owner.close(py));
}

pub struct Owner {
    pub session: Session,
    /// `None` once the session is closed.
    embedded: tokio::sync::Mutex<Option<Embedded>>,
    shows_progress: bool,
}

impl Owner {
    pub fn new(embedded: Embedded, shows_progress: bool) -> Arc<Self> {
        let owner =
            Arc::new(Self { session: embedded.session.clone(), embedded: Some(embedded).into(), shows_progress });
        let mut owners = OWNERS.lock();
        owners.retain(|owner| owner.strong_count() > 0);
        owners.push(Arc::downgrade(&owner));
        owner
    }

    pub fn wait<T: Send>(&self, py: Python<'_>, work: impl Future<Output = swathe::Result<T>> + Send) -> PyResult<T> {
        wait(py, Some((&self.session, self.shows_progress)), work.boxed())?.map_err(raised)
    }

    pub fn close(&self, py: Python<'_>) {
        if !is_forked() {
            py.detach(|| {
                self.session.close();
                drop(self.embedded.try_lock().map(|mut embedded| embedded.take()));
            });
        }
    }

    pub fn dashboard_url(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let url = async { Some(self.embedded.lock().await.as_mut()?.dashboard_url().await) };
        let url =
            wait(py, None, url.boxed())?.ok_or_else(|| exception(ErrorKind::Cancelled, "the session is closed"))?;
        url.map_err(raised_by_command)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if is_forked() {
            // The workers and the files are the parent's.
            std::mem::forget((self.session.clone(), self.embedded.get_mut().take()));
        } else {
            Python::try_attach(|py| self.close(py));
        }
    }
}
