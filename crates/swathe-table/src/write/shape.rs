//! The schema and layout of the files that a write makes, from its rows, its options and any table that it appends to.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, Schema, TimeUnit};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use swathe_core::buckets::{MAX_BUCKETS, can_bucket_by};

use super::spelling::Spellings;
use super::text::TextEncoding;
use super::{WriteMode, WriteOptions, options};
use crate::manifest::Layout;
use crate::schema::{as_read, find_name, wider};
use crate::snapshot::Snapshot;
use crate::{SortKey, hive};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WriteShape {
    /// Every column, with the type in which it is stored.
    #[serde(with = "crate::manifest::schema_text")]
    pub schema: Schema,
    /// For each of those, the position of the input column that fills it.
    pub sources: Vec<usize>,
    /// The positions of the columns that are stored in the files, and of the partition columns.
    pub stored: Vec<usize>,
    pub partition_by: Vec<usize>,
    /// For each partition column of text that is filled with values of another type, by its name.
    pub spellings: BTreeMap<String, Spellings>,
    pub layout: Layout,
    /// `None` for Parquet.
    pub text: Option<TextEncoding>,
    /// Set if a log demands other names or field ids for the stored columns.
    pub physical: Option<PhysicalColumns>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PhysicalColumns(#[serde(with = "crate::manifest::schema_text")] pub Schema);

/// The type in which `data_type` is stored, so that other Parquet readers understand it.
fn as_stored(data_type: &DataType) -> DataType {
    let inner = |field: &FieldRef| Arc::new(field.as_ref().clone().with_data_type(as_stored(field.data_type())));
    match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Dictionary(_, values) => as_stored(values),
        // Parquet has none of these three, and they would be bare integers to others.
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::Map(entries, sorted) => DataType::Map(inner(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    }
}

/// Whether values of the type `found` can be added to a `column`. One that is too large for it fails the write.
fn fits(found: &DataType, column: &DataType) -> bool {
    use DataType::{Decimal128, Float64, Timestamp};
    match (found, column) {
        _ if wider(column, found).as_ref() == Some(column) => true,
        _ if found.is_integer() => column.is_integer() || column.is_decimal() || *column == Float64,
        (Decimal128(_, places), Decimal128(_, kept)) => places <= kept,
        (Decimal128(..), Float64) => true,
        // In any other zone, the time on the clock is not the stored number.
        (Timestamp(unit, Some(zone)), Timestamp(kept, None)) => unit <= kept && zone.as_ref() == "UTC",
        _ => false,
    }
}

fn can_store(data_type: &DataType) -> bool {
    match data_type {
        DataType::Interval(IntervalUnit::MonthDayNano) | DataType::Union(..) => false,
        DataType::Struct(fields) => !fields.is_empty() && fields.iter().all(|field| can_store(field.data_type())),
        DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => can_store(item.data_type()),
        _ => true,
    }
}

fn names(schema: &Schema) -> impl Iterator<Item = &str> {
    schema.fields().iter().map(|field| field.name().as_str())
}

fn listed(schema: &Schema) -> String {
    names(schema).collect::<Vec<_>>().join(", ")
}

/// The positions of `columns`, by which a write is to `verb` its rows.
fn positions<'a>(
    schema: &Schema,
    verb: &str,
    columns: impl IntoIterator<Item = &'a String>,
    can: fn(&DataType) -> bool,
) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in columns {
        let found = find_name(names(schema), name).and_then(|name| schema.fields().find(name));
        let (position, field) = found
            .ok_or_else(|| plan_datafusion_err!("cannot {verb} by \"{name}\": the columns are {}", listed(schema)))?;
        if !can(field.data_type()) {
            return plan_err!("cannot {verb} by \"{name}\", which is {}; cast it to text", field.data_type());
        }
        if positions.contains(&position) {
            return plan_err!("\"{name}\" is among the {verb} columns twice");
        }
        positions.push(position);
    }
    Ok(positions)
}

impl WriteShape {
    /// For a new table.
    pub fn of_rows(rows: &Schema, options: &WriteOptions) -> Result<Self> {
        let mut seen = HashSet::new();
        if let Some(twice) = names(rows).find(|name| !seen.insert(*name)) {
            return plan_err!("two columns are called \"{twice}\"; rename one with AS");
        }
        let field = |field: &FieldRef| Field::new(field.name(), as_stored(field.data_type()), field.is_nullable());
        let schema = Schema::new(rows.fields().iter().map(field).collect::<Fields>());
        let text = options.text_encoding()?;
        if let Some(field) = schema.fields().iter().find(|field| text.is_none() && !can_store(field.data_type())) {
            return plan_err!(
                "column \"{}\" is {}, which Parquet cannot hold; cast it, or leave it out",
                field.name(),
                field.data_type()
            );
        }
        let partition_by = positions(&schema, "partition", &options.partition_by, hive::can_partition_by)?;
        let stored: Vec<_> = (0..schema.fields().len()).filter(|column| !partition_by.contains(column)).collect();
        if stored.is_empty() {
            return plan_err!("the files would have no column; select one that is not a partition column");
        }
        if options.mode == WriteMode::OverwritePartitions && partition_by.is_empty() {
            return plan_err!(
                "overwrite_partitions needs PARTITIONED BY; to replace a whole table, use 'mode' 'overwrite'"
            );
        }
        let layout = layout(&schema, &partition_by, options)?;
        Ok(Self {
            sources: (0..schema.fields().len()).collect(),
            schema,
            stored,
            partition_by,
            spellings: BTreeMap::new(),
            layout,
            text,
            physical: None,
        })
    }

    /// For rows that are appended to `table`. They get its schema and layout, which options may repeat and not change.
    pub fn in_table(rows: &Schema, options: &WriteOptions, table: &Snapshot) -> Result<Self> {
        let (own, root) = (table.schema(), &table.root);
        let levels = table.folders.schema_ref();
        let has_rows = !table.files.is_empty();
        let partition_by = match options.partition_by.as_slice() {
            [] => names(levels).map(str::to_string).collect(),
            given => given.to_vec(),
        };
        let asked = Self::of_rows(
            rows,
            &WriteOptions { partition_by: Vec::new(), mode: WriteMode::Append, ..options.clone() },
        )?;

        let (mut fields, mut sources, mut spellings) = (Vec::new(), Vec::new(), BTreeMap::new());
        for field in own.fields() {
            let source = find_name(names(rows), field.name()).and_then(|name| rows.index_of(name).ok());
            let Some(source) = source.filter(|source| !sources.contains(source)) else {
                return plan_err!(
                    "'{root}' has the column \"{}\", and the rows do not; select it, if only as NULL",
                    field.name()
                );
            };
            let (kept, given) = (as_stored(field.data_type()), asked.schema.field(source));
            let found = given.data_type();
            if let Some(texts) = table.folders.column_by_name(field.name()).filter(|_| kept.is_string()) {
                spellings.extend(Spellings::of(found, texts)?.map(|found| (field.name().clone(), found)));
            } else if !fits(found, &kept) {
                return plan_err!(
                    "column \"{}\" is {kept} in '{root}' but {found} in the rows; cast it, or use 'mode' 'overwrite'",
                    field.name()
                );
            }
            fields.push(Field::new(field.name(), kept, field.is_nullable() || given.is_nullable()));
            sources.push(source);
        }
        if let Some(extra) = (0..rows.fields().len()).find(|column| !sources.contains(column)) {
            let (extra, columns) = (rows.field(extra).name(), listed(&own));
            return plan_err!(
                "'{root}' has no column \"{extra}\", only {columns}; leave it out, or use 'mode' 'overwrite'"
            );
        }

        let schema = Schema::new(fields);
        let partition_by = positions(&schema, "partition", &partition_by, hive::can_partition_by)?;
        let same_folders = partition_by.iter().map(|&column| schema.field(column).name().as_str()).eq(names(levels));
        if !same_folders && (has_rows || !levels.fields().is_empty()) {
            return plan_err!("'{root}' is partitioned by ({}); give the same PARTITIONED BY, or none", listed(levels));
        }
        if options.mode == WriteMode::OverwritePartitions && partition_by.is_empty() {
            return plan_err!("'{root}' has no partitions; to replace all of it, use 'mode' 'overwrite'");
        }
        let in_files: HashSet<_> = names(&table.stored).collect();
        let is_stored = |column: &usize| {
            in_files.contains(schema.field(*column).name().as_str()) && (same_folders || !partition_by.contains(column))
        };
        let stored = (0..schema.fields().len()).filter(is_stored).collect();

        let (asked, mut layout) = (layout(&schema, &partition_by, options)?, table.layout.clone());
        let other_buckets =
            asked.buckets > 0 && (&asked.bucket_by, asked.buckets) != (&layout.bucket_by, layout.buckets);
        if other_buckets || (!asked.sort_by.is_empty() && asked.sort_by != layout.sort_by) {
            return plan_err!(
                "'{root}' has {layout}; leave bucket_by, buckets and sort_by out, or use 'mode' 'overwrite'"
            );
        }
        // Another tool may have taken a column of the layout away.
        if layout
            .bucket_by
            .iter()
            .chain(layout.sort_by.iter().map(|key| &key.column))
            .any(|name| schema.index_of(name).is_err())
        {
            layout = Layout::default();
        }
        layout.compression = asked.compression.or(layout.compression);
        Ok(Self { schema, sources, stored, partition_by, spellings, layout, text: None, physical: None })
    }

    /// Adds a stored column. No rows are written in this shape afterwards.
    pub fn add_column(&mut self, field: &Field) -> Result<()> {
        let added = Self::of_rows(&Schema::new(vec![field.clone()]), &WriteOptions::default())?.schema;
        self.stored.push(self.schema.fields().len());
        self.schema = Schema::new([&self.schema.fields()[..], added.fields()].concat());
        Ok(())
    }

    /// The columns of the files, as they are written.
    pub fn file_schema(&self) -> Result<Schema> {
        self.physical.as_ref().map_or_else(|| Ok(self.schema.project(&self.stored)?), |physical| Ok(physical.0.clone()))
    }

    pub fn partition_fields(&self) -> Vec<FieldRef> {
        self.partition_by.iter().map(|&column| Arc::clone(&self.schema.fields()[column])).collect()
    }

    /// The columns of the files, as they are read.
    pub fn stored_as_read(&self) -> Schema {
        let field = |column: &usize| {
            self.schema.field(*column).clone().with_data_type(as_read(self.schema.field(*column).data_type()))
        };
        Schema::new(self.stored.iter().map(field).collect::<Fields>())
    }

    /// Whether files of this shape can be added to `table` as it is now.
    pub fn fits(&self, table: &Snapshot) -> bool {
        let same = |ours: &[FieldRef], theirs: &[FieldRef]| {
            let about = |field: &FieldRef| (field.name().clone(), as_stored(field.data_type()));
            ours.iter().map(about).eq(theirs.iter().map(about))
        };
        let order = |layout: &Layout| Layout { compression: None, ..layout.clone() };
        same(self.stored_as_read().fields(), table.stored.fields())
            && same(&self.partition_fields(), table.folders.schema_ref().fields())
            && (order(&self.layout) == order(&table.layout)
                || table.files.iter().all(|(_, entry)| entry.bucket.is_none()))
    }
}

fn layout(schema: &Schema, partition_by: &[usize], options: &WriteOptions) -> Result<Layout> {
    options::compression(options.compression.as_deref())?;
    let bucket_by = positions(schema, "bucket", &options.bucket_by, can_bucket_by)?;
    let sort_by =
        positions(schema, "sort", options.sort_by.iter().map(|key| &key.column), |data_type| !data_type.is_nested())?;
    let name = |column: &usize| schema.field(*column).name().clone();
    if let Some(both) = bucket_by.iter().find(|column| partition_by.contains(column)) {
        return plan_err!(
            "\"{}\" is a partition column, so each folder would have one bucket; leave it out of one",
            name(both)
        );
    }
    let buckets = match (bucket_by.is_empty(), options.buckets) {
        (true, None) => 0,
        (false, Some(count @ 1..=MAX_BUCKETS)) => count,
        (false, Some(count)) => return plan_err!("buckets is {count}, and must be from 1 to {MAX_BUCKETS}"),
        _ => return plan_err!("bucket_by and buckets go together, as in 'bucket_by' 'id', 'buckets' '16'"),
    };
    let key = |(column, key): (&usize, &SortKey)| SortKey { column: name(column), descending: key.descending };
    let sort_by = sort_by.iter().zip(&options.sort_by).map(key).collect();
    Ok(Layout {
        bucket_by: bucket_by.iter().map(name).collect(),
        buckets,
        sort_by,
        compression: options.compression.clone(),
    })
}
