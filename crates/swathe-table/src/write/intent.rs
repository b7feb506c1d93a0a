//! An intent is a marker file that says that a write is in progress, and so hides that write's files from readers. It
//! is created before the write's first file, and removed after its last leftover. It also tells later writers whether
//! the writing process is alive: by a file lock on a disk, and by a heartbeat in a bucket.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use object_store::ObjectStoreExt;

use crate::manifest::{self, intent_id};
use crate::store::{Place, start};

/// In a bucket, a writer renews its intent this often, and is taken for dead after this long without.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);
const HEARTBEAT_TIMEOUT: chrono::Duration = chrono::Duration::minutes(15);

/// Where intents are kept, and the files that their tasks write.
#[derive(Clone, Debug)]
pub(crate) struct StagingArea {
    folder: Place,
    /// What each name below the folder starts with.
    prefix: String,
}

#[derive(Debug)]
pub(crate) struct Intent {
    area: StagingArea,
    pub id: String,
    /// On a disk, a process holds this for as long as it lives.
    _lock: Option<File>,
    _heartbeat: Option<SpawnedTask<()>>,
}

impl StagingArea {
    pub fn within(table: &Place) -> Self {
        Self { folder: table.clone(), prefix: format!("{}/write-", manifest::FOLDER) }
    }

    /// For a target that is published in `folder` by one rename: a single file, or a new table on a disk.
    pub fn beside(folder: Place) -> Self {
        Self { folder, prefix: ".swathe-".into() }
    }

    pub fn staging(&self, id: &str) -> Place {
        self.folder.join(&format!("{}{id}", self.prefix))
    }

    /// The folder that holds the markers, and what their names start with.
    fn markers(&self) -> (Place, &str) {
        let (below, prefix) = self.prefix.rsplit_once('/').unwrap_or(("", &self.prefix));
        (self.folder.join(below), prefix)
    }

    fn name(&self, id: &str) -> String {
        format!("{}{id}.intent", self.prefix)
    }

    fn marker(&self, id: &str) -> Place {
        self.folder.join(&self.name(id))
    }

    pub fn record(&self, id: &str) -> io::Result<Intent> {
        let marker = self.marker(id);
        let mut intent = Intent { area: self.clone(), id: id.to_string(), _lock: None, _heartbeat: None };
        let Some(path) = marker.local() else {
            marker.create(owner().into_bytes(), &marker)?;
            let (store, key) = (marker.store()?, marker.key()?);
            intent._heartbeat = Some(start(async move {
                loop {
                    tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                    if store.head(&key).await.is_ok() {
                        let _ = store.put(&key, owner().into()).await;
                    }
                }
            })?);
            return Ok(intent);
        };
        // Until it is locked, another writer may clear it away, or its empty folder.
        let attempt = || {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            let file = File::create(path)?;
            // Where the file system has no locks, nobody else gets one either, and leftovers stay.
            let _ = file.lock();
            path.metadata().map(|_| file)
        };
        intent._lock = Some(attempt().or_else(|_| attempt()).or_else(|_| attempt())?);
        let staged = self.staging(id).local().map_or(Ok(()), fs::create_dir);
        staged.and_then(|()| marker.make_durable()).inspect_err(|_| drop(intent.clear()))?;
        Ok(intent)
    }
}

impl Intent {
    /// Whether its marker is still there. If not, another writer has taken this one for dead.
    pub fn exists(&self) -> io::Result<bool> {
        Ok(self.area.marker(&self.id).file()?.is_some())
    }

    pub fn staging(&self) -> Place {
        self.area.staging(&self.id)
    }

    /// The id and the staging folder of each other intent in this staging area.
    pub fn others(&self) -> io::Result<Vec<(String, Place)>> {
        let (folder, prefix) = self.area.markers();
        let names = folder.names()?;
        let ids = names.iter().filter_map(|name| intent_id(prefix, name)).filter(|id| *id != self.id);
        Ok(ids.map(|id| (id.to_string(), self.area.staging(id))).collect())
    }

    /// The other intents in this staging area whose processes have ended. On a disk, the result holds their locks.
    /// Staged files that belong to no intent are removed on the way.
    pub fn abandoned(&self) -> io::Result<Vec<Self>> {
        let ((folder, prefix), mut found) = (self.area.markers(), Vec::new());
        for name in folder.names()? {
            // A worker can finish an upload after its statement has been given up and cleared away.
            if let Some(id) = intent_id(prefix, &format!("{name}.intent"))
                && self.area.marker(id).file()?.is_none()
            {
                self.area.staging(id).remove_folder()?;
            }
            let Some(id) = intent_id(prefix, &name).filter(|id| *id != self.id) else { continue };
            let marker = self.area.marker(id);
            let lock = marker
                .local()
                .and_then(|path| File::options().write(true).open(path).ok())
                .filter(|file| file.try_lock().is_ok());
            if lock.is_some() || (marker.local().is_none() && self.is_dead(&marker)?) {
                found.push(Self { area: self.area.clone(), id: id.to_string(), _lock: lock, _heartbeat: None });
            }
        }
        Ok(found)
    }

    /// Both times are the store's own, so the machines' clocks do not matter.
    fn is_dead(&self, marker: &Place) -> io::Result<bool> {
        let (Some(own), Some(other)) = (self.area.marker(&self.id).file()?, marker.file()?) else { return Ok(false) };
        let writer = match marker.read() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            writer => String::from_utf8_lossy(&writer?).into_owned(),
        };
        let process = machine().and_then(|machine| writer.strip_prefix(&machine)?.trim().parse::<u32>().ok());
        Ok(own.modified - other.modified > HEARTBEAT_TIMEOUT
            || process.is_some_and(|process| !Path::new(&format!("/proc/{process}")).exists()))
    }

    /// Removes what its tasks wrote, and then the intent itself.
    pub fn clear(&self) -> io::Result<()> {
        self.staging().remove_folder()?;
        self.area.folder.remove_all(&[&self.area.name(&self.id)])
    }
}

/// An id that is equal for processes that share a kernel and a PID namespace, and so can check each other's PIDs.
fn machine() -> Option<String> {
    let (boot, processes) =
        (fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?, fs::read_link("/proc/self/ns/pid").ok()?);
    Some(format!("{} ", &blake3::hash(format!("{boot}{}", processes.display()).as_bytes()).to_hex()[..16]))
}

fn owner() -> String {
    format!("{}{}\n", machine().unwrap_or_default(), std::process::id())
}
