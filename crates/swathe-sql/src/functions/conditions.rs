//! A value that fails the statement where it is computed.

use datafusion::arrow::array::{Array, NullArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_err;
use swathe_core::builtin::{Builtin, on_arrays};

use super::rowwise::{builtin, takes, texts};

/// `error(message)`.
pub(crate) const ERROR: Builtin = builtin!("error", |types| takes(types, 1, DataType::Null), |messages, _| {
    on_arrays(messages, |messages| match texts(&messages[0])?.iter().flatten().next() {
        Some(message) => exec_err!("{message}"),
        None => Ok(std::sync::Arc::new(NullArray::new(messages[0].len()))),
    })
});
