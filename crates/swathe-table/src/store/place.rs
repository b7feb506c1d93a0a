//! A path on a disk or in a bucket, and the operations from which a commit is built. On a disk each is durable when it
//! returns.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use swathe_core::ErrorKind::{BadData, Storage};
use swathe_core::pinned::FileVersion;
use swathe_core::{Error, fail, failure};

use super::{REQUESTS_AT_ONCE, allow_list, copy, wait};

/// A file or folder. It displays as the user wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    /// Such as `s3://name`. `None` on a disk.
    bucket: Option<String>,
    /// A key in the bucket, or an absolute path.
    path: PathBuf,
    shown: PathBuf,
    /// The version that was listed, which is the only one that can be opened.
    pub version: Option<FileVersion>,
}

impl Place {
    pub fn parse(location: &str) -> Result<Self> {
        let place = Self::named(location)?;
        if !allow_list::allows(place.bucket.as_deref(), &place.path) {
            return fail!(PermissionDenied, "'{place}' is {}", allow_list::OUTSIDE);
        }
        Ok(place)
    }

    fn named(location: &str) -> Result<Self> {
        let Some((scheme, rest)) = location.split_once("://") else { return Self::on_disk(location) };
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "file" => return Self::on_disk(rest),
            "s3" | "s3a" => "s3",
            "gs" => "gs",
            "az" => "az",
            _ => {
                return fail!(
                    Unsupported,
                    "{scheme}:// locations are not supported; use a path, s3://, gs:// or az://"
                );
            }
        };
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if !plain || ["Signature=", "sig=", "secret="].iter().any(|query| key.contains('?') && key.contains(query)) {
            return plan_err!("a location is {scheme}://bucket/path; credentials go in environment variables");
        }
        let path = Key::parse(key).map_err(|error| failure!(InvalidInput, "'{location}' is not valid: {error}"))?;
        let bucket = format!("{scheme}://{name}");
        Ok(Self {
            shown: format!("{bucket}/{path}").into(),
            bucket: Some(bucket),
            path: path.as_ref().into(),
            version: None,
        })
    }

    fn on_disk(path: &str) -> Result<Self> {
        if path.is_empty() {
            return plan_err!("the path is empty");
        }
        let absolute = std::path::absolute(path)?;
        // Made canonical, since an object store's key cannot have `..`, and one folder must have one name.
        let real = |base: &Path| Some(base.canonicalize().ok()?.join(absolute.strip_prefix(base).ok()?));
        let real = absolute.ancestors().find_map(real).unwrap_or(absolute);
        Ok(Self { bucket: None, path: real.components().collect(), shown: path.into(), version: None })
    }

    pub fn join(&self, below: &str) -> Self {
        if below.is_empty() {
            return self.clone();
        }
        let shown = if self.shown == Path::new(".") { below.into() } else { self.shown.join(below) };
        Self { bucket: self.bucket.clone(), path: self.path.join(below), shown, version: None }
    }

    /// This file at a version that has been listed.
    pub fn at(self, version: FileVersion) -> Self {
        Self { version: Some(version), ..self }
    }

    /// The folder that it is in, and its name there.
    pub fn split(&self) -> Option<(Self, String)> {
        let name = self.path.file_name()?.to_string_lossy().into_owned();
        let path = self.path.parent()?.to_path_buf();
        let shown = self.shown.parent().filter(|_| self.shown.ends_with(&name)).unwrap_or(&path).to_path_buf();
        Some((Self { bucket: self.bucket.clone(), path, shown, version: None }, name))
    }

    /// Its path, unless it is in a bucket.
    pub fn local(&self) -> Option<&Path> {
        self.bucket.is_none().then_some(&self.path)
    }

    /// A location that is the same however it was spelt, and from any folder.
    pub fn absolute(&self) -> String {
        self.bucket
            .as_ref()
            .map_or_else(|| self.path.display().to_string(), |bucket| format!("{bucket}/{}", self.path.display()))
    }

    pub fn url(&self) -> Result<ObjectStoreUrl> {
        ObjectStoreUrl::parse(self.bucket.as_deref().unwrap_or("file://"))
    }

    pub fn store(&self) -> io::Result<Arc<dyn ObjectStore>> {
        super::store(self.bucket.as_deref().unwrap_or("file://"))
    }

    fn object(&self) -> io::Result<copy::Object> {
        let is_copied_in_store = !self.bucket.as_ref().is_some_and(|bucket| bucket.starts_with("az:"));
        Ok(copy::Object { store: self.store()?, key: self.key()?, is_copied_in_store })
    }

    pub fn key(&self) -> io::Result<Key> {
        Key::parse(self.path.to_string_lossy()).map_err(io::Error::other)
    }

    pub fn unreadable(&self, cause: io::Error) -> DataFusionError {
        Error::failed_read(self, &cause, &cause, Storage).into()
    }

    /// For a decoder's error, which `why` puts in words. The file is at fault, unless its disk or store failed.
    pub fn undecodable(&self, cause: &(dyn std::error::Error + 'static), why: impl Display) -> DataFusionError {
        Error::failed_read(self, cause, why, BadData).into()
    }

    pub fn cannot_read(&self, kind: swathe_core::ErrorKind, why: impl Display) -> DataFusionError {
        Error::cannot_read(kind, self, why).into()
    }

    pub fn unwritable(&self, cause: io::Error) -> DataFusionError {
        Error::failed_write(self, &cause).into()
    }

    pub fn cannot_write(&self, kind: swathe_core::ErrorKind, why: impl Display) -> DataFusionError {
        Error::cannot_write(kind, self, why).into()
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        match self.local() {
            Some(path) => fs::read(path),
            None => wait(async { Ok(self.store()?.get(&self.key()?).await?.bytes().await?.into()) }),
        }
    }

    /// Creates this file atomically, or fails with `AlreadyExists`. On a disk it is first written to `draft`.
    pub fn create(&self, bytes: Vec<u8>, draft: &Self) -> io::Result<()> {
        if self.bucket.is_some() {
            return wait(copy::create(&self.object()?, bytes.into()));
        }
        let mut file = File::create(&draft.path)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        draft.move_to_new(self)
    }

    /// Renames this file or folder to `to`, or fails with `AlreadyExists`. In a bucket it is copied instead.
    pub fn move_to_new(&self, to: &Self) -> io::Result<()> {
        if self.bucket.is_some() {
            return wait(copy::copy_to_new(&self.object()?, &to.object()?));
        }
        if self.path.is_dir() {
            // NFS, Lustre and CephFS refuse `renameat2`'s flags. A plain rename replaces only a folder that is empty.
            let is_taken = |error: &io::Error| error.kind() == ErrorKind::DirectoryNotEmpty;
            let taken = |error| if is_taken(&error) { ErrorKind::AlreadyExists.into() } else { error };
            return fs::rename(&self.path, &to.path).map_err(taken).and_then(|()| to.make_durable());
        }
        let mut draft = tempfile::TempPath::try_from_path(&self.path)?;
        draft.disable_cleanup(true);
        draft.persist_noclobber(&to.path)?;
        to.make_durable()
    }

    /// Syncs this file's folder, so that its name survives a power cut.
    pub fn make_durable(&self) -> io::Result<()> {
        sync(self.local().and_then(Path::parent))
    }

    /// Renames each file to its path below this folder. In a bucket they are copied instead.
    pub fn move_in(&self, files: &[(Self, &str)]) -> io::Result<()> {
        if self.bucket.is_some() {
            let copy = async |(from, to): &(Self, &str)| copy::copy(&from.object()?, &self.join(to).object()?).await;
            return wait(stream::iter(files).map(copy).buffer_unordered(REQUESTS_AT_ONCE).try_collect());
        }
        for (from, to) in files {
            let to = self.path.join(to);
            let attempt = || fs::create_dir_all(to.parent().unwrap_or(&to)).and_then(|()| fs::rename(&from.path, &to));
            // Another writer may remove a folder that it has just emptied.
            attempt().or_else(|_| attempt()).or_else(|_| attempt())?;
        }
        sync(folders_of(files.iter().map(|(_, to)| *to)).iter().map(|folder| self.path.join(folder)))
    }

    /// Removes these files below this folder, and the folders below it that this leaves empty.
    pub fn remove_all(&self, files: &[&str]) -> io::Result<()> {
        let gone = |outcome: io::Result<()>| {
            outcome.or_else(|e| if e.kind() == ErrorKind::NotFound { Ok(()) } else { Err(e) })
        };
        if self.bucket.is_some() {
            let keys = files.iter().map(|file| self.join(file).key().map(Ok)).collect::<io::Result<Vec<_>>>()?;
            let removed = self.store()?.delete_stream(stream::iter(keys).boxed());
            return wait(removed.map(|key| gone(key.map(drop).map_err(Into::into))).try_collect());
        }
        files.iter().try_for_each(|file| gone(fs::remove_file(self.path.join(file))))?;
        let folders = folders_of(files.iter().copied());
        let stays = |folder: &&&Path| folder.as_os_str().is_empty() || fs::remove_dir(self.path.join(folder)).is_err();
        gone(sync(folders.iter().rev().filter(stays).map(|folder| self.path.join(folder)).collect::<Vec<_>>()))
    }

    /// Removes this folder with all that is in it.
    pub fn remove_folder(&self) -> io::Result<()> {
        let Some(path) = self.local() else {
            let (store, key) = (self.store()?, self.key()?);
            let keys = store.list(Some(&key)).map_ok(|object| object.location).boxed();
            return wait(store.delete_stream(keys).map_ok(drop).err_into().try_collect());
        };
        // A task that is still stopping may add a file meanwhile.
        let removed = |_| fs::remove_dir_all(path).is_ok() || !path.exists();
        if (0..10).any(removed) { Ok(()) } else { fs::remove_dir_all(path) }
    }

    /// Copies a file from the disk to this key.
    pub fn upload(&self, from: &Path) -> io::Result<()> {
        let file = File::open(from)?;
        wait(copy::upload(&self.object()?, file.metadata()?.len(), async |range| {
            let mut part = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut part, range.start).map(|()| part.into())
        }))
    }
}

/// From now on, this process opens no table, model or target outside `folders`.
pub fn confine(folders: &[String]) -> Result<()> {
    let open = |folder: &String| {
        let place = Place::parse(folder)?;
        place.local().map(Path::read_dir).transpose().map_err(|error| place.unreadable(error))?;
        Ok(allow_list::AllowedFolder { bucket: place.bucket, path: place.path })
    };
    allow_list::set(folders.iter().map(open).collect::<Result<_>>()?)
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.display().fmt(f)
    }
}

/// Parents come before their children.
fn folders_of<'a>(files: impl Iterator<Item = &'a str>) -> BTreeSet<&'a Path> {
    files.flat_map(|file| Path::new(file).ancestors().skip(1)).collect()
}

/// Syncs files or folders concurrently, so that the file system can serve them with one write to its journal.
pub(crate) fn sync(folders: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<()> {
    let one = |folder: PathBuf| match File::open(folder)?.sync_all() {
        // Some network file systems have no such step for a folder.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        outcome => outcome,
    };
    let syncs = stream::iter(folders).map(|folder| {
        let folder = folder.as_ref().to_path_buf();
        async move { tokio::task::spawn_blocking(move || one(folder)).await? }
    });
    wait(syncs.buffer_unordered(REQUESTS_AT_ONCE).try_collect())
}
