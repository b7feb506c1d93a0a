//! A versioned folder of files that is not a table, as for features and models.
//!
//! Each version's files are in a subfolder named for its write. `description.json` names the current one, so writing
//! that file is the commit.

use std::io::ErrorKind;

use datafusion::error::Result;
use serde_json::Value;
use swathe_core::ErrorKind::{AlreadyExists, BadData, Conflict};
use swathe_core::fail;

use super::intent::{Intent, StagingArea};
use crate::Source;
use crate::foreign::ForeignTable;
use crate::listing::Listing;
use crate::manifest::{self, CommitLog};
use crate::snapshot::Snapshot;
use crate::store::Place;

const DESCRIPTION: &str = "description.json";
/// The field of the description that names the folder, and how each such name starts.
const FILES: &str = "files";
const FILES_PREFIX: &str = "files-";

/// A version that is being written. Dropping it before it commits removes it. All of its methods block.
#[derive(Debug)]
pub struct Bundle {
    root: Place,
    intent: Intent,
    replaces: bool,
    may_be_committed: bool,
}

/// The bytes of the file at `location`.
pub fn read_file(location: &str) -> Result<Vec<u8>> {
    let file = Place::parse(location)?;
    file.read().map_err(|error| file.unreadable(error))
}

/// Makes a new file at `location`, whole and durable.
pub fn write_file(location: &str, bytes: Vec<u8>) -> Result<()> {
    let file = Place::parse(location)?;
    file.create(bytes, &Place::parse(&format!("{location}.tmp"))?).map_err(|error| file.unwritable(error))
}

/// Removes a file of the folder at `location`.
pub fn remove_file(location: &str, name: &str) -> Result<()> {
    let folder = Place::parse(location)?;
    folder.remove_all(&[name]).map_err(|error| folder.unwritable(error))
}

/// The path and rows of each file of the table at `location`.
pub fn files_of(
    location: &str,
    runtime: &datafusion::execution::runtime_env::RuntimeEnv,
) -> Result<Vec<(String, u64)>> {
    let table = Snapshot::of(Listing::of(location)?, &Source::new(location, None), runtime)?;
    Ok(table.files.iter().map(|(file, entry)| (table.root.join(&file.path).absolute(), entry.rows)).collect())
}

fn description(root: &Place) -> Result<Option<Value>> {
    let file = root.join(DESCRIPTION);
    match file.read() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(file.unreadable(error)),
        Ok(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|error| file.cannot_read(BadData, error)),
    }
}

fn files_name(description: &Value) -> Option<&str> {
    description[FILES].as_str().filter(|name| {
        name.strip_prefix(FILES_PREFIX).is_some_and(|id| id.bytes().all(|digit| digit.is_ascii_hexdigit()))
    })
}

impl Bundle {
    /// The description at `location`, and where its files are. `None` if there is none.
    pub fn open(location: &str) -> Result<Option<(Value, String)>> {
        let root = Place::parse(location)?;
        let Some(description) = description(&root)? else { return Ok(None) };
        let files = files_name(&description)
            .ok_or_else(|| root.join(DESCRIPTION).cannot_read(BadData, "it names no folder of files"))?;
        let files = root.join(files).absolute();
        Ok(Some((description, files)))
    }

    /// Claims a folder for a new version. One that is there already is an error, unless this `replaces` it.
    pub fn begin(location: &str, replaces: bool) -> Result<Self> {
        let root = Place::parse(location)?;
        let names = root.names().map_err(|error| root.unwritable(error))?;
        ForeignTable::above(&root).map_or(Ok(()), |table| table.refuse_write(&root))?;
        let is_own = |name: &String| name == manifest::FOLDER || name.starts_with(FILES_PREFIX);
        let is_table = CommitLog::read(&root).map_err(|error| root.unwritable(error))?.latest().is_some();
        match description(&root)?.filter(|found| files_name(found).is_some()) {
            Some(_) if !replaces => {
                return fail!(AlreadyExists, "'{root}' already exists; use CREATE OR REPLACE, or another path");
            }
            None if is_table || !names.iter().all(is_own) => {
                return fail!(AlreadyExists, "'{root}' holds other files; use another path");
            }
            _ => {}
        }
        let intent = StagingArea::within(&root).record(&super::new_id()).map_err(|error| root.unwritable(error))?;
        let bundle = Self { root, intent, replaces, may_be_committed: false };
        bundle.own().local().map_or(Ok(()), std::fs::create_dir).map_err(|error| bundle.root.unwritable(error))?;
        Ok(bundle)
    }

    fn own(&self) -> Place {
        self.root.join(&format!("{FILES_PREFIX}{}", self.intent.id))
    }

    /// Where this version's files go.
    pub fn files(&self) -> String {
        self.own().absolute()
    }

    /// For files that are needed only until the commit.
    pub fn scratch(&self) -> String {
        self.intent.staging().absolute()
    }

    /// Makes this the version. Then its file `exported` is copied to the top of the folder, for other programs.
    pub fn commit(mut self, mut description: Value, exported: Option<&str>) -> Result<()> {
        let (root, staging) = (self.root.clone(), self.intent.staging());
        let failed = |error: std::io::Error| match error.kind() {
            ErrorKind::AlreadyExists => root.cannot_write(AlreadyExists, "another statement has created it meanwhile"),
            _ => root.unwritable(error),
        };
        let draft = |name: &str, bytes| {
            staging.join(name).create(bytes, &staging.join("draft")).map(|()| staging.join(name)).map_err(failed)
        };
        description[FILES] = format!("{FILES_PREFIX}{}", self.intent.id).into();
        let described = draft(DESCRIPTION, format!("{description:#}\n").into_bytes())?;
        let copy = exported
            .map(|name| Result::<_>::Ok((draft(name, self.own().join(name).read().map_err(failed)?)?, name)))
            .transpose()?;
        self.own().make_durable().map_err(failed)?;
        if !self.intent.exists().map_err(failed)? {
            return Err(root.cannot_write(Conflict, "it was removed while it was being written"));
        }
        self.may_be_committed = true;
        match self.replaces {
            true => root.move_in(&[(described, DESCRIPTION)]),
            false => described.move_to_new(&root.join(DESCRIPTION)),
        }
        .and_then(|()| root.move_in(copy.as_slice()))
        .map_err(failed)
    }

    /// Removes each version that is neither the one described nor being written.
    fn clear_others(&self) -> Result<()> {
        self.intent.abandoned()?.iter().try_for_each(Intent::clear)?;
        // Read in this order, a version that commits meanwhile is seen either as being written or as current.
        let (names, live) = (self.root.names()?, CommitLog::read(&self.root)?.intents);
        let current = description(&self.root)?;
        for name in names.iter().filter(|name| current.as_ref().and_then(files_name) != Some(name)) {
            let id =
                name.strip_prefix(FILES_PREFIX).filter(|id| manifest::intent_id("", &format!("{id}.intent")).is_some());
            if id.is_some_and(|id| id == self.intent.id || !live.contains(id)) {
                self.root.join(name).remove_folder()?;
            }
        }
        Ok(())
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        if !self.may_be_committed {
            let _ = self.own().remove_folder();
        }
        let _ = (self.clear_others(), self.intent.clear(), self.root.local().map(std::fs::remove_dir));
    }
}
