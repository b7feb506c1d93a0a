//! The Python package. Its tests are in `tests/python`.

use crate::binary::{Run, built, root};
use crate::needs::{Need, need, python};

fn pytest(files: &[&str]) {
    need(Need::Package);
    let mut command = python();
    command.args(["-m", "pytest", "-p", "no:cacheprovider"]).args(files).current_dir(root().join("tests/python"));
    // The package must find XGBoost in its own environment.
    command.env("SWATHE", built("swathe")).env_remove("SWATHE_XGBOOST").env("MPLBACKEND", "agg").succeeds();
}

#[test]
fn frames() {
    pytest(&["test_expressions.py", "test_frames.py", "test_arrow.py", "test_models.py"]);
}

#[test]
fn functions() {
    pytest(&["test_functions.py"]);
}

#[test]
fn sessions() {
    pytest(&["test_sessions.py"]);
}

#[test]
fn manual() {
    pytest(&["test_manual.py"]);
}

#[test]
fn arrays() {
    pytest(&["test_arrays.py"]);
}

#[test]
fn maps_of_arrays() {
    pytest(&["test_array_maps.py"]);
}

#[test]
fn files_of_arrays() {
    pytest(&["test_array_files.py"]);
}
