//! Rows and values as JSON. NaN and the infinities are bare words, as Python and DuckDB write and read them.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, Float64Array, RecordBatch, StringArray, StringBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::WriterBuilder;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, make_encoder,
};

/// Each row as an object on a line of its own.
pub fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(FloatEncoders));
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}

/// Each value as JSON, or NULL.
pub fn json_texts(values: &dyn Array) -> Result<StringArray, ArrowError> {
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(FloatEncoders));
    let field = Arc::new(Field::new("", values.data_type().clone(), true));
    let (mut encoder, mut texts, mut text) =
        (make_encoder(&field, values, &options)?, StringBuilder::new(), Vec::new());
    for row in 0..values.len() {
        if encoder.is_null(row) {
            texts.append_null();
            continue;
        }
        text.clear();
        encoder.encode(row, &mut text);
        texts.append_value(String::from_utf8_lossy(&text));
    }
    Ok(texts.finish())
}

#[derive(Debug)]
struct FloatEncoders;

struct FloatEncoder<'a> {
    doubles: Float64Array,
    /// Arrow's own, which writes `null` for what is not finite.
    finite: NullableEncoder<'a>,
}

impl EncoderFactory for FloatEncoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        static ARROWS_OWN: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let doubles = cast(array, &DataType::Float64)?.as_primitive().clone();
        let encoder = FloatEncoder { doubles, finite: make_encoder(field, array, &ARROWS_OWN)? };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, row: usize, text: &mut Vec<u8>) {
        match self.doubles.value(row) {
            value if value.is_finite() => self.finite.encode(row, text),
            value if value.is_nan() => text.extend(b"NaN"),
            value if value > 0.0 => text.extend(b"Infinity"),
            _ => text.extend(b"-Infinity"),
        }
    }
}
