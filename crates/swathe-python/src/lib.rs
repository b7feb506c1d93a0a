//! `swathe._swathe`, the extension module behind the Python package in `python/swathe`.
//!
//! It hands the Rust API to Python method by method, and decides nothing. Names, defaults and documentation are the
//! package's, and `_swathe.pyi` there has these signatures. `waiting` is how every call runs without Python's lock.

mod array;
mod changes;
mod errors;
mod expr;
mod frame;
mod owner;
mod partitions;
mod rows;
mod session;
mod waiting;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `swathe` command, and gives its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| swathe_cli::main(arguments))
}

#[pymodule]
fn _swathe(module: &Bound<'_, PyModule>) -> PyResult<()> {
    swathe::internal::set_host(module.py().import("sys")?.getattr("executable")?.extract()?);
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(owner::close_all, module)?)?;
    module.add_class::<array::Array>()?;
    module.add_class::<changes::Table>()?;
    module.add_class::<expr::Expr>()?;
    module.add_class::<frame::Frame>()?;
    module.add_class::<partitions::Function>()?;
    module.add_class::<partitions::Layout>()?;
    module.add_class::<rows::Batches>()?;
    module.add_class::<session::Session>()
}
