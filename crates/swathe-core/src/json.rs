//! Rows and values as JSON. NaN and the infinities are bare words, as Python and DuckDB write and read them.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, Float64Array, MapArray, RecordBatch, StringArray, StringBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::WriterBuilder;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, make_encoder,
};

/// Each row as an object on a line of its own.
pub fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Encoders));
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}

/// Each value as JSON, or NULL.
pub fn json_texts(values: &dyn Array) -> Result<StringArray, ArrowError> {
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Encoders));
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
struct Encoders;

struct FloatEncoder<'a> {
    doubles: Float64Array,
    /// Arrow's own, which writes `null` for what is not finite.
    finite: NullableEncoder<'a>,
}

impl EncoderFactory for Encoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        static ARROWS_OWN: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);
        if let Some(maps) = array.as_map_opt().filter(|maps| !maps.key_type().is_string()) {
            let keys = json_texts(&cast(maps.keys(), &DataType::Utf8)?)?;
            let encoder = MapEncoder { maps, keys, values: make_encoder(field, maps.values(), options)? };
            return Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())));
        }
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

/// For keys that are not text, which Arrow's own refuses.
struct MapEncoder<'a> {
    maps: &'a MapArray,
    /// As strings of JSON.
    keys: StringArray,
    values: NullableEncoder<'a>,
}

impl Encoder for MapEncoder<'_> {
    fn encode(&mut self, row: usize, text: &mut Vec<u8>) {
        let [start, end] = [row, row + 1].map(|at| self.maps.value_offsets()[at] as usize);
        text.push(b'{');
        for entry in start..end {
            text.extend((entry > start).then_some(b',').into_iter().chain(self.keys.value(entry).bytes()).chain(*b":"));
            if self.values.is_null(entry) { text.extend(b"null") } else { self.values.encode(entry, text) }
        }
        text.push(b'}');
    }
}
