//! What a test needs beyond Rust. A test asks when it gets to the point of use, and `tests/setup` installs or builds
//! the thing then, so a filtered run sets up only what its tests ask for.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{Arc, Mutex, OnceLock};

use crate::binary::{built, root};

/// The exit status with which `tests/setup` says that this machine cannot meet a need.
const UNAVAILABLE: i32 = 69;

#[derive(Clone, Copy)]
pub enum Need {
    /// The packages of `tests/requirements.txt`, which include the libraries of XGBoost and NVRTC.
    Python,
    /// Swathe's own Python package, in that environment.
    Package,
    CppCompiler,
    Simulator,
    Chromium,
    /// Permission to make namespaces for networks, mounts and processes, and the `ip` command.
    Namespaces,
    Slurm,
    /// Permission to run a program as another user, with `setpriv`.
    SecondUser,
}

/// Returns once the need is met. If this machine cannot meet it, the test ends here, and `tests/run` reports that it
/// did not run.
#[track_caller]
pub fn need(need: Need) {
    set_up(match need {
        Need::Python => "python",
        Need::Package => "package",
        Need::CppCompiler => "g++",
        Need::Simulator => "simulator",
        Need::Chromium => "chromium",
        Need::Namespaces => "namespaces",
        Need::Slurm => "slurm",
        Need::SecondUser => "second-user",
    });
}

/// The folder of the tests' Python environment.
pub fn python_environment() -> PathBuf {
    need(Need::Python);
    root().join(".tools/tests")
}

/// The Python of that environment.
pub fn python() -> Command {
    Command::new(python_environment().join("bin/python"))
}

/// The program `examples/NAME.rs`.
pub fn example(name: &str) -> Command {
    set_up(&format!("example-{name}"));
    Command::new(built(&format!("examples/{name}")))
}

#[track_caller]
fn set_up(name: &str) {
    static ANSWERS: Mutex<BTreeMap<String, Arc<OnceLock<Output>>>> = Mutex::new(BTreeMap::new());
    let answer = Arc::clone(ANSWERS.lock().unwrap().entry(name.into()).or_default());
    let answer = answer
        .get_or_init(|| Command::new(root().join("tests/setup")).arg(name).stderr(Stdio::inherit()).output().unwrap());
    if answer.status.code() == Some(UNAVAILABLE) {
        let reason = String::from_utf8_lossy(&answer.stdout).trim().replace('\n', " ");
        record_as_not_run(&reason);
        panic!("this test did not run: {reason}");
    }
    assert!(answer.status.success(), "`tests/setup {name}` failed: {}", answer.status);
}

/// Without `tests/run` there is no list, and the test simply fails.
fn record_as_not_run(reason: &str) {
    let Some(run) = std::env::var_os("SWATHE_TEST_RUN") else { return };
    let line = format!("{}\t{reason}\n", std::thread::current().name().unwrap_or("a test"));
    File::options().append(true).open(Path::new(&run).join("not-run")).unwrap().write_all(line.as_bytes()).unwrap();
}
