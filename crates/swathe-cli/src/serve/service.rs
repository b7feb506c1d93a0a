//! Flight SQL's calls. Arrow's own dispatcher has a method for each command, and none for `GetSchema`.

use std::sync::Arc;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    ActionCancelQueryRequest, ActionCancelQueryResult, ActionClosePreparedStatementRequest,
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, Command,
    DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt, TicketStatementQuery,
};
use arrow_flight::{
    Action, ActionType, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, Criteria, Empty, FlightData,
    FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest, HandshakeResponse, PollInfo, PutResult,
    SchemaResult, Ticket,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use prost::bytes::Bytes;
use swathe::arrow::array::RecordBatch;
use swathe::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use swathe::internal::{Description, SQL_BYTES, Token};
use tonic::{Request, Response, Status, Streaming};

use super::catalog;
use super::ingestion::ingest;
use super::results::{Flight, MESSAGE_BYTES, encode, failed, parameter_type, plain_schema, refused};
use super::sessions::{self, Caller};
use super::statements::{Prepared, Statements};

const ACTIONS: [&str; 6] = [
    "CreatePreparedStatement",
    "ClosePreparedStatement",
    "CancelFlightInfo",
    "CancelQuery",
    "SetSessionOptions",
    "CloseSession",
];

type Answer<T> = Result<Response<T>, Status>;
type Many<T> = BoxStream<'static, Result<T, Status>>;

pub struct Service {
    pub statements: Statements,
    pub token: Option<Token>,
}

fn many<T: Send + 'static>(items: impl IntoIterator<Item = T, IntoIter: Send + 'static>) -> Response<Many<T>> {
    Response::new(stream::iter(items).map(Ok).boxed())
}

fn command(bytes: &[u8]) -> Result<Command, Status> {
    Command::try_from(Any::decode(bytes).map_err(refused)?).map_err(refused)
}

fn unpack<T: ProstMessageExt>(bytes: &[u8]) -> Result<T, Status> {
    Any::decode(bytes)
        .map_err(refused)?
        .unpack()
        .map_err(refused)?
        .ok_or_else(|| refused("the body is of another action"))
}

fn unsupported() -> Status {
    Status::unimplemented("Swathe takes SQL, with no transactions or Substrait")
}

fn schema_bytes(schema: &Schema) -> Result<Bytes, Status> {
    Ok(FlightInfo::new().try_with_schema(schema).map_err(refused)?.schema)
}

/// The best guess at a statement's columns. The JDBC driver fetches no rows of a statement that is said to have none, so a
/// query always has one. The true columns come with its result.
fn expected_schema(description: &Description) -> SchemaRef {
    match description.result.as_ref().filter(|result| !result.fields().is_empty()) {
        Some(result) => plain_schema(result),
        None if description.gives_rows => Arc::new(Schema::new(vec![Field::new("?column?", DataType::Null, true)])),
        None => Arc::new(Schema::empty()),
    }
}

impl Service {
    fn statement(&self, command: &Command) -> Result<Option<Prepared>, Status> {
        Ok(Some(match command {
            Command::CommandStatementQuery(query) => Prepared::plain(query.query.clone()),
            Command::CommandPreparedStatementQuery(query) => {
                self.statements.prepared(&query.prepared_statement_handle)?
            }
            _ => return Ok(None),
        }))
    }

    async fn catalog(&self, command: Command, columns_only: bool) -> Result<RecordBatch, Status> {
        catalog::answer(self.statements.sessions.shared(), command, columns_only)
            .await
            .ok_or_else(unsupported)?
            .map_err(refused)
    }

    async fn prepare(&self, caller: &Caller, sql: String) -> Result<ActionCreatePreparedStatementResult, Status> {
        let (handle, description) = self.statements.prepare(caller, sql).await?;
        let parameter =
            |(kind, number): (&DataType, usize)| Field::new(format!("${number}"), parameter_type(kind), true);
        let parameters = Schema::new(description.parameters.iter().zip(1..).map(parameter).collect::<Vec<_>>());
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: handle.into(),
            dataset_schema: schema_bytes(&expected_schema(&description))?,
            parameter_schema: schema_bytes(&parameters)?,
        })
    }

    async fn update(&self, caller: &mut Caller, statement: Prepared) -> Result<Vec<u8>, Status> {
        Ok(DoPutUpdateResult { record_count: self.statements.update(caller, &statement).await? }.encode_to_vec())
    }

    fn cancel(&self, info: Option<FlightInfo>) -> CancelStatus {
        let tickets = info.into_iter().flat_map(|info| info.endpoint).filter_map(|endpoint| endpoint.ticket);
        let mut tickets = tickets.filter_map(|ticket| unpack::<TicketStatementQuery>(&ticket.ticket).ok());
        match tickets.any(|ticket| self.statements.cancel(&ticket.statement_handle)) {
            true => CancelStatus::Cancelled,
            false => CancelStatus::NotCancellable,
        }
    }
}

/// The parameters' values that follow a command, if any do.
async fn values(first: FlightData, rest: Streaming<FlightData>) -> Result<Option<Vec<RecordBatch>>, Status> {
    let mut bytes = 0;
    let messages =
        stream::iter([Ok(first)]).chain(rest).try_filter(|data| std::future::ready(!data.data_header.is_empty()));
    let messages = messages.map(move |data| {
        bytes += data.as_ref().map_or(0, Message::encoded_len);
        if bytes > SQL_BYTES { Err(refused(format!("parameters take at most {} MiB", SQL_BYTES >> 20))) } else { data }
    });
    let batches: Vec<_> = FlightRecordBatchStream::new_from_flight_data(messages.err_into()).try_collect().await?;
    Ok(batches.iter().any(|batch: &RecordBatch| batch.num_columns() > 0).then_some(batches))
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Many<HandshakeResponse>;
    type ListFlightsStream = Many<FlightInfo>;
    type DoGetStream = Flight;
    type DoPutStream = Many<PutResult>;
    type DoExchangeStream = Flight;
    type DoActionStream = Many<arrow_flight::Result>;
    type ListActionsStream = Many<ActionType>;

    /// Whoever gets here has given the token, perhaps as a password.
    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        let (mut response, bearer) = (many([HandshakeResponse::default()]), self.token.as_ref().map(Token::as_bearer));
        let header = bearer.as_deref().unwrap_or("Bearer none").parse().map_err(refused)?;
        response.metadata_mut().insert("authorization", header);
        Ok(response)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        let (mut caller, descriptor) = (self.statements.sessions.caller(&request)?, request.into_inner());
        let command = command(&descriptor.cmd)?;
        let (ticket, schema): (Bytes, _) = match self.statement(&command)? {
            Some(statement) => {
                let (handle, schema) = self.statements.promise(&mut caller, &statement).await?;
                (TicketStatementQuery { statement_handle: handle.into() }.as_any().encode_to_vec().into(), schema)
            }
            None => (descriptor.cmd.clone(), self.catalog(command, true).await?.schema()),
        };
        // The descriptor is sent back, and may hold megabytes of SQL.
        let is_short = descriptor.cmd.len() < MESSAGE_BYTES;
        let descriptor = if is_short { descriptor } else { FlightDescriptor::new_cmd(ticket.clone()) };
        let info = FlightInfo::new().with_endpoint(FlightEndpoint::new().with_ticket(Ticket { ticket }));
        caller.reply(Response::new(info.with_descriptor(descriptor).try_with_schema(&schema).map_err(refused)?))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        let (caller, command) = (self.statements.sessions.caller(&request)?, command(&request.get_ref().cmd)?);
        let schema = match self.statement(&command)? {
            Some(statement) => {
                expected_schema(&Description::of(&caller.session, &statement.sql).await.map_err(failed)?)
            }
            None => self.catalog(command, true).await?.schema(),
        };
        caller.reply(Response::new(SchemaResult { schema: schema_bytes(&schema)? }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Flight> {
        Ok(Response::new(match command(&request.get_ref().ticket)? {
            Command::TicketStatementQuery(ticket) => self.statements.fetch(&ticket.statement_handle)?,
            command => {
                self.catalog(command, false).await.map(|rows| encode(rows.schema(), stream::iter([Ok(rows)])))?
            }
        }))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        let (mut caller, mut messages) = (self.statements.sessions.caller(&request)?, request.into_inner());
        let first = messages.message().await?.unwrap_or_default();
        let command = command(&first.flight_descriptor.clone().unwrap_or_default().cmd)?;
        let result = match command {
            Command::CommandStatementUpdate(update) => self.update(&mut caller, Prepared::plain(update.query)).await?,
            Command::CommandStatementIngest(command) => {
                DoPutUpdateResult { record_count: ingest(&caller.session, &command, first, messages).await? }
                    .encode_to_vec()
            }
            Command::CommandPreparedStatementUpdate(update) => {
                let prepared = self.statements.prepared(&update.prepared_statement_handle)?;
                self.update(&mut caller, Prepared { bound: values(first, messages).await?, ..prepared }).await?
            }
            Command::CommandPreparedStatementQuery(query) => {
                let handle = query.prepared_statement_handle;
                let prepared = self.statements.prepared(&handle)?;
                self.statements.keep(&handle, Prepared { bound: values(first, messages).await?, ..prepared });
                DoPutPreparedStatementResult { prepared_statement_handle: Some(handle) }.encode_to_vec()
            }
            _ => return Err(unsupported()),
        };
        caller.reply(many([PutResult { app_metadata: result.into() }]))
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let (mut caller, Action { r#type, body }) = (self.statements.sessions.caller(&request)?, request.into_inner());
        let result = match r#type.as_str() {
            "CreatePreparedStatement" => {
                let sql = unpack::<ActionCreatePreparedStatementRequest>(&body)?.query;
                Some(self.prepare(&caller, sql).await?.as_any().encode_to_vec())
            }
            "ClosePreparedStatement" => {
                self.statements.close(&unpack::<ActionClosePreparedStatementRequest>(&body)?.prepared_statement_handle);
                None
            }
            "CancelFlightInfo" => {
                let status = self.cancel(CancelFlightInfoRequest::decode(body).map_err(refused)?.info);
                Some(CancelFlightInfoResult::new(status).encode_to_vec())
            }
            "SetSessionOptions" => Some(sessions::set_options(&body)?),
            "CloseSession" => Some(self.statements.sessions.close(&mut caller)),
            // The older call, whose results are numbered as the newer's are.
            "CancelQuery" => {
                let status = self.cancel(FlightInfo::decode(unpack::<ActionCancelQueryRequest>(&body)?.info).ok());
                Some(ActionCancelQueryResult { result: status as i32 }.as_any().encode_to_vec())
            }
            _ => return Err(unsupported()),
        };
        caller.reply(many(result.map(arrow_flight::Result::new)))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        Ok(many(ACTIONS.map(|name| ActionType { r#type: name.into(), description: String::new() })))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        Ok(many([]))
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<PollInfo> {
        Err(Status::unimplemented("use GetFlightInfo"))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Flight> {
        Err(unsupported())
    }
}
