//! A table that is the files of a folder. Swathe's writes keep a manifest there, which other tools ignore.

mod commit;
mod existing;

use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use swathe_core::fail;

use super::{Operation, Prepared, Request, TableFormat};
use crate::listing::{Listing, LocationKind};
use crate::read::Rejected;
use crate::snapshot::Snapshot;
use crate::write::WriteShape;
use crate::{Source, WriteMode, Written};

pub(super) struct Folder;

impl TableFormat for Folder {
    fn open(
        &self,
        listing: Listing,
        source: &Source,
        known: Option<Arc<Snapshot>>,
        runtime: &RuntimeEnv,
    ) -> Result<Arc<Snapshot>> {
        let unchanged = |known: &Arc<Snapshot>| {
            known.root == listing.root && known.listed.0 == listing.tree.files && known.listed.1 == listing.log.latest()
        };
        if let Some(known) = known.filter(unchanged) {
            return Ok(known);
        }
        let (snapshot, location) = (Snapshot::tolerant(listing, source, runtime)?, &source.location);
        if !snapshot.stored.fields().is_empty() {
            return Ok(Arc::new(snapshot));
        }
        if let Some(Rejected { file, line, reason, .. }) =
            snapshot.decoder.as_ref().and_then(|own| own.rejected().first())
        {
            return fail!(
                BadData,
                "every row of '{location}' is bad, so it has no columns; in '{file}', line {line}: {reason}"
            );
        }
        match snapshot.kind {
            LocationKind::File => fail!(BadData, "'{location}' is empty, or is a pipe or device"),
            _ => fail!(NotFound, "'{location}' holds no Parquet, CSV, JSON or Arrow files with anything in them"),
        }
    }

    fn prepare(&self, listing: Listing, request: &Request) -> Result<Prepared> {
        let Request { rows, options, operation, runtime } = *request;
        let known = listing.tree.files.clone();
        let keeps_schema = !options.is_text() && !matches!(options.mode, WriteMode::Error | WriteMode::Overwrite);
        let table = keeps_schema.then(|| existing::table_to_append_to(listing.clone(), None, runtime)).transpose()?;
        let mut shape = match table.filter(|table| !table.stored.fields().is_empty()) {
            Some(table) => WriteShape::in_table(rows, options, &table)?,
            None => WriteShape::of_rows(rows, options)?,
        };
        match options.mode {
            WriteMode::Overwrite | WriteMode::OverwriteRows => existing::check_replaceable(&listing, &shape, runtime)?,
            _ if options.is_text() => drop(existing::table_to_append_to(listing, Some(&shape), runtime)?),
            _ => {}
        }
        if let Some(Operation::AddColumn(field)) = operation {
            shape.add_column(field)?;
        }
        Ok(Prepared { shape, known, committer: Box::new(commit::ManifestCommitter) })
    }

    /// A commit removes the files that it replaces, so none is left.
    fn vacuum(&self, _: Listing, _: Option<Duration>) -> Result<Written> {
        Ok(Written::default())
    }
}
