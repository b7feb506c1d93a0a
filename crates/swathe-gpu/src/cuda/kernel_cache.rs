//! Compiled kernels on disk, so that a new process does not wait for NVRTC. Any entry may be deleted.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::compiler::{self, Compiler};
use super::meter::Meter;

pub(crate) fn cache_folder() -> Option<PathBuf> {
    dirs::cache_dir().map(|cache| cache.join("swathe"))
}

/// The cubin of `source` for a device of this compute capability.
pub(super) fn cubin(
    compiler: &Compiler,
    source: &str,
    capability: (i32, i32),
    meter: &Meter,
) -> Result<Vec<u8>, String> {
    let options = compiler::options(capability);
    let key = blake3::hash(format!("{:?} {options:?} {source}", compiler.version).as_bytes());
    let path = cache_folder().map(|cache| cache.join("kernels-v1").join(key.to_hex().as_str()));
    if let Some(cubin) = path.as_deref().and_then(read) {
        return Ok(cubin);
    }
    let started = Instant::now();
    let cubin = compiler.compile(source, &options)?;
    meter.lock().compilations += 1;
    meter.lock().compile_seconds += started.elapsed().as_secs_f64();
    if let Some(Err(error)) =
        path.map(|path| write_whole(&path, &[blake3::hash(&cubin).as_bytes(), &cubin[..]].concat()))
    {
        tracing::debug!("a kernel was not cached: {error}");
    }
    Ok(cubin)
}

/// An entry is the hash of a cubin, then the cubin. The driver trusts what it loads, so a damaged one is ignored.
fn read(path: &Path) -> Option<Vec<u8>> {
    let entry = std::fs::read(path).ok()?;
    let (hash, cubin) = entry.split_first_chunk::<{ blake3::OUT_LEN }>()?;
    (blake3::hash(cubin) == *hash).then(|| cubin.to_vec())
}

/// Replaces the file at `path` in one step, so that other processes see all of it or none.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
