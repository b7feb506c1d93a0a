//! A table's `metaData` and `protocol` actions: its columns, its properties, and what it asks of readers and writers.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Fields, Schema};
use datafusion::error::Result;
use delta_kernel::engine::arrow_conversion::{TryFromArrow, TryIntoArrow};
use delta_kernel::schema::StructType;
use delta_kernel::table_configuration::TableConfiguration;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use swathe_core::failure;

use super::types;
use crate::manifest::Layout;
use crate::write::{PhysicalColumns, WriteShape};

/// The property that holds a table's buckets, order and compression.
const LAYOUT: &str = "swathe.layout";
const LAYOUT_VERSION: u32 = 1;
const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
/// The features that an old writer version stands for, each with the first version that has it.
const IMPLIED: [(&str, u64); 7] = [
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    ("columnMapping", 5),
    ("identityColumns", 6),
];

#[derive(Serialize, Deserialize)]
struct StoredLayout {
    version: u32,
    #[serde(flatten)]
    layout: Layout,
}

/// Both actions are kept as JSON, so that what Swathe does not use is written back as it was.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Definition {
    pub metadata: Value,
    pub protocol: Value,
}

fn invalid(cause: impl std::fmt::Display) -> datafusion::error::DataFusionError {
    failure!(BadData, "the columns of a Delta table are not valid: {cause}")
}

/// Calls `visit` with each key and value of each object in `json`.
pub(super) fn walk<'a>(json: &'a Value, visit: &mut impl FnMut(&'a str, &'a Value)) {
    json.as_array().into_iter().flatten().for_each(|item| walk(item, visit));
    for (key, value) in json.as_object().into_iter().flatten() {
        visit(key, value);
        walk(value, visit);
    }
}

/// The names of all the types in `columns`, however deeply they are nested.
pub(super) fn type_names(columns: &Value) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    walk(columns, &mut |key, value| names.extend(value.as_str().filter(|_| key == "type" || key.ends_with("Type"))));
    names
}

/// Gives each field in `json` an id above `last`, and a physical name.
fn assign_ids(json: &mut Value, last: &mut u64) {
    for field in json.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten() {
        *last += 1;
        let name = format!("col-{}", uuid::Uuid::new_v4());
        field["metadata"] = json!({ "delta.columnMapping.id": *last, "delta.columnMapping.physicalName": name });
        assign_ids(&mut field["type"], last);
    }
    for part in ["elementType", "keyType", "valueType"] {
        json.get_mut(part).into_iter().for_each(|inner| assign_ids(inner, last));
    }
}

impl Definition {
    /// Of a new table, with no columns yet.
    pub fn new() -> Self {
        let metadata = json!({
            "id": uuid::Uuid::new_v4().to_string(),
            "format": { "provider": "parquet", "options": {} },
            "schemaString": json!({ "type": "struct", "fields": [] }).to_string(),
            "partitionColumns": [],
            "createdTime": chrono::Utc::now().timestamp_millis(),
            "configuration": {},
        });
        Self { metadata, protocol: json!({ "minReaderVersion": 1, "minWriterVersion": 2 }) }
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata["configuration"][name].as_str()
    }

    pub fn is_on(&self, property: &str) -> bool {
        self.property(property).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// `name` or `id`, if the files have other names for the columns.
    pub fn column_mapping(&self) -> Option<&str> {
        self.property("delta.columnMapping.mode")
            .filter(|mode| *mode != "none" && self.protocol["minReaderVersion"] != 1)
    }

    pub fn writer_features(&self) -> Vec<&str> {
        let implied = IMPLIED.iter().filter(|(_, since)| self.protocol["minWriterVersion"].as_u64() >= Some(*since));
        match self.protocol["writerFeatures"].as_array() {
            Some(listed) => listed.iter().filter_map(Value::as_str).collect(),
            None => implied.map(|(feature, _)| *feature).collect(),
        }
    }

    pub fn partition_columns(&self) -> Vec<&str> {
        self.metadata["partitionColumns"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
    }

    /// The schema, as JSON.
    pub fn columns(&self) -> Value {
        serde_json::from_str(self.metadata["schemaString"].as_str().unwrap_or_default()).unwrap_or_default()
    }

    /// Another tool can rename or widen a column without touching its files, so then no layout is trusted.
    pub fn layout(&self) -> Layout {
        let stored = self.property(LAYOUT).and_then(|stored| serde_json::from_str::<StoredLayout>(stored).ok());
        let may_have_changed = self.column_mapping().is_some()
            || self.writer_features().iter().any(|name| name.starts_with("typeWidening"));
        stored
            .filter(|stored| stored.version <= LAYOUT_VERSION && !may_have_changed)
            .map(|stored| stored.layout)
            .unwrap_or_default()
    }

    /// The columns as users know them, and as the files have them.
    pub fn schemas(&self) -> Result<[Schema; 2]> {
        let (metadata, protocol) = (Deserialize::deserialize(&self.metadata), Deserialize::deserialize(&self.protocol));
        let nowhere = url::Url::parse("memory:///").map_err(invalid)?;
        let table = TableConfiguration::try_new(metadata.map_err(invalid)?, protocol.map_err(invalid)?, nowhere, 0)
            .map_err(invalid)?;
        Ok([table.logical_schema().as_ref().try_into_arrow()?, table.physical_schema().as_ref().try_into_arrow()?])
    }

    /// The same table, with the columns and layout of `shape`. Columns that stay as they are keep their constraints.
    pub fn with_columns(mut self, shape: &WriteShape) -> Result<Self> {
        let is_same = self.columns()["fields"] != json!([])
            && types::readable(&self.schemas()?[0]) == types::readable(&shape.schema);
        self.metadata["partitionColumns"] =
            shape.partition_fields().iter().map(|field| field.name().as_str()).collect();
        if let Some(properties) = self.metadata["configuration"].as_object_mut() {
            properties.remove(LAYOUT);
            let stored = json!(StoredLayout { version: LAYOUT_VERSION, layout: shape.layout.clone() }).to_string();
            properties.extend((shape.layout != Layout::default()).then(|| (LAYOUT.into(), stored.into())));
        }
        if is_same { Ok(self) } else { self.with_fields(Vec::new(), &shape.schema) }
    }

    /// The same table, with more columns.
    pub fn with_added(self, added: &Schema) -> Result<Self> {
        let kept = self.columns()["fields"].as_array().cloned().unwrap_or_default();
        self.with_fields(kept, added)
    }

    fn with_fields(mut self, mut fields: Vec<Value>, added: &Schema) -> Result<Self> {
        let mut added = json!(StructType::try_from_arrow(added)?);
        if self.column_mapping().is_some() {
            let mut last =
                self.property(MAX_COLUMN_ID).and_then(|id| id.parse().ok()).ok_or_else(|| invalid(MAX_COLUMN_ID))?;
            assign_ids(&mut added, &mut last);
            self.metadata["configuration"][MAX_COLUMN_ID] = last.to_string().into();
        }
        if type_names(&added).contains("timestamp_ntz") && !self.writer_features().contains(&"timestampNtz") {
            self.require("timestampNtz");
        }
        fields.extend(added["fields"].as_array().into_iter().flatten().cloned());
        self.metadata["schemaString"] = json!({ "type": "struct", "fields": fields }).to_string().into();
        Ok(self)
    }

    /// Adds a feature that readers and writers both need.
    fn require(&mut self, feature: &str) {
        let mut writers = self.writer_features();
        let mut readers = self.protocol["readerFeatures"].as_array().cloned().unwrap_or_default();
        if self.protocol["readerFeatures"].is_null() && writers.contains(&"columnMapping") {
            readers.push("columnMapping".into());
        }
        writers.push(feature);
        readers.push(feature.into());
        self.protocol = json!({ "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": writers });
    }

    /// Makes the files of `shape`, which has this table's columns, keep its NOT NULL and use its physical names.
    pub fn constrain(&self, shape: &mut WriteShape) -> Result<()> {
        let [logical, physical] = self.schemas()?;
        let required =
            |(own, logged): (&FieldRef, &FieldRef)| Arc::new(own.as_ref().clone().with_nullable(logged.is_nullable()));
        shape.schema =
            Schema::new(shape.schema.fields().iter().zip(logical.fields()).map(required).collect::<Fields>());
        shape.physical = Some(PhysicalColumns(physical.project(&shape.stored)?));
        Ok(())
    }
}
