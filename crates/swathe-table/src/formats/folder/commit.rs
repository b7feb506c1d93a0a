//! Commits a write to an existing table, with optimistic concurrency.
//!
//! 1. The staged files are moved into the table, where the write's intent hides them from Swathe's readers.
//! 2. The next manifest is created. This is the commit. If another writer has taken its number, the write is checked
//!    for conflicts with the new version and tries the next.
//! 3. The files that it replaces are removed. Until then, the intent hides those instead.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Fields, Schema};
use datafusion::error::Result;
use swathe_core::ErrorKind::Storage;

use super::existing::{check_replaceable, is_marker, table_to_append_to};
use crate::foreign::has_delta_log;
use crate::formats::commit::ATTEMPTS;
use crate::formats::{Commit, Committer, Settled, already_exists, has_table};
use crate::listing::Listing;
use crate::manifest::{self, CommitLog, FileEntry, Manifest, writer_of};
use crate::statistics::ColumnStats;
use crate::store::{ListedFile, Place};
use crate::write::StagedFile;
use crate::write::intent::Intent;
use crate::{Format, WriteMode, hive};

#[derive(Debug)]
pub(super) struct ManifestCommitter;

impl Committer for ManifestCommitter {
    fn build(&self, commit: &Commit, folder: &Place, id: &str, files: &mut [StagedFile]) -> Result<()> {
        commit.build_folder(folder, id, files)
    }

    fn commit(&self, commit: &Commit, intent: &Intent, files: &mut [StagedFile]) -> (Result<()>, Settled) {
        commit.commit_to_folder(intent, files)
    }
}

/// What a commit does to the table as it stands.
struct Change {
    schema: Schema,
    kept: Vec<FileEntry>,
    removed: Vec<(String, u64)>,
}

impl Commit<'_> {
    fn commit_to_folder(&self, intent: &Intent, files: &mut [StagedFile]) -> (Result<()>, Settled) {
        let mut moved = false;
        match self.create_manifest(intent, files, &mut moved) {
            Ok(Ok((number, removed, abandoned))) => {
                let cleared = self.clean_up(intent, number, &removed, &abandoned);
                let unfinished = |error| {
                    self.table.cannot_write(
                        Storage,
                        format!("it is committed, but other readers still see old files until the next write: {error}"),
                    )
                };
                let settled = cleared.is_ok();
                (cleared.map_err(unfinished), settled)
            }
            Ok(Err(error)) => (Err(self.unknown_outcome(error)), false),
            Err(error) => {
                let own: Vec<_> = files.iter().filter(|_| moved).map(|file| file.entry.path.as_str()).collect();
                (Err(error), own.is_empty() || self.table.remove_all(&own).is_ok())
            }
        }
    }

    /// An outer error means that nothing was committed. After an inner one, that is unknown.
    #[allow(clippy::type_complexity)]
    fn create_manifest(
        &self,
        intent: &Intent,
        files: &mut [StagedFile],
        moved: &mut bool,
    ) -> Result<std::io::Result<(u64, Vec<(String, u64)>, Vec<Intent>)>> {
        let failed = |error| self.table.unwritable(error);
        // Found before the listing, so that the listing has every file that those dead writers left.
        let abandoned = intent.abandoned().map_err(failed)?;
        for _ in 0..ATTEMPTS {
            let listing = Listing::of_folder(self.table)?;
            let number = listing.log.latest().unwrap_or(0) + 1;
            let removing: HashSet<_> =
                listing.manifest.iter().flat_map(|last| &last.removed).map(|(path, _)| path.as_str()).collect();
            let is_garbage = |file: &&ListedFile| {
                removing.contains(file.path.as_str()) || abandoned.iter().any(|dead| writer_of(file) == Some(&dead.id))
            };
            let garbage: Vec<_> =
                listing.leftovers.iter().filter(is_garbage).map(|file| (file.path.clone(), file.size)).collect();
            let ours = listing
                .leftovers
                .iter()
                .filter(|file| writer_of(file) == Some(&intent.id) && !is_garbage(file))
                .count();
            let was_swept = *moved && ours < files.len();
            let Change { schema, kept, mut removed } = self.change(listing, files)?;
            removed.extend(garbage);

            // The placeholder file of an empty write is needed only if the table would have no other.
            let is_needed = kept.is_empty() || files.iter().any(|file| file.entry.rows > 0);
            if is_needed && !std::mem::replace(moved, true) {
                self.move_in(self.table, files)?;
            }
            if was_swept || !intent.exists().map_err(failed)? {
                return Err(self.taken_for_dead());
            }
            if *moved && !is_needed {
                removed.extend(files.iter().map(|file| (file.entry.path.clone(), file.entry.size)));
            }
            let manifest = self.manifest(&intent.id, &schema, kept, if is_needed { files } else { &[] }, removed);
            let place = self.table.join(manifest::FOLDER).join(&Manifest::name(number));
            let Err(error) = place.create(manifest.to_bytes(), &intent.staging().join("manifest")) else {
                return Ok(Ok((number, manifest.removed, abandoned)));
            };
            // A request can fail after it has had its effect. No manifest is removed while our intent stands.
            match Manifest::read(self.table, number) {
                Ok(Some(found)) if found.write == intent.id => return Ok(Ok((number, manifest.removed, abandoned))),
                Ok(Some(_)) => {}
                Ok(None) if error.kind() == ErrorKind::AlreadyExists => {}
                Ok(None) if self.table.local().is_some() => return Err(failed(error)),
                _ => return Ok(Err(error)),
            }
        }
        Err(self.outpaced())
    }

    fn build_folder(&self, folder: &Place, id: &str, files: &mut [StagedFile]) -> Result<()> {
        self.move_in(folder, files)?;
        let manifest = self.manifest(id, &self.shape.stored_as_read(), Vec::new(), files, Vec::new());
        let (draft, name) = (folder.join("manifest"), format!("{}/{}", manifest::FOLDER, Manifest::name(1)));
        let made =
            draft.create(manifest.to_bytes(), &folder.join("draft")).and_then(|()| folder.move_in(&[(draft, &name)]));
        made.map_err(|error| self.table.unwritable(error))
    }

    fn manifest(
        &self,
        id: &str,
        schema: &Schema,
        mut entries: Vec<FileEntry>,
        files: &[StagedFile],
        removed: Vec<(String, u64)>,
    ) -> Manifest {
        entries.extend(files.iter().map(|file| file.entry.clone()));
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Manifest {
            version: manifest::VERSION,
            write: id.to_string(),
            schema: schema.clone(),
            partitions: hive::named_types(&self.shape.partition_fields()),
            layout: self.shape.layout.clone(),
            removed,
            files: entries,
        }
    }

    fn change(&self, listing: Listing, files: &[StagedFile]) -> Result<Change> {
        let (mut schema, mut kept) = (self.shape.stored_as_read(), Vec::new());
        // Dask would trust a `_metadata` that no longer lists every file.
        let is_stale = |hidden: &&String| match self.mode {
            WriteMode::Append | WriteMode::OverwritePartitions => *hidden == "_metadata",
            _ => is_marker(hidden),
        };
        let mut removed: Vec<_> =
            listing.tree.hidden.iter().filter(is_stale).map(|hidden| (hidden.clone(), 0)).collect();
        let replaced: Vec<ListedFile> = match self.mode {
            WriteMode::Error if has_table(&listing) => return already_exists(self.table),
            _ if has_delta_log(&listing.tree) => return Err(self.conflict("has made it a Delta table")),
            WriteMode::Error | WriteMode::Overwrite | WriteMode::OverwriteRows => {
                check_replaceable(&listing, self.shape, self.runtime)?;
                self.check_known(listing.tree.files.iter())?;
                listing.tree.files
            }
            WriteMode::Append | WriteMode::OverwritePartitions => {
                let mut all = listing.tree.files.clone();
                let table = table_to_append_to(listing, self.shape.text.as_ref().map(|_| self.shape), self.runtime)?;
                let gone = self.replaced_in(&table, files)?;
                if !table.files.is_empty() && self.shape.text.is_none() {
                    if self.rewrite.is_none() && !self.shape.fits(&table) {
                        return Err(self.conflict("has changed its columns or layout"));
                    }
                    let either = |(ours, theirs): (&FieldRef, &FieldRef)| {
                        Arc::new(theirs.as_ref().clone().with_nullable(ours.is_nullable() || theirs.is_nullable()))
                    };
                    let added = schema.fields().iter().skip(table.stored.fields().len()).cloned();
                    schema = Schema::new(
                        schema.fields().iter().zip(table.stored.fields()).map(either).chain(added).collect::<Fields>(),
                    );
                }
                let with_rows: HashSet<_> = table.files.iter().map(|(file, _)| file.path.as_str()).collect();
                all.retain(|file| {
                    let is_empty_parquet = Format::Parquet.may_hold(file.name()) && file.size > 0;
                    (is_empty_parquet || self.shape.text.is_some()) && !with_rows.contains(file.path.as_str())
                });
                removed.extend(all.into_iter().map(|empty| (empty.path, empty.size)));
                let (width, mut replaced) = (table.stored.fields().len(), Vec::new());
                for ((file, mut entry), is_gone) in table.files.into_iter().zip(gone) {
                    if entry.columns.len() == width && self.shape.text.is_none() {
                        entry.columns.resize(schema.fields().len(), ColumnStats::absent(entry.rows));
                    }
                    if is_gone { replaced.push(file) } else { kept.push(entry) }
                }
                replaced
            }
        };
        removed.extend(replaced.into_iter().map(|file| (file.path, file.size)));
        Ok(Change { schema, kept, removed })
    }

    fn clean_up(
        &self,
        intent: &Intent,
        number: u64,
        removed: &[(String, u64)],
        abandoned: &[Intent],
    ) -> std::io::Result<()> {
        self.table.remove_all(&removed.iter().map(|(path, _)| path.as_str()).collect::<Vec<_>>())?;
        // Failures from here on only waste space, and a later write tries again.
        let tidy = || {
            abandoned.iter().try_for_each(Intent::clear)?;
            // Old manifests stay while another write runs, since it could reuse a removed number and its commit would
            // go unseen.
            let log = CommitLog::read(self.table)?;
            if log.intents.iter().all(|other| *other == intent.id) {
                let old: Vec<_> = log
                    .manifests
                    .range(..number)
                    .map(|old| format!("{}/{}", manifest::FOLDER, Manifest::name(*old)))
                    .collect();
                self.table.remove_all(&old.iter().map(String::as_str).collect::<Vec<_>>())?;
            }
            std::io::Result::Ok(())
        };
        let _ = tidy();
        Ok(())
    }
}
