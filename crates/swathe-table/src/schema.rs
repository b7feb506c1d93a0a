//! One schema for the files of a table.

use std::collections::HashMap;
use std::path::Path;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::plan_err;
use datafusion::error::Result;

/// Matches columns by name. A column that a file lacks is NULL there.
pub(crate) fn merge(files: &[(&Path, &Schema)]) -> Result<Schema> {
    // Each column, the first file that has it, and how many do.
    let mut columns: Vec<(Field, &Path, usize)> = Vec::new();
    let mut positions: HashMap<String, usize> = HashMap::new();
    let mut spellings: HashMap<String, usize> = HashMap::new();
    for &(path, schema) in files {
        for field in schema.fields() {
            let (name, found) = (field.name(), as_read(field.data_type()));
            let Some(&position) = positions.get(name) else {
                let twin = spellings.get(&name.to_lowercase()).map(|&position| &columns[position]);
                if let Some((twin, first, _)) = twin.filter(|(twin, ..)| schema.index_of(twin.name()).is_err()) {
                    let (twin, first, path) = (twin.name(), first.display(), path.display());
                    return plan_err!(
                        "a column is \"{twin}\" in '{first}' but \"{name}\" in '{path}'; rename one of them"
                    );
                }
                positions.insert(name.clone(), columns.len());
                spellings.insert(name.to_lowercase(), columns.len());
                columns.push((Field::new(name, found, field.is_nullable()), path, 1));
                continue;
            };
            let (merged, first, count) = &mut columns[position];
            let Some(wider) = wider(merged.data_type(), &found) else {
                let (known, first, path) = (merged.data_type(), first.display(), path.display());
                return plan_err!(
                    "column \"{name}\" is {known} in '{first}' but {found} in '{path}'; read them apart and cast one"
                );
            };
            *merged = Field::new(name, wider, merged.is_nullable() || field.is_nullable());
            *count += 1;
        }
    }
    let finish = |(field, _, count): (Field, &Path, usize)| {
        let nullable = field.is_nullable() || count < files.len();
        field.with_nullable(nullable)
    };
    Ok(Schema::new(columns.into_iter().map(finish).collect::<Vec<_>>()))
}

/// The type in which a stored column is read, whichever of its Arrow layouts the writer had.
pub(crate) fn as_read(stored: &DataType) -> DataType {
    match stored {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        DataType::Dictionary(_, values) => as_read(values),
        other => other.clone(),
    }
}

/// The one of two types that holds every value of the other.
fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    let holds = |wide: &DataType, narrow: &DataType| {
        let same_kind = (wide.is_signed_integer() && narrow.is_integer())
            || (wide.is_unsigned_integer() && narrow.is_unsigned_integer())
            || (wide.is_floating() && narrow.is_floating());
        wide == narrow || narrow.is_null() || (same_kind && wide.primitive_width() > narrow.primitive_width())
    };
    [(a, b), (b, a)].into_iter().find(|(wide, narrow)| holds(wide, narrow)).map(|(wide, _)| wide.clone())
}
