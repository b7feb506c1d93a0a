//! Delta Lake tables.
//!
//! delta_kernel replays the `log` and writes its checkpoints. The files that it lists go to Swathe's own scan, with the
//! log's `statistics`. A write is checked against the table's `features`, takes its columns' `types` from the
//! `definition`, and ends with a `commit` of one more entry in the log. Old files stay until a `vacuum`.

mod commit;
mod definition;
mod features;
mod log;
mod statistics;
mod types;
mod vacuum;

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;

use super::{Operation, Prepared, Request, TableFormat};
use crate::listing::Listing;
use crate::snapshot::Snapshot;
use crate::write::WriteShape;
use crate::{DeltaVersion, Format, Source, WriteMode, Written};
use commit::LogCommitter;
use definition::Definition;
use log::Log;

pub(super) struct Delta;

impl TableFormat for Delta {
    fn open(
        &self,
        listing: Listing,
        source: &Source,
        known: Option<Arc<Snapshot>>,
        runtime: &RuntimeEnv,
    ) -> Result<Arc<Snapshot>> {
        if source.format.is_some_and(|format| format != Format::Parquet) {
            return plan_err!(
                "'{}' is a Delta Lake table; read it by its path alone, or with read_delta",
                listing.root
            );
        }
        let log = Log::read(&listing.root, source.delta.unwrap_or(DeltaVersion::Latest))?;
        let unchanged = |known: &Arc<Snapshot>| {
            known.root == listing.root && known.listed.0 == listing.tree.files && known.listed.1 == Some(log.version())
        };
        known.filter(unchanged).map_or_else(|| Ok(Arc::new(log.snapshot(&listing, runtime)?.0)), Ok)
    }

    fn prepare(&self, listing: Listing, request: &Request) -> Result<Prepared> {
        let Request { rows, options, operation, runtime } = *request;
        let rows = types::storable(rows)?;
        let Some(log) = Log::latest(&listing)? else {
            let mut shape = WriteShape::of_rows(&rows, options)?;
            let new = Definition::new().with_columns(&shape)?;
            new.constrain(&mut shape)?;
            return Ok(Prepared { shape, known: Vec::new(), committer: Box::new(LogCommitter { old: None, new }) });
        };
        let (old, table) = (log.definition.clone(), log.snapshot(&listing, runtime)?.0);
        features::check_write(&listing.root, &old, options.mode, operation)?;
        let (mut shape, mut new) = match options.mode {
            WriteMode::Overwrite | WriteMode::Error => {
                let shape = WriteShape::of_rows(&rows, options)?;
                let new = old.clone().with_columns(&shape)?;
                (shape, new)
            }
            _ => (WriteShape::in_table(&rows, options, &table)?, old.clone()),
        };
        if let Some(Operation::AddColumn(field)) = operation {
            let field = types::storable(&datafusion::arrow::datatypes::Schema::new([Arc::clone(field)]))?;
            shape.add_column(field.field(0))?;
            new = new.with_added(&field)?;
        }
        new.constrain(&mut shape)?;
        let known = table.files.into_iter().map(|(file, _)| file).collect();
        Ok(Prepared { shape, known, committer: Box::new(LogCommitter { old: Some(old), new }) })
    }

    fn vacuum(&self, listing: Listing, retention: Option<Duration>) -> Result<Written> {
        vacuum::vacuum(&listing, retention)
    }
}
