//! Swathe's errors as the exceptions of `swathe.errors`.

use pyo3::prelude::*;
use swathe::ErrorKind;

pub fn exception(kind: ErrorKind, message: impl ToString) -> PyErr {
    let arguments = (format!("{kind:?}"), message.to_string());
    Python::attach(|py| {
        match py.import("swathe.errors").and_then(|errors| errors.call_method1("_of_kind", arguments)) {
            Ok(exception) => PyErr::from_value(exception),
            Err(error) => error,
        }
    })
}

pub fn invalid(message: impl ToString) -> PyErr {
    exception(ErrorKind::InvalidInput, message)
}

pub fn raised(error: impl Into<swathe::Error>) -> PyErr {
    let error = error.into();
    exception(error.kind(), error)
}

/// The command's code adds context to Swathe's errors, and has some of its own about flags.
pub fn raised_by_command(error: anyhow::Error) -> PyErr {
    exception(error.downcast_ref().map_or(ErrorKind::InvalidInput, swathe::Error::kind), format!("{error:#}"))
}
