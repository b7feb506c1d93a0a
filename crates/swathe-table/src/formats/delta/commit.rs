//! Commits a write to a Delta table, with optimistic concurrency.
//!
//! The staged files are moved into the table, where no reader looks at them. Creating the log's next entry is the commit.
//! If another writer has taken its number, the write is checked for conflicts with the new version and tries the next.
//! The kernel's own transactions neither do that, nor sync what they write.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use swathe_core::ErrorKind::InvalidInput;

use super::definition::Definition;
use super::log::{BUCKET_TAG, Log, LoggedFile};
use super::statistics;
use crate::foreign::DELTA_LOG;
use crate::formats::commit::ATTEMPTS;
use crate::formats::{Commit, Committer, Operation, Settled, already_exists};
use crate::listing::Listing;
use crate::manifest::Layout;
use crate::store::{ListedFile, Place};
use crate::write::StagedFile;
use crate::write::intent::Intent;
use crate::{DeltaVersion, WriteMode, hive};

const CHECKPOINT_INTERVAL: u64 = 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'=').remove(b'/');

#[derive(Debug)]
pub(super) struct LogCommitter {
    /// `None` if there was no table.
    pub old: Option<Definition>,
    pub new: Definition,
}

fn entry_name(version: u64) -> String {
    format!("{DELTA_LOG}/{version:020}.json")
}

fn changes_data(commit: &Commit) -> bool {
    commit.rewrite.is_none_or(|rewrite| rewrite.operation != Operation::Optimize)
}

/// Those of `files` that have rows. A Delta table needs no file to hold its columns.
fn with_rows(files: &mut [StagedFile]) -> &mut [StagedFile] {
    if files.iter().any(|file| file.entry.rows > 0) { files } else { &mut [] }
}

impl Committer for LogCommitter {
    fn build(&self, commit: &Commit, folder: &Place, id: &str, files: &mut [StagedFile]) -> Result<()> {
        let added = self.add_actions(commit, with_rows(files))?;
        commit.move_in(folder, with_rows(files))?;
        folder.local().map_or(Ok(()), std::fs::create_dir_all).map_err(|error| commit.table.unwritable(error))?;
        let (draft, entry) = (folder.join("entry"), self.entry(commit, id, None, Vec::new(), &added)?);
        let made = draft.create(entry, &folder.join("draft")).and_then(|()| folder.move_in(&[(draft, &entry_name(0))]));
        made.map_err(|error| commit.table.unwritable(error))
    }

    fn commit(&self, commit: &Commit, intent: &Intent, files: &mut [StagedFile]) -> (Result<()>, Settled) {
        let files = with_rows(files);
        match self.create_entry(commit, intent, files) {
            Ok(Ok(version)) => {
                // Failures from here on only cost time or space, and a later write tries again.
                let _ = intent.abandoned().map(|dead| dead.iter().try_for_each(Intent::clear));
                let _ = self.checkpoint(commit.table, version);
                (Ok(()), true)
            }
            Ok(Err(error)) => (Err(commit.unknown_outcome(error)), true),
            Err(error) => {
                let _ = commit.table.remove_all(&Vec::from_iter(files.iter().map(|file| file.entry.path.as_str())));
                (Err(error), true)
            }
        }
    }
}

impl LogCommitter {
    /// An outer error means that nothing was committed. After an inner one, that is unknown.
    fn create_entry(&self, commit: &Commit, intent: &Intent, files: &mut [StagedFile]) -> Result<std::io::Result<u64>> {
        let (added, failed) = (self.add_actions(commit, files)?, |error| commit.table.unwritable(error));
        for attempt in 0..ATTEMPTS {
            let listing = Listing::of_folder(commit.table)?;
            let log = Log::latest(&listing)?;
            let removed = log.as_ref().map(|log| self.remove_actions(commit, log, &listing, files)).transpose()?;
            if log.is_none() && self.old.is_some() {
                return Err(commit.taken_for_dead());
            }
            if attempt == 0 {
                commit.move_in(commit.table, files)?;
            }
            if !intent.exists().map_err(failed)? {
                return Err(commit.taken_for_dead());
            }
            let version = log.as_ref().map_or(0, |log| log.version() + 1);
            let entry = self.entry(commit, &intent.id, log.as_ref(), removed.unwrap_or_default(), &added)?;
            let place = commit.table.join(&entry_name(version));
            commit.table.join(DELTA_LOG).local().map_or(Ok(()), std::fs::create_dir_all).map_err(failed)?;
            let Err(error) = place.create(entry.clone(), &intent.staging().join("entry")) else {
                return Ok(Ok(version));
            };
            // A request can fail after it has had its effect.
            match place.read() {
                Ok(found) if found == entry => return Ok(Ok(version)),
                Ok(_) => {}
                Err(missing) if missing.kind() == ErrorKind::NotFound && commit.table.local().is_some() => {
                    return Err(failed(error));
                }
                Err(_) => return Ok(Err(error)),
            }
        }
        Err(commit.outpaced())
    }

    /// Fails if the write conflicts with the table as it is in `log`.
    fn remove_actions(
        &self,
        commit: &Commit,
        log: &Log,
        listing: &Listing,
        files: &[StagedFile],
    ) -> Result<Vec<Value>> {
        let is_as_expected = match &self.old {
            Some(old) => *old == log.definition,
            None if commit.mode == WriteMode::Error => return already_exists(commit.table),
            // Another writer has just made the same table.
            None => {
                let about = |table: &Definition| {
                    (table.columns(), json!(table.partition_columns()), table.metadata["configuration"].clone())
                };
                about(&self.new) == about(&log.definition) && self.new.protocol == log.definition.protocol
            }
        };
        if !is_as_expected {
            return Err(commit.conflict("has changed its columns or properties"));
        }
        if commit.mode == WriteMode::Append && commit.rewrite.is_none() {
            return Ok(Vec::new());
        }
        let ((table, actions), now) = (log.snapshot(listing, commit.runtime)?, chrono::Utc::now().timestamp_millis());
        let remove = |LoggedFile { path, size, deletion_vector, constants, .. }| {
            let mut remove = json!({
                "path": path, "deletionTimestamp": now, "dataChange": changes_data(commit), "extendedFileMetadata": true,
                "partitionValues": constants.partition_values.unwrap_or_default(), "size": size,
            });
            if let Some(Value::Object(mut vector)) = deletion_vector {
                vector.retain(|_, value| !value.is_null());
                remove["deletionVector"] = vector.into();
            }
            json!({ "remove": remove })
        };
        let replaced = actions.into_iter().zip(commit.replaced_in(&table, files)?);
        Ok(replaced.filter(|(_, is_replaced)| *is_replaced).map(|(action, _)| remove(action)).collect())
    }

    fn add_actions(&self, commit: &Commit, files: &[StagedFile]) -> Result<Vec<Value>> {
        let (shape, [_, physical]) = (commit.shape, self.new.schemas()?);
        let listed: Vec<_> =
            files.iter().map(|file| ListedFile { path: file.entry.path.clone(), ..ListedFile::default() }).collect();
        let folders = hive::partition_values(commit.table, &Vec::from_iter(&listed), &shape.partition_fields().into())?;
        let (stored, levels, now) =
            (shape.file_schema()?, physical.project(&shape.partition_by)?, chrono::Utc::now().timestamp_millis());
        let add = |(row, file): (usize, &StagedFile)| {
            let mut add = json!({
                "path": utf8_percent_encode(&file.entry.path, ESCAPED).to_string(),
                "partitionValues": partition_values(commit, &levels, folders.columns(), row)?,
                "size": file.entry.size, "modificationTime": now, "dataChange": changes_data(commit),
                "stats": statistics::to_log(&file.entry, &stored),
            });
            if let Some(bucket) = file.entry.bucket.filter(|_| shape.layout != Layout::default()) {
                add["tags"] = json!({ BUCKET_TAG: bucket.to_string() });
            }
            Ok(json!({ "add": add }))
        };
        files.iter().enumerate().map(add).collect()
    }

    /// The bytes of the entry that follows `log`.
    fn entry(
        &self,
        commit: &Commit,
        id: &str,
        log: Option<&Log>,
        removed: Vec<Value>,
        added: &[Value],
    ) -> Result<Vec<u8>> {
        let (operation, parameters) = match (commit.rewrite.map(|rewrite| &rewrite.operation), commit.mode) {
            (Some(Operation::Merge), _) => ("MERGE", json!({})),
            (Some(Operation::Update), _) => ("UPDATE", json!({})),
            (Some(Operation::Delete), _) => ("DELETE", json!({})),
            (Some(Operation::Optimize), _) => ("OPTIMIZE", json!({})),
            (Some(Operation::AddColumn(_)), _) => ("ADD COLUMNS", json!({})),
            (None, WriteMode::Append) => ("WRITE", json!({ "mode": "Append" })),
            (None, WriteMode::Error) => ("WRITE", json!({ "mode": "ErrorIfExists" })),
            (None, _) => ("WRITE", json!({ "mode": "Overwrite" })),
        };
        let now = chrono::Utc::now().timestamp_millis();
        let mut about = json!({
            "timestamp": now, "operation": operation, "operationParameters": parameters, "txnId": id,
            "isBlindAppend": commit.mode == WriteMode::Append && commit.rewrite.is_none(),
            "engineInfo": concat!("Swathe/", env!("CARGO_PKG_VERSION")),
        });
        if let Some(log) = log.filter(|log| log.definition.is_on("delta.enableInCommitTimestamps")) {
            let last = log.state.get_timestamp(&log.kernel).map_err(|error| log.kernel.unreadable(error))?;
            about["inCommitTimestamp"] = now.max(last + 1).into();
        }
        let mut actions = vec![json!({ "commitInfo": about })];
        // If there was no table and now there is, it is defined already.
        let before = log.map(|_| self.old.as_ref().unwrap_or(&self.new));
        if before.is_none_or(|before| before.protocol != self.new.protocol) {
            actions.push(json!({ "protocol": self.new.protocol }));
        }
        if before.is_none_or(|before| before.metadata != self.new.metadata) {
            actions.push(json!({ "metaData": self.new.metadata }));
        }
        Ok(actions.iter().chain(&removed).chain(added).flat_map(|action| format!("{action}\n").into_bytes()).collect())
    }

    fn checkpoint(&self, table: &Place, version: u64) -> Result<()> {
        let interval = self.new.property("delta.checkpointInterval").and_then(|interval| interval.parse().ok());
        if version > 0 && version.is_multiple_of(interval.unwrap_or(CHECKPOINT_INTERVAL)) {
            let log = Log::read(table, DeltaVersion::Number(version))?;
            log.state.checkpoint(&log.kernel, None).map_err(|error| log.kernel.unreadable(error))?;
        }
        Ok(())
    }
}

/// One file's partition values, as the log spells them.
fn partition_values(
    commit: &Commit,
    levels: &Schema,
    folders: &[ArrayRef],
    row: usize,
) -> Result<BTreeMap<String, Option<String>>> {
    const OPTIONS: FormatOptions = FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
    let mut values = BTreeMap::new();
    for ((level, column), logical) in levels.fields().iter().zip(folders).zip(commit.shape.partition_fields()) {
        let text = column
            .is_valid(row)
            .then(|| ArrayFormatter::try_new(column, &OPTIONS)?.value(row).try_to_string())
            .transpose()?;
        if *column.data_type() == DataType::Utf8 && text.as_deref() == Some("") {
            let why = format!(
                "Delta would read the empty text in the partition column \"{}\" as NULL; give those rows NULL, or other text",
                logical.name()
            );
            return Err(commit.table.cannot_write(InvalidInput, why));
        }
        values.insert(level.name().clone(), text);
    }
    Ok(values)
}
