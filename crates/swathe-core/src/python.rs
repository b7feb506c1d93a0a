//! This process and Python: the interpreter that runs it or its users' functions, and the libraries that come in wheels.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

static HOST: OnceLock<PathBuf> = OnceLock::new();
static IS_OPEN: AtomicBool = AtomicBool::new(false);

/// Records that Swathe is running inside the interpreter at `executable`.
pub fn set_host(executable: PathBuf) {
    let _ = HOST.set(executable);
}

/// The Python that runs users' functions.
pub fn interpreter() -> PathBuf {
    let named = std::env::var_os("SWATHE_PYTHON").filter(|name| !name.is_empty()).map(PathBuf::from);
    named.or_else(|| HOST.get().cloned()).unwrap_or_else(|| "python3".into())
}

/// The command that starts this program again.
pub fn this_program() -> std::io::Result<Command> {
    let Some(python) = HOST.get() else { return std::env::current_exe().map(Command::new) };
    let mut command = Command::new(python);
    // Without -P, a file in the current folder could take the place of a module.
    command.args(["-P", "-m", "swathe"]);
    Ok(command)
}

/// Records that unknown callers can give this process work. From then on it runs no code that comes with a plan.
pub fn refuse_functions() {
    IS_OPEN.store(true, Ordering::SeqCst);
}

/// Whether [`refuse_functions`] has been called.
pub fn refuses_functions() -> bool {
    IS_OPEN.load(Ordering::SeqCst)
}

/// The paths below `folder` that match the glob `pattern`.
pub fn find_below(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}

/// What matches `pattern` among the packages of the Python that runs this process, then of the active environment,
/// then of each Python on the path, then of the user.
pub fn find_in_packages(pattern: &str) -> Vec<PathBuf> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path =
        std::env::split_paths(&path).filter(|bin| bin.is_absolute()).filter_map(|bin| Some(bin.parent()?.into()));
    let own = HOST.get().and_then(|python| Some(python.parent()?.parent()?.to_path_buf()));
    let prefixes =
        own.into_iter().chain(active).chain(on_path).chain(std::env::home_dir().map(|home| home.join(".local")));
    let layouts = ["lib*/python3*/*-packages", "versions/*/lib/python3*/*-packages"];
    prefixes
        .flat_map(|prefix| layouts.map(|packages| find_below(&prefix, &format!("{packages}/{pattern}"))))
        .flatten()
        .collect()
}
