//! Lists the files at a location, consistently with one committed version of each table there.
//!
//! The latest manifest's number is read before and after the files are listed, and the listing is repeated if it has
//! changed. Leftovers are then taken out: the files of writes that have not committed, and those that a commit has
//! replaced and not yet removed.

use std::collections::BTreeMap;
use std::path::Path;

use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use glob::Pattern;
use swathe_core::ErrorKind::Conflict;

use crate::foreign::{self, ForeignTable};
use crate::manifest::{self, CommitLog, Manifest};
use crate::store::{FileTree, ListedFile, Place};

/// A listing is made again if a commit falls within it.
const ATTEMPTS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LocationKind {
    File,
    Folder,
    Glob,
}

#[derive(Clone, Debug)]
pub(crate) struct Listing {
    /// The file or folder, or the part of a glob that has no pattern.
    pub root: Place,
    pub kind: LocationKind,
    /// Without the leftovers of writes.
    pub tree: FileTree,
    /// This and the next two fields are empty for a file or a glob.
    pub log: CommitLog,
    pub manifest: Option<Manifest>,
    pub leftovers: Vec<ListedFile>,
}

fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Where a table that Swathe wrote is, relative to the listed folder: at the path `below` the folder, or with the
/// folder at the path `within` the table. Each path is empty or ends in a slash.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Overlap {
    below: String,
    within: String,
}

impl Listing {
    pub fn of(location: &str) -> Result<Self> {
        let root = Place::parse(location)?;
        let on_disk = root.local().map(Path::exists);
        if is_pattern(location) && on_disk != Some(true) {
            return Self::of_glob(location);
        }
        if on_disk.is_some() || !location.ends_with('/') {
            let file = root.file().map_err(|error| root.unreadable(error))?;
            if let Some(file) = file {
                let tree = FileTree { files: vec![file], ..FileTree::default() };
                return Ok(Self::plain(root, LocationKind::File, tree));
            }
        }
        if let Some(Err(error)) = root.local().map(Path::read_dir) {
            return Err(root.unreadable(error));
        }
        let listing = Self::of_folder(&root)?;
        if foreign::has_delta_log(&listing.tree) {
            return Ok(listing);
        }
        listing.check_is_plain(ForeignTable::within(&root, &listing.tree)).map(|()| listing)
    }

    /// Fails if the files belong to another tool's table: one of those `within` the folder, or one above it.
    fn check_is_plain(&self, within: Vec<(String, ForeignTable)>) -> Result<()> {
        let has_files = |(below, table): &(String, ForeignTable)| {
            let is_data = |file: &ListedFile| {
                Path::new(&file.path).starts_with(below) && !table.has_in_log(&self.root.join(&file.path))
            };
            self.kind == LocationKind::Folder || self.tree.files.iter().any(is_data)
        };
        let above = || ForeignTable::above(&self.root).filter(|table| !table.has_in_log(&self.root));
        let table = within.into_iter().find(has_files).map(|(_, table)| table).or_else(above);
        table.map_or(Ok(()), |table| table.refuse_read(&self.root))
    }

    /// A folder that is not there is an empty one.
    pub fn of_folder(root: &Place) -> Result<Self> {
        Self::settled(root, LocationKind::Folder, &|_| true)
    }

    fn plain(root: Place, kind: LocationKind, tree: FileTree) -> Self {
        Self { root, kind, tree, log: CommitLog::default(), manifest: None, leftovers: Vec::new() }
    }

    fn of_glob(location: &str) -> Result<Self> {
        let start = location.split_inclusive('/').take_while(|part| !is_pattern(part)).map(str::len).sum();
        let (root, pattern) = location.split_at(start);
        let parts = pattern.split('/').filter(|part| !part.is_empty()).map(Pattern::new);
        let parts: Vec<_> = parts
            .collect::<Result<_, _>>()
            .map_err(|error| plan_datafusion_err!("'{location}' is not a valid glob: {}", error.msg))?;
        let may_match = |path: &str| {
            let mut pairs = parts.iter().take_while(|part| part.as_str() != "**").zip(path.split('/'));
            pairs.all(|(part, name)| part.matches(name))
        };
        let root = Place::parse(if root.is_empty() { "." } else { root })?;
        let is_log =
            |path: &str| foreign::folder_with_log(path).is_some_and(|folder| folder.is_empty() || may_match(folder));
        let mut listing = Self::settled(&root, LocationKind::Glob, &|path| may_match(path) || is_log(path))?;
        let within = ForeignTable::within(&root, &listing.tree);
        listing.tree.files.retain(|file| matches(&parts, &file.path.split('/').collect::<Vec<_>>()));
        listing.check_is_plain(within).map(|()| listing)
    }

    fn settled(root: &Place, kind: LocationKind, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Self> {
        let mut tables = BTreeMap::from([(Overlap::default(), root.clone())]);
        let (mut inner, mut within) = (root.clone(), String::new());
        while let Some((outer, name)) = inner.split().filter(|(_, name)| name.contains('=')) {
            within = format!("{name}/{within}");
            tables.insert(Overlap { below: String::new(), within: within.clone() }, outer.clone());
            inner = outer;
        }
        let logs = |tables: &BTreeMap<Overlap, Place>| -> Result<Vec<CommitLog>> {
            tables.values().map(|table| CommitLog::read(table).map_err(|error| table.unreadable(error))).collect()
        };

        'attempts: for _ in 0..ATTEMPTS {
            let before = logs(&tables)?;
            let mut tree = root.tree(wanted).map_err(|error| root.unreadable(error))?;
            let folders = tree.hidden.iter().filter_map(|hidden| hidden.strip_suffix(manifest::FOLDER));
            for below in folders.filter(|below| below.ends_with('/')) {
                tables.insert(Overlap { below: below.to_string(), within: String::new() }, root.join(below));
            }
            let after = logs(&tables)?;
            if !before.iter().map(CommitLog::latest).eq(after.iter().map(CommitLog::latest)) {
                continue;
            }

            let mut listing = Self::plain(root.clone(), kind, FileTree::default());
            for (((overlap, table), mut log), before) in tables.iter().zip(after).zip(before) {
                log.intents.extend(before.intents);
                let own = kind == LocationKind::Folder && *overlap == Overlap::default();
                let manifest = match log.latest().filter(|_| own || !log.intents.is_empty()) {
                    Some(number) => match Manifest::read(table, number)? {
                        None => continue 'attempts,
                        manifest => manifest,
                    },
                    None => None,
                };
                let mut leftovers = Vec::new();
                if !log.intents.is_empty() {
                    let is_leftover = log.leftovers(manifest.as_ref());
                    let in_table =
                        |file: &ListedFile| Some(overlap.within.clone() + file.path.strip_prefix(&overlap.below)?);
                    leftovers.extend(
                        tree.files.extract_if(.., |file| in_table(file).is_some_and(|path| is_leftover(&path, file))),
                    );
                }
                if own {
                    (listing.log, listing.manifest, listing.leftovers) = (log, manifest, leftovers);
                }
            }
            return Ok(Self { tree, ..listing });
        }
        Err(root.cannot_read(Conflict, "it changes faster than it can be listed"))
    }
}

/// Whether a glob matches a file, or a folder that holds it.
fn matches(parts: &[Pattern], names: &[&str]) -> bool {
    // Element `n` says whether the patterns so far can match exactly the first `n` names.
    let mut taken: Vec<bool> = (0..=names.len()).map(|count| count == 0).collect();
    for part in parts {
        let next = |count: usize| match part.as_str() {
            "**" => taken[..=count].contains(&true),
            _ => count > 0 && taken[count - 1] && part.matches(names[count - 1]),
        };
        taken = (0..=names.len()).map(next).collect();
    }
    taken.contains(&true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_matches_a_file_or_a_folder_above_it() {
        let is_match = |glob: &str, path: &str| {
            let parts: Vec<_> = glob.split('/').map(|part| Pattern::new(part).unwrap()).collect();
            matches(&parts, &path.split('/').collect::<Vec<_>>())
        };
        assert!(is_match("*.csv", "a.csv") && !is_match("*.csv", "x/a.csv"));
        assert!(is_match("**/*.csv", "a.csv") && is_match("**/*.csv", "x/y/a.csv"));
        assert!(is_match("day=*", "day=1/part.parquet") && !is_match("day=*/*.csv", "day=1/part.parquet"));
    }
}
