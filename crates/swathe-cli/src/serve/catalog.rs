//! What drivers ask about the server and its tables.

use std::sync::Arc;

use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{Command, CommandGetTables, Nullable, Searchable, XdbcDataType};
use swathe::Session;
use swathe::arrow::array::RecordBatch;
use swathe::arrow::datatypes::{DataType, Field, Schema};
use swathe::internal::{CATALOG, SCHEMA, table_kinds};

use super::results::plain_schema;
use super::sql_info::sql_info;

const TYPES: [(&str, XdbcDataType); 11] = [
    ("BOOLEAN", XdbcDataType::XdbcBit),
    ("SMALLINT", XdbcDataType::XdbcSmallint),
    ("INTEGER", XdbcDataType::XdbcInteger),
    ("BIGINT", XdbcDataType::XdbcBigint),
    ("REAL", XdbcDataType::XdbcReal),
    ("DOUBLE", XdbcDataType::XdbcDouble),
    ("DECIMAL", XdbcDataType::XdbcDecimal),
    ("VARCHAR", XdbcDataType::XdbcVarchar),
    ("BYTEA", XdbcDataType::XdbcVarbinary),
    ("DATE", XdbcDataType::XdbcDate),
    ("TIMESTAMP", XdbcDataType::XdbcTimestamp),
];

/// `None` unless `command` is such a question. With `columns_only` no table is looked at, and the rows mean nothing.
pub async fn answer(
    session: &Session,
    command: Command,
    columns_only: bool,
) -> Option<Result<RecordBatch, FlightError>> {
    Some(match command {
        Command::CommandGetCatalogs(query) => {
            let mut catalogs = query.into_builder();
            catalogs.append(CATALOG);
            catalogs.build()
        }
        Command::CommandGetDbSchemas(query) => {
            let mut schemas = query.into_builder();
            schemas.append(CATALOG, SCHEMA);
            schemas.build()
        }
        Command::CommandGetTableTypes(query) => {
            let mut kinds = query.into_builder();
            ["TABLE", "VIEW"].into_iter().for_each(|kind| kinds.append(kind));
            kinds.build()
        }
        Command::CommandGetTables(query) if columns_only => query.into_builder().build(),
        Command::CommandGetTables(query) => tables(session, query).await,
        Command::CommandGetSqlInfo(query) => sql_info().build().and_then(|info| query.into_builder(&info).build()),
        Command::CommandGetXdbcTypeInfo(query) => types().build().and_then(|types| query.into_builder(&types).build()),
        Command::CommandGetPrimaryKeys(_) => {
            Ok(no_rows("catalog_name? db_schema_name? table_name column_name key_name? key_sequence"))
        }
        Command::CommandGetExportedKeys(_)
        | Command::CommandGetImportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_rows(
            "pk_catalog_name? pk_db_schema_name? pk_table_name pk_column_name fk_catalog_name? fk_db_schema_name? \
                 fk_table_name fk_column_name key_sequence fk_key_name? pk_key_name? update_rule delete_rule",
        )),
        _ => return None,
    })
}

/// Tables have no keys. The columns are those that Flight SQL prescribes, with a `?` where they may be NULL.
fn no_rows(columns: &str) -> RecordBatch {
    let field = |name: &str| {
        let kind = match name {
            "key_sequence" => DataType::Int32,
            "update_rule" | "delete_rule" => DataType::UInt8,
            _ => DataType::Utf8,
        };
        Field::new(name.trim_end_matches('?'), kind, name.ends_with('?'))
    };
    RecordBatch::new_empty(Arc::new(Schema::new(columns.split(' ').map(field).collect::<Vec<_>>())))
}

async fn tables(session: &Session, query: CommandGetTables) -> Result<RecordBatch, FlightError> {
    let listed = table_kinds(session).await.map_err(|error| FlightError::ExternalError(error.into()))?;
    let mut tables = query.clone().into_builder();
    for (name, is_view) in listed {
        let (kind, mut columns) = (if is_view { "VIEW" } else { "TABLE" }, Arc::new(Schema::empty()));
        // Only a table that was asked for is opened. One that cannot be is listed with no columns.
        let mut trial = query.clone().into_builder();
        trial.append(CATALOG, SCHEMA, &name, kind, &columns)?;
        if query.include_schema
            && trial.build()?.num_rows() > 0
            && let Ok(table) = session.table(&swathe::internal::quoted(&name)).await
        {
            columns = plain_schema(&table.schema());
        }
        tables.append(CATALOG, SCHEMA, name, kind, &columns)?;
    }
    tables.build()
}

fn types() -> XdbcTypeInfoDataBuilder {
    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type) in TYPES {
        types.append(XdbcTypeInfo {
            type_name: name.into(),
            data_type,
            sql_data_type: data_type,
            nullable: Nullable::NullabilityNullable,
            searchable: Searchable::Full,
            case_sensitive: name == "VARCHAR",
            ..XdbcTypeInfo::default()
        });
    }
    types
}
