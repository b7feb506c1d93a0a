//! Publishes a single file. It has no manifest to order its writers, so they take turns, and each checks in its turn
//! that the file is still the one that its statement saw.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::intent::Intent;
use crate::store::{ListedFile, Place};

/// How long a writer waits for another to give up its claim, and how often it looks.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Moves `staged` to `target`, where the statement saw `old`. Fails with `AlreadyExists` if another writer came first.
/// In a bucket, the turn lasts until `intent` is cleared.
pub(crate) fn publish(staged: &Place, target: &Place, old: Option<&ListedFile>, intent: &Intent) -> io::Result<()> {
    let (folder, name) = target.split().ok_or(ErrorKind::InvalidInput)?;
    let _turn = match target.local() {
        // NFS grants an exclusive lock only on a file that is open for writing.
        Some(path) => File::options().write(true).open(path).or_else(|_| File::open(path)).ok(),
        None => claim(&name, intent).map(|()| None)?,
    }
    .inspect(|file| drop(file.lock()));
    match (old, target.file()?) {
        (None, None) => staged.move_to_new(target),
        (Some(_), None) => folder.move_in(&[(staged.clone(), &name)]),
        (Some(old), Some(now)) if (now.size, now.stamp) == (old.size, old.stamp) => {
            folder.move_in(&[(staged.clone(), &name)])
        }
        _ => Err(ErrorKind::AlreadyExists.into()),
    }
}

/// A store cannot copy on the condition that the target is unchanged. So a writer puts a claim among its own staged
/// files, and goes on only once it sees no other writer's. Of two that see each other, the one with the higher id yields.
pub(super) fn claim(name: &str, intent: &Intent) -> io::Result<()> {
    let claim = format!("claim-{}", &blake3::hash(name.as_bytes()).to_hex()[..32]);
    let own = intent.staging().join(&claim);
    own.create(intent.id.clone().into_bytes(), &intent.staging().join("claim"))?;
    let started = Instant::now();
    loop {
        let mut rivals = Vec::new();
        for (id, staging) in intent.others()? {
            rivals.extend(staging.join(&claim).file()?.map(|_| id));
        }
        if rivals.is_empty() {
            return Ok(());
        }
        if rivals.iter().any(|rival| *rival < intent.id) || started.elapsed() > PATIENCE {
            return Err(ErrorKind::AlreadyExists.into());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
