//! Bulk ingestion: a stream of batches becomes a table, or is added to one, in one statement.

use arrow_flight::FlightData;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, TryStreamExt, future, stream};
use swathe::Session;
use swathe::internal::{CATALOG, Planned, SCHEMA, quoted};
use tonic::{Status, Streaming};

use super::results::{failed, refused};

/// What the statement calls the stream.
const ROWS: &str = "ingested rows";

fn statement(session: &Session, command: &CommandStatementIngest) -> Result<String, Status> {
    for (given, only) in [(&command.catalog, CATALOG), (&command.schema, SCHEMA)] {
        if let Some(given) = given.as_ref().filter(|given| !given.is_empty() && *given != only) {
            return Err(Status::not_found(format!(
                "there is no catalog or schema {given}; tables are in {CATALOG}.{SCHEMA}"
            )));
        }
    }
    if command.transaction_id.is_some() {
        return Err(Status::unimplemented("Swathe has no transactions"));
    }
    if let Some(name) = command.options.keys().next() {
        return Err(refused(format!("ingestion has no option {name}")));
    }
    let (name, rule) = (&command.table, command.table_definition_options.unwrap_or_default());
    let (table, rows) = (quoted(name), format!("SELECT * FROM {}", quoted(ROWS)));
    let kind = if command.temporary { "TEMPORARY TABLE" } else { "TABLE" };
    match (session.table_names().contains(name), rule.if_exists(), rule.if_not_exist()) {
        _ if name.is_empty() || name == ROWS => Err(refused("give the table another name")),
        (true, TableExistsOption::Append, _) => Ok(format!("INSERT INTO {table} BY NAME {rows}")),
        (true, TableExistsOption::Replace, _) => Ok(format!("CREATE OR REPLACE {kind} {table} AS {rows}")),
        (true, ..) => Err(Status::already_exists(format!("the table {name} exists already"))),
        (false, _, TableNotExistOption::Create) => Ok(format!("CREATE {kind} {table} AS {rows}")),
        (false, ..) => Err(Status::not_found(format!("there is no table {name}"))),
    }
}

/// Carries out `command` with the batches that follow it, and counts their rows. Nothing is stored unless all arrive.
pub async fn ingest(
    session: &Session,
    command: &CommandStatementIngest,
    first: FlightData,
    rest: Streaming<FlightData>,
) -> Result<i64, Status> {
    let sql = statement(session, command)?;
    let messages = stream::iter([Ok(first)]).chain(rest).try_filter(|data| future::ready(!data.data_header.is_empty()));
    let mut messages = FlightDataDecoder::new(messages.err_into());
    let Some(DecodedPayload::Schema(schema)) = messages.try_next().await?.map(|message| message.payload) else {
        return Err(refused("ingestion starts with a schema"));
    };
    let (mut sender, batches) = mpsc::channel(1);
    let mut execution = Planned::reading(session, &sql, ROWS, schema, batches).await.map_err(failed)?.start();
    let receive = async {
        let mut rows = 0;
        while let Some(message) = messages.try_next().await? {
            match message.payload {
                DecodedPayload::RecordBatch(batch) => {
                    rows += batch.num_rows() as i64;
                    // If the statement has failed, it says why.
                    let _ = sender.send(Some(batch)).await;
                }
                DecodedPayload::Schema(_) => return Err(refused("ingestion takes one schema")),
                DecodedPayload::None => {}
            }
        }
        // tonic ends the stream of a cancelled call as it does a whole one. The server drops such a call when it yields.
        tokio::task::yield_now().await;
        let _ = sender.send(None).await;
        Ok::<_, Status>(rows)
    };
    let store = async { execution.next_batch().await.map_err(failed) };
    Ok(future::try_join(receive, store).await?.0)
}
