//! Files that are not tables, for other crates. All of these calls block.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use datafusion::error::{DataFusionError, Result};
use serde::{Deserialize, Serialize};

use super::{Place, wait};

/// A file or folder, on a disk or in a bucket. It displays as the user wrote it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Location(pub(crate) Place);

impl Location {
    /// A path, or a URL in a bucket.
    pub fn parse(location: &str) -> Result<Self> {
        Place::parse(location).map(Self)
    }

    /// A path below this folder.
    pub fn join(&self, below: &str) -> Self {
        Self(self.0.join(below))
    }

    /// The names in this folder. One that is missing has none.
    pub fn names(&self) -> Result<Vec<String>> {
        self.0.names().map_err(|error| self.0.unreadable(error))
    }

    /// All of this file, or `None` if there is none.
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        match self.0.read() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            outcome => outcome.map(Some).map_err(|error| self.0.unreadable(error)),
        }
    }

    /// This file as it is now, and its size. `None` if there is none.
    pub fn pinned_if_there(&self) -> Result<Option<(Self, u64)>> {
        let file = self.0.file().map_err(|error| self.0.unreadable(error))?;
        Ok(file.map(|file| (Self(file.place(&self.0)), file.size)))
    }

    /// The same for a file that must be there.
    pub fn pinned(&self) -> Result<(Self, u64)> {
        self.pinned_if_there()?
            .ok_or_else(|| self.cannot_read(swathe_core::ErrorKind::NotFound, "there is no such file"))
    }

    /// Whether a pinned file is still that version.
    pub fn is_unchanged(&self) -> Result<bool> {
        let versions = self.0.version.zip(self.pinned_if_there()?.and_then(|(now, _)| now.0.version));
        Ok(versions.is_some_and(|(then, now)| then.check(now, self).is_ok()))
    }

    /// These bytes of a pinned file. It fails if the file has changed.
    pub fn read_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let read = || match self.0.version.filter(|_| self.0.local().is_none() && !range.is_empty()) {
            Some(version) => {
                wait(async { Ok(version.fetch(self.0.store()?.as_ref(), &self.0.key()?, range.clone()).await?.into()) })
            }
            None => {
                let (mut file, mut bytes) = (self.0.open(range.end)?, vec![0; (range.end - range.start) as usize]);
                file.seek(SeekFrom::Start(range.start))?;
                file.read_exact(&mut bytes)?;
                io::Result::Ok(bytes)
            }
        };
        read().map_err(|error| self.0.unreadable(error))
    }

    /// An error that says why it cannot be read.
    pub fn cannot_read(&self, kind: swathe_core::ErrorKind, why: impl Display) -> DataFusionError {
        self.0.cannot_read(kind, why)
    }

    /// An error that says why it cannot be written.
    pub fn cannot_write(&self, kind: swathe_core::ErrorKind, why: impl Display) -> DataFusionError {
        self.0.cannot_write(kind, why)
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
