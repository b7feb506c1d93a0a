//! A file or a folder that is not a table, and appears whole or not at all. It is staged beside its target, and dropping it
//! before it commits removes it. All of these calls block.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};

use datafusion::error::{DataFusionError, Result};
use object_store::ObjectStoreExt;
use rustix::fs::{Advice, fadvise};
use serde::{Deserialize, Serialize};
use swathe_core::ErrorKind::{AlreadyExists, Conflict, InvalidInput};

use super::intent::{Intent, StagingArea};
use super::one_file;
use crate::foreign::ForeignTable;
use crate::store::{ListedFile, Location, Place, sync, wait};

/// The name of a draft within its staging folder.
const STAGED: &str = "draft";

#[derive(Debug)]
struct Draft {
    target: Place,
    intent: Intent,
    /// The file that a commit replaces, as it was at the start.
    old: Option<ListedFile>,
}

impl Draft {
    fn begin(target: &Place, committed_by: &Place) -> Result<Self> {
        ForeignTable::above(target).map_or(Ok(()), |table| table.refuse_write(target))?;
        let (folder, _) = target
            .split()
            .ok_or_else(|| target.cannot_write(InvalidInput, "it needs a name within the bucket or disk"))?;
        let begin = || {
            let (old, intent) = (committed_by.file()?, StagingArea::beside(folder).record(&super::new_id())?);
            let draft = Self { target: target.clone(), intent, old };
            draft.intent.abandoned()?.iter().try_for_each(Intent::clear).map(|()| draft)
        };
        begin().map_err(|error| target.unwritable(error))
    }

    fn staged(&self) -> Place {
        self.intent.staging().join(STAGED)
    }

    fn commit(&self, publish: impl FnOnce() -> io::Result<()>) -> Result<()> {
        if !self.intent.exists().map_err(|error| self.failure(error))? {
            return Err(self
                .target
                .cannot_write(Conflict, "its staged files were removed while they were being written"));
        }
        publish().map_err(|error| self.failure(error))
    }

    fn failure(&self, error: io::Error) -> DataFusionError {
        match error.kind() {
            ErrorKind::AlreadyExists => self.target.cannot_write(Conflict, "another writer has changed it meanwhile"),
            _ => self.target.unwritable(error),
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.intent.clear();
    }
}

/// One file, which this process writes.
#[derive(Debug)]
pub struct FileDraft {
    /// In the staging folder, or for a bucket in the temporary folder.
    file: tempfile::NamedTempFile,
    draft: Draft,
}

/// A new file in `folder`, which others may read as far as the umask lets them.
fn new_file_in(folder: &std::path::Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)
}

impl FileDraft {
    /// A file that is there already is an error, unless this `overwrites` it.
    pub fn begin(location: &str, overwrites: bool) -> Result<Self> {
        let target = Place::parse(location)?;
        let draft = Draft::begin(&target, &target)?;
        if target.local().is_some_and(|path| path.is_dir()) {
            return Err(target.cannot_write(AlreadyExists, "it is a folder"));
        }
        if draft.old.is_some() && !overwrites {
            return Err(target.cannot_write(AlreadyExists, "it exists already; use overwrite, or another path"));
        }
        let file = draft.intent.staging().local().map_or_else(tempfile::NamedTempFile::new, new_file_in);
        Ok(Self { file: file.map_err(|error| target.unwritable(error))?, draft })
    }

    /// Writes `bytes` at `offset`. Several threads may do so at once.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.as_file().write_all_at(bytes, offset).map_err(|error| self.draft.target.unwritable(error))
    }

    /// Makes it the file.
    pub fn commit(&self) -> Result<()> {
        let (Draft { target, intent, old }, staged) = (&self.draft, self.draft.staged());
        self.draft.commit(|| {
            match staged.local() {
                Some(path) => self.file.as_file().sync_all().and_then(|()| fs::rename(self.file.path(), path))?,
                None => staged.upload(self.file.path())?,
            }
            one_file::publish(&staged, target, old.as_ref(), intent)
        })
    }
}

/// Where any process puts the files of a [`FolderDraft`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedFiles {
    target: Place,
    staging: Place,
}

impl StagedFiles {
    /// Stages the file that will be at `path` below the target. Two attempts of one task may do so at once.
    pub fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let file = self.staging.join(STAGED).join(path);
        let put = || match self.staging.local().zip(file.local()) {
            None => wait(async { Ok(file.store()?.put(&file.key()?, bytes.to_vec().into()).await.map(drop)?) }),
            Some((staging, path)) => {
                // This fails on a worker that does not see the client's disk, and once the write has been given up.
                let mut own = new_file_in(staging)?;
                own.write_all(bytes)?;
                // Linux starts to write the file out on this advice, so that the commit has less to wait for.
                let _ = fadvise(&own, 0, None, Advice::DontNeed);
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                own.persist(path).map(drop).map_err(|failure| failure.error)
            }
        };
        put().map_err(|error: io::Error| self.target.unwritable(error))
    }
}

/// A folder whose files mean nothing until one of them, its *description*, names them.
#[derive(Debug)]
pub struct FolderDraft {
    draft: Draft,
    description: &'static str,
}

impl FolderDraft {
    /// The caller then decides whether what is at `location` may be replaced. A change to that meanwhile fails the commit.
    pub fn begin(location: &Location, description: &'static str) -> Result<Self> {
        if location.0.local().is_some_and(|path| path.is_file()) {
            return Err(location.cannot_write(AlreadyExists, "it is a file"));
        }
        Ok(Self { draft: Draft::begin(&location.0, &location.0.join(description))?, description })
    }

    /// For the tasks.
    pub fn files(&self) -> StagedFiles {
        StagedFiles { target: self.draft.target.clone(), staging: self.draft.intent.staging() }
    }

    /// Publishes `paths`, of which the old description must name none, and then `description`. After that it removes what
    /// is under the names that `is_old`.
    pub fn commit(&self, paths: &[String], description: &[u8], is_old: &(dyn Fn(&str) -> bool + Sync)) -> Result<()> {
        let (Draft { target, intent, old }, staged) = (&self.draft, self.draft.staged());
        self.files().put(self.description, description)?;
        let (described, paths) = (staged.join(self.description), paths.iter().map(String::as_str).collect::<Vec<_>>());
        self.draft.commit(|| {
            if let Some(folder) = staged.local() {
                let all =
                    paths.iter().chain([&self.description]).flat_map(|path| std::path::Path::new(path).ancestors());
                sync(all.collect::<std::collections::BTreeSet<_>>().into_iter().map(|path| folder.join(path)))?;
                if old.is_none() {
                    return staged.move_to_new(target);
                }
            }
            one_file::claim(&target.absolute(), intent)?;
            let identity = |file: &ListedFile| (file.size, file.stamp);
            if target.join(self.description).file()?.as_ref().map(identity) != old.as_ref().map(identity) {
                return Err(ErrorKind::AlreadyExists.into());
            }
            let moved = target.move_in(&paths.iter().map(|path| (staged.join(path), *path)).collect::<Vec<_>>());
            moved.inspect_err(|_| drop(target.remove_all(&paths)))?;
            target.move_in(&[(described, self.description)])
        })?;
        // The write has committed, and what is left here is only unused space.
        if let Some(Ok(tree)) =
            old.as_ref().map(|_| target.tree(&|path| is_old(path.split('/').next().unwrap_or(path))))
        {
            let is_linked = |path: &&str| tree.links.iter().any(|link| std::path::Path::new(path).starts_with(link));
            let _ = target.remove_all(
                &tree.files.iter().map(|file| file.path.as_str()).filter(|path| !is_linked(path)).collect::<Vec<_>>(),
            );
        }
        Ok(())
    }
}
