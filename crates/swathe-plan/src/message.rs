use std::any::Any;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

/// What went wrong, for a user: the cause, without the names of the layers that it passed through.
pub fn describe(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::SQL(error, _) => match error.as_ref() {
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => format!("syntax error: {cause}"),
            ParserError::RecursionLimitExceeded => "the statement is nested too deeply; split it with views".into(),
        },
        DataFusionError::ArrowError(error, _) => match error.as_ref() {
            ArrowError::DivideByZero => "division by zero".into(),
            ArrowError::CastError(cause) | ArrowError::ParseError(cause) => cause.clone(),
            other => other.to_string(),
        },
        DataFusionError::ResourcesExhausted(cause) => {
            format!("out of memory; raise --memory-limit, or use more --partitions on a cluster ({cause})")
        }
        DataFusionError::NotImplemented(cause) => format!("not supported: {cause}"),
        DataFusionError::ExecutionJoin(error) => format!("internal error: {error}"),
        DataFusionError::Internal(cause) => format!("internal error: {cause}"),
        other => other.message().trim_end().to_string(),
    }
}

/// The error for a panic that was caught.
pub fn describe_panic(payload: &(dyn Any + Send)) -> DataFusionError {
    let cause =
        payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
    DataFusionError::Internal(cause.unwrap_or("a thread panicked").to_string())
}
