//! Rows in the types that every driver reads.

use std::sync::Arc;

use arrow_flight::utils::batches_to_flight_data;
use arrow_flight::{FlightData, SchemaAsIpc};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use swathe::ErrorKind;
use swathe::arrow::array::RecordBatch;
use swathe::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use swathe::arrow::error::ArrowError;
use swathe::arrow::ipc::writer::IpcWriteOptions;
use swathe::internal::with_child_types;
use tonic::{Code, Status};

pub type Flight = BoxStream<'static, Result<FlightData, Status>>;

/// gRPC's clients refuse a message of over 4 MiB by default, and ADBC one of over 16 MiB.
pub const MESSAGE_BYTES: usize = 3 << 20;
/// A double holds a decimal of up to this many digits.
const DOUBLE_DIGITS: u8 = 15;

/// Views, half floats, narrow decimals and dictionaries are newer than many drivers.
pub fn plain_type(kind: &DataType) -> DataType {
    match kind {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::RunEndEncoded(_, values) => plain_type(values.data_type()),
        DataType::Float16 => DataType::Float32,
        other => with_child_types(other, plain_type),
    }
}

/// The type to declare for a parameter of type `kind`. The JDBC driver puts each value into the declared type with no
/// conversion: it cuts an integer down to the width, and writes milliseconds on the clock whatever the unit and zone.
pub fn parameter_type(kind: &DataType) -> DataType {
    match plain_type(kind) {
        kind if kind.is_integer() => DataType::Int64,
        // For a decimal, the driver takes only a BigDecimal with exactly that scale.
        DataType::Decimal128(..=DOUBLE_DIGITS, _) => DataType::Float64,
        DataType::Timestamp(..) => DataType::Timestamp(TimeUnit::Millisecond, None),
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        DataType::LargeUtf8 | DataType::Interval(_) | DataType::Duration(_) => DataType::Utf8,
        DataType::LargeBinary => DataType::Binary,
        other => other,
    }
}

/// The planner and the operators need not agree on which columns may be NULL, so all may.
pub fn plain_schema(schema: &Schema) -> SchemaRef {
    let field = |field: &FieldRef| {
        let plain = Field::new(field.name(), plain_type(field.data_type()), true);
        let (DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)) = *plain.data_type()
        else {
            return plain;
        };
        // JDBC takes these from here, and not from the type.
        let digits = [("PRECISION", precision.to_string()), ("SCALE", scale.to_string())];
        plain.with_metadata(
            digits.into_iter().map(|(name, value)| (format!("ARROW:FLIGHT:SQL:{name}"), value)).collect(),
        )
    };
    Arc::new(Schema::new(schema.fields().iter().map(field).collect::<Fields>()))
}

pub fn encode(schema: SchemaRef, batches: impl Stream<Item = Result<RecordBatch, Status>> + Send + 'static) -> Flight {
    let first = FlightData::from(SchemaAsIpc::new(&schema, &IpcWriteOptions::default()));
    let rest = batches.map(|batch| messages(&batch?).map_err(failed));
    let rest = rest.map_ok(|messages| stream::iter(messages).map(Ok::<_, Status>)).try_flatten();
    stream::iter([Ok(first)]).chain(rest).boxed()
}

/// `batch`, which has no dictionaries, in messages that are within the limit or have one row. Arrow's own encoder takes
/// all rows to be of one size.
fn messages(batch: &RecordBatch) -> Result<Vec<FlightData>, ArrowError> {
    let rows = batch.num_rows();
    let whole = batches_to_flight_data(batch.schema_ref(), vec![batch.clone()])?.pop().filter(|_| rows > 0);
    let bytes = whole.as_ref().map_or(0, Message::encoded_len);
    if bytes <= MESSAGE_BYTES || rows == 1 {
        return Ok(Vec::from_iter(whole));
    }
    drop(whole);
    let (step, mut all) = (rows.div_ceil(bytes / (MESSAGE_BYTES / 2)), Vec::new());
    for start in (0..rows).step_by(step) {
        all.extend(messages(&batch.slice(start, step.min(rows - start)))?);
    }
    Ok(all)
}

/// What a caller is told of a request that is not valid Flight SQL.
pub fn refused(error: impl ToString) -> Status {
    status(Code::InvalidArgument, &error.to_string())
}

/// What a caller is told of a statement that has failed.
pub fn failed(error: impl Into<swathe::Error>) -> Status {
    let error: swathe::Error = error.into();
    status(code_of(error.kind()), &error.to_string())
}

fn code_of(kind: ErrorKind) -> Code {
    match kind {
        ErrorKind::Syntax
        | ErrorKind::InvalidInput
        | ErrorKind::BadData
        | ErrorKind::Conversion
        | ErrorKind::Arithmetic
        | ErrorKind::Execution => Code::InvalidArgument,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::AlreadyExists => Code::AlreadyExists,
        ErrorKind::Conflict | ErrorKind::InputChanged => Code::Aborted,
        ErrorKind::Unsupported => Code::Unimplemented,
        ErrorKind::LimitExceeded | ErrorKind::OutOfMemory => Code::ResourceExhausted,
        ErrorKind::Cluster => Code::Unavailable,
        ErrorKind::PermissionDenied => Code::PermissionDenied,
        ErrorKind::Cancelled => Code::Cancelled,
        // A driver may retry after `Unavailable`, and a write that met a storage error may have been committed.
        ErrorKind::Storage | ErrorKind::Internal => Code::Internal,
        _ => Code::Unknown,
    }
}

fn status(code: Code, message: &str) -> Status {
    // A message travels in a header, and drivers refuse long ones.
    const MAX_CHARACTERS: usize = 2_000;
    Status::new(code, message.chars().take(MAX_CHARACTERS).collect::<String>())
}
