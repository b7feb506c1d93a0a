//! Removes the files of a Delta table that only its old versions need.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use chrono::Utc;
use datafusion::error::Result;
use rayon::prelude::*;
use serde::Deserialize;
use swathe_core::ErrorKind::BadData;

use super::features;
use super::log::{Log, commit_number};
use crate::foreign::DELTA_LOG;
use crate::listing::Listing;
use crate::manifest::writer_of;
use crate::store::ListedFile;
use crate::write::ID_DIGITS;
use crate::{DeltaVersion, Format, Written};

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Deserialize)]
struct Action {
    remove: Option<Removal>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Removal {
    path: String,
    deletion_timestamp: Option<i64>,
}

/// `listing` must be older than the log that is read here, so that no file in it is newer than the log.
pub(super) fn vacuum(listing: &Listing, retention: Option<Duration>) -> Result<Written> {
    let (root, log) = (&listing.root, Log::read(&listing.root, DeltaVersion::Latest)?);
    features::check_protocol(root, &log.definition)?;
    let retention =
        retention.or(log.state.table_properties().deleted_file_retention_duration).unwrap_or(DEFAULT_RETENTION);
    let before =
        |age: Duration| Utc::now().timestamp_millis().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
    let folder = root.join(DELTA_LOG);
    let mut commits =
        folder.tree(&|name| commit_number(name).is_some()).map_err(|error| folder.unreadable(error))?.files;
    commits.retain(|commit| commit_number(&commit.path) <= Some(log.version()));

    let removals = |commit: &ListedFile| {
        let (place, mut found) = (folder.join(&commit.path), Vec::new());
        for action in
            serde_json::Deserializer::from_slice(&place.read().map_err(|error| place.unreadable(error))?).into_iter()
        {
            let Action { remove } = action.map_err(|error| place.cannot_read(BadData, error))?;
            let time = |removal: &Removal| removal.deletion_timestamp.unwrap_or(commit.modified.timestamp_millis());
            found.extend(remove.and_then(|removal| Some((log.path_of(&removal.path).ok()?, time(&removal)))));
        }
        Ok(found)
    };
    // The commits are in order, so a file's last removal counts.
    let removed: HashMap<String, i64> =
        commits.par_iter().map(removals).collect::<Result<Vec<_>>>()?.concat().into_iter().collect();
    let live: HashSet<_> = log.files()?.into_iter().map(|(path, _)| path).collect();
    // A file that the log does not name was removed before its first entry, or is another writer's that has yet to commit.
    let names_all_recent = commits.first().is_some_and(|first| {
        commit_number(&first.path) == Some(0) || first.modified.timestamp_millis() <= before(retention)
    });
    let has_intent: HashSet<_> = listing.leftovers.iter().map(|file| &file.path).collect();
    let is_expired = |file: &&ListedFile| match removed.get(&file.path) {
        _ if live.contains(&file.path) => false,
        Some(time) => *time <= before(retention),
        None => {
            let is_old = file.modified.timestamp_millis() <= before(retention.max(DEFAULT_RETENTION));
            // One of Swathe's own has an intent for as long as it may commit.
            let is_abandoned = writer_of(file).is_some_and(|id| id.len() == ID_DIGITS)
                && !has_intent.contains(&file.path)
                && file.modified.timestamp_millis() <= before(retention);
            (is_old || is_abandoned) && names_all_recent && Format::of_file(file.name()) == Some(Format::Parquet)
        }
    };
    let expired: Vec<_> = listing.tree.files.iter().chain(&listing.leftovers).filter(is_expired).collect();
    root.remove_all(&Vec::from_iter(expired.iter().map(|file| file.path.as_str())))
        .map_err(|error| root.unwritable(error))?;
    Ok(Written { rows: 0, files: expired.len(), bytes: expired.iter().map(|file| file.size).sum() })
}
