//! Lists files and folders.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStoreExt};
use rayon::prelude::*;
use swathe_core::pinned::FileVersion;

use super::{Place, allow_list, wait};

/// As many names as a store gives in one answer.
const FIRST_NAMES: usize = 1000;

/// A file, as a listing gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ListedFile {
    /// Below the folder that was listed.
    pub path: String,
    pub size: u64,
    /// Changes when it is written, and not when it is renamed on a disk: its time of modification, or a hash of its
    /// ETag.
    pub stamp: u64,
    /// What reads and caches identify it by.
    pub version: FileVersion,
    /// When it was last written, by the clock of its disk or store.
    pub modified: DateTime<Utc>,
}

/// All that is below a folder.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileTree {
    /// In the order of their paths.
    pub files: Vec<ListedFile>,
    /// Files and folders with hidden names. Nothing below them is listed.
    pub hidden: Vec<String>,
    pub links: Vec<String>,
}

impl ListedFile {
    fn on_disk(path: String, about: &Metadata) -> Self {
        let stamp = (about.mtime() as u64).wrapping_mul(1_000_000_000).wrapping_add(about.mtime_nsec() as u64);
        let modified = DateTime::from_timestamp(about.mtime(), 0).unwrap_or_default();
        Self { path, size: about.len(), stamp, version: FileVersion::of_file(about), modified }
    }

    fn in_bucket(path: String, object: &ObjectMeta) -> Self {
        let tag = object.e_tag.as_deref().unwrap_or_default().trim_matches('"');
        let stamp = u64::from(mur3::murmurhash3_x86_32(tag.as_bytes(), 0));
        Self { path, size: object.size, stamp, version: FileVersion::of_object(object), modified: object.last_modified }
    }

    /// This version of the file, for a scan.
    pub fn object(&self, root: &Place) -> io::Result<ObjectMeta> {
        Ok(self.version.to_planned(root.join(&self.path).key()?))
    }

    /// This version of the file, to be opened.
    pub fn place(&self, root: &Place) -> Place {
        root.join(&self.path).at(self.version)
    }

    /// Equal in two listings if nothing has been written to the file between them.
    pub fn identity(&self) -> (&str, u64, u64) {
        (&self.path, self.size, self.stamp)
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.path.rsplit_once('/').into_iter().flat_map(|(folders, _)| folders.split('/'))
    }
}

/// Writers keep markers, checksums and unfinished work under such names. `_day=1` is a partition all the same.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

/// `None` for what is not there, or has been removed since its folder was read.
fn present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Place {
    /// This place as a listed file with an empty path. `None` if it is missing or is a folder.
    pub fn file(&self) -> io::Result<Option<ListedFile>> {
        if let Some(path) = self.local() {
            let about = present(path.metadata())?.filter(|about| !about.is_dir());
            return Ok(about.map(|about| ListedFile::on_disk(String::new(), &about)));
        }
        let Some(key) = Some(self.key()?).filter(|key| !key.as_ref().is_empty()) else { return Ok(None) };
        let object = present(wait(async { Ok(self.store()?.head(&key).await?) }))?;
        Ok(object.map(|object| ListedFile::in_bucket(String::new(), &object)))
    }

    /// Whether this is a folder with a `wanted` name among its first. False if it cannot be listed.
    pub fn holds(&self, wanted: fn(&str) -> bool) -> bool {
        if self.local().is_some() {
            return self.names().is_ok_and(|names| names.iter().any(|name| wanted(name)));
        }
        let is_wanted = |object: ObjectMeta| std::future::ready(object.location.filename().is_some_and(wanted));
        let found = async {
            let first = self.store()?.list(Some(&self.key()?)).take(FIRST_NAMES);
            io::Result::Ok(first.try_any(is_wanted).await?)
        };
        wait(found).unwrap_or(false)
    }

    /// The names of the files and folders in this folder.
    pub fn names(&self) -> io::Result<Vec<String>> {
        if let Some(path) = self.local() {
            let entries = present(path.read_dir())?.into_iter().flatten();
            return entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect();
        }
        let found = wait(async { io::Result::Ok(self.store()?.list_with_delimiter(Some(&self.key()?)).await?) })?;
        let keys = found.objects.iter().map(|object| &object.location).chain(&found.common_prefixes);
        Ok(keys.filter_map(|key| key.filename().map(str::to_string)).collect())
    }

    /// `wanted` is asked about each visible file and folder, by its path below this one.
    pub fn tree(&self, wanted: &(dyn Fn(&str) -> bool + Sync)) -> io::Result<FileTree> {
        let mut tree = match self.local() {
            Some(path) => walk(path, "", wanted)?,
            None => self.keys(wanted)?,
        };
        tree.files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        tree.hidden.sort_unstable();
        tree.hidden.dedup();
        Ok(tree)
    }

    fn keys(&self, wanted: &dyn Fn(&str) -> bool) -> io::Result<FileTree> {
        let (root, mut tree) = (self.key()?, FileTree::default());
        let objects: Vec<ObjectMeta> = wait(self.store()?.list(Some(&root)).err_into::<io::Error>().try_collect())?;
        for object in objects {
            let path = object.location.as_ref().strip_prefix(root.as_ref()).unwrap_or_default().trim_start_matches('/');
            let parts: Vec<_> = path.split('/').collect();
            // Web consoles and Hadoop make an empty object to stand for a folder.
            let is_folder =
                object.size == 0 && parts.last().is_none_or(|name| !name.contains('.') || name.contains('='));
            match parts.iter().position(|part| is_hidden(part)) {
                Some(depth) => tree.hidden.push(parts[..=depth].join("/")),
                None if !is_folder && wanted(path) => tree.files.push(ListedFile::in_bucket(path.to_string(), &object)),
                None => {}
            }
        }
        Ok(tree)
    }
}

fn walk(root: &Path, folder: &str, wanted: &(dyn Fn(&str) -> bool + Sync)) -> io::Result<FileTree> {
    let named = |path: &str, error: io::Error| io::Error::new(error.kind(), format!("'{path}': {error}"));
    let (mut tree, mut folders) = (FileTree::default(), Vec::new());
    for entry in present(root.join(folder).read_dir()).map_err(|error| named(folder, error))?.into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let path = if folder.is_empty() { name.to_string() } else { format!("{folder}/{name}") };
        if is_hidden(&name) {
            tree.hidden.push(path);
            continue;
        }
        let Some(kind) = present(entry.file_type())?.filter(|_| wanted(&path)) else { continue };
        let about = if kind.is_symlink() {
            let real = entry.path().canonicalize().map_err(|error| named(&path, error))?;
            if !allow_list::allows(None, &real) {
                let why = format!("it is a link to {}", allow_list::OUTSIDE);
                return Err(named(&path, io::Error::new(ErrorKind::PermissionDenied, why)));
            }
            let above = |folder: &Path| folder.canonicalize().is_ok_and(|folder| folder == real);
            if entry.path().ancestors().skip(1).any(above) {
                return Err(named(&path, io::Error::other("it is a link to a folder that holds it")));
            }
            tree.links.push(path.clone());
            Some(real.metadata()?)
        } else if kind.is_dir() {
            folders.push(path);
            continue;
        } else {
            present(entry.metadata())?
        };
        match about {
            Some(about) if about.is_dir() => folders.push(path),
            Some(about) if about.is_file() => tree.files.push(ListedFile::on_disk(path, &about)),
            _ => {}
        }
    }
    for below in folders.par_iter().map(|folder| walk(root, folder, wanted)).collect::<io::Result<Vec<_>>>()? {
        tree.files.extend(below.files);
        tree.hidden.extend(below.hidden);
        tree.links.extend(below.links);
    }
    Ok(tree)
}
