//! Table formats: the ways in which a folder says which of its files count.
//!
//! `folder` is plain files with Swathe's manifest, and `delta` is Delta Lake. Both give a [`Snapshot`], so one scan
//! reads either. One writer stages the files of both, and `commit` decides for both what a write replaces and whether it
//! conflicts. A format is left with its own log.

mod commit;
#[cfg(feature = "delta")]
mod delta;
mod folder;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use swathe_core::fail;

pub use commit::Operation;
pub(crate) use commit::{Commit, Rewrite};

use crate::foreign::{self, has_delta_log};
use crate::listing::Listing;
use crate::snapshot::Snapshot;
use crate::store::{ListedFile, Place};
use crate::write::intent::Intent;
use crate::write::{StagedFile, WriteShape};
use crate::{Source, WriteFormat, WriteOptions, Written};

/// All methods block.
pub(crate) trait TableFormat {
    /// The table at `listing`, or `known` if nothing has changed since that was opened.
    fn open(
        &self,
        listing: Listing,
        source: &Source,
        known: Option<Arc<Snapshot>>,
        runtime: &RuntimeEnv,
    ) -> Result<Arc<Snapshot>>;

    /// Checks a write, and touches nothing.
    fn prepare(&self, listing: Listing, request: &Request) -> Result<Prepared>;

    /// Removes the files that only versions older than `retention` need, and says what those were.
    fn vacuum(&self, listing: Listing, retention: Option<Duration>) -> Result<Written>;
}

pub(crate) struct Request<'a> {
    pub rows: &'a Schema,
    pub options: &'a WriteOptions,
    /// Set if the table is changed in place.
    pub operation: Option<&'a Operation>,
    pub runtime: &'a RuntimeEnv,
}

pub(crate) struct Prepared {
    pub shape: WriteShape,
    /// The table's files at this moment.
    pub known: Vec<ListedFile>,
    pub committer: Box<dyn Committer>,
}

/// Whether the intent may be cleared. If not, a later write does what is left.
pub(crate) type Settled = bool;

/// The end of a write that a format has prepared.
pub(crate) trait Committer: Debug + Send + Sync {
    /// Builds a whole table in `folder`, which nobody else sees.
    fn build(&self, commit: &Commit, folder: &Place, id: &str, files: &mut [StagedFile]) -> Result<()>;

    /// Makes `files` a part of the table.
    fn commit(&self, commit: &Commit, intent: &Intent, files: &mut [StagedFile]) -> (Result<()>, Settled);
}

fn delta(_root: &Place) -> Result<&'static dyn TableFormat> {
    #[cfg(feature = "delta")]
    return Ok(&delta::Delta);
    #[cfg(not(feature = "delta"))]
    fail!(Unsupported, "'{_root}' is a Delta Lake table, and this program was built without Swathe's feature `delta`")
}

/// The format of the table that is there.
pub(crate) fn of(listing: &Listing) -> Result<&'static dyn TableFormat> {
    if has_delta_log(&listing.tree) { delta(&listing.root) } else { Ok(&folder::Folder) }
}

/// Lists the table, and returns `known` if nothing has changed since. It blocks.
pub(crate) fn open(source: &Source, known: Option<Arc<Snapshot>>, runtime: &RuntimeEnv) -> Result<Arc<Snapshot>> {
    let listing = Listing::of(&source.location)?;
    if source.delta.is_some() && !has_delta_log(&listing.tree) {
        return fail!(NotFound, "'{}' is not a Delta table: it has no '_delta_log' folder", source.location);
    }
    of(&listing)?.open(listing, source, known, runtime)
}

/// The format in which a write to `listing` is made. It fails if that would harm another tool's table.
pub(crate) fn to_write(listing: &Listing, asked: Option<WriteFormat>) -> Result<&'static dyn TableFormat> {
    let is_delta = asked.map_or(has_delta_log(&listing.tree), |asked| asked == WriteFormat::Delta);
    foreign::check_write(&listing.root, &listing.tree, is_delta)?;
    if is_delta { delta(&listing.root) } else { Ok(&folder::Folder) }
}

pub(crate) fn has_table(listing: &Listing) -> bool {
    listing.manifest.is_some() || !listing.tree.files.is_empty() || has_delta_log(&listing.tree)
}

pub(crate) fn already_exists<T>(target: &Place) -> Result<T> {
    fail!(
        AlreadyExists,
        "'{target}' already exists; write to another path, or give OPTIONS ('mode' 'overwrite') or ('mode' 'append')"
    )
}
