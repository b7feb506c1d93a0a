//! The tools that judge kernels with no GPU each catch a planted fault. The checks are in Python, with small kernels of
//! their own, so they do not depend on Swathe's.

use std::process::Command;

use crate::binary::{Run, root, simulated};
use crate::needs::{python, python_environment};

fn pytest(mut python: Command, file: &str) {
    python.args(["-m", "pytest", "-p", "no:cacheprovider"]).arg(root().join("tests").join(file)).succeeds();
}

fn on_the_simulator(file: &str) {
    pytest(simulated(python_environment().join("bin/python")), &format!("cuda-sim/checks/{file}"));
}

#[test]
fn warp_intrinsics_and_their_masks() {
    on_the_simulator("test_warps.py");
}

#[test]
fn races() {
    on_the_simulator("test_races.py");
}

#[test]
fn counts_of_sectors_atomics_lanes_and_waits() {
    on_the_simulator("test_counts.py");
}

#[test]
fn the_driver_that_does_nothing() {
    on_the_simulator("test_replay.py");
}

#[test]
fn machine_code_from_nvrtc_12_and_13() {
    pytest(python(), "test_compile_kernels.py");
}
