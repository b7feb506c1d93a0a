//! Short, seeded runs of `tests/fuzz`, which compares Swathe with DuckDB on random queries.

use crate::binary::{Run, built, root};
use crate::needs::{Need, need, python};

fn fuzz(arguments: &[&str]) {
    let mut command = python();
    command.arg(root().join("tests/fuzz")).arg("--swathe").arg(built("swathe")).args(arguments);
    command.env("XDG_CACHE_HOME", format!("{}/cache", env!("CARGO_TARGET_TMPDIR"))).succeeds();
}

#[test]
fn on_cpus() {
    fuzz(&["--seed", "1", "--queries", "300"]);
}

#[test]
fn on_the_gpu() {
    need(Need::Simulator);
    fuzz(&["--seed", "2", "--queries", "20", "--modes", "simulator,simulator-cached"]);
}
