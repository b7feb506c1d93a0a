//! Prepared statements, and results that have been promised.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use swathe::Session;
use swathe::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use swathe::arrow::datatypes::SchemaRef;
use swathe::internal::{Description, Planned, conform};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::results::{Flight, encode, failed, plain_schema, refused};
use super::sessions::{Caller, Sessions};
use super::shelf::{Shelf, new_handle};

#[derive(Clone)]
pub struct Prepared {
    pub sql: String,
    /// A row of values for each time that it is to run. `None` until some are bound.
    pub bound: Option<Vec<RecordBatch>>,
}

impl Prepared {
    pub fn plain(sql: String) -> Self {
        Self { sql, bound: None }
    }

    fn runs(&self) -> Box<dyn Iterator<Item = Result<Vec<ScalarValue>, Status>> + Send + '_> {
        let Some(batches) = &self.bound else { return Box::new([Ok(Vec::new())].into_iter()) };
        Box::new(batches.iter().flat_map(|batch| {
            let value = |column, row| ScalarValue::try_from_array(column, row).map_err(refused);
            (0..batch.num_rows()).map(move |row| batch.columns().iter().map(|column| value(column, row)).collect())
        }))
    }
}

struct Promised {
    /// Taken when it is fetched. A query starts only then.
    rows: Option<(SchemaRef, BoxStream<'static, swathe::Result<RecordBatch>>)>,
    cancelled: CancellationToken,
}

pub struct Statements {
    pub sessions: Sessions,
    prepared: Shelf<Prepared>,
    promised: Arc<Shelf<Promised>>,
}

/// Forgets a result when its stream ends or is dropped.
struct Fetching(Arc<Shelf<Promised>>, Vec<u8>);

impl Drop for Fetching {
    fn drop(&mut self) {
        self.0.take(&self.1);
    }
}

impl Statements {
    pub fn new(session: Session) -> Self {
        Self { sessions: Sessions::new(session), prepared: Shelf::default(), promised: Arc::default() }
    }

    pub async fn prepare(&self, caller: &Caller, sql: String) -> Result<(Vec<u8>, Description), Status> {
        let (handle, description) = (new_handle(), Description::of(&caller.session, &sql).await.map_err(failed)?);
        self.keep(&handle, Prepared::plain(sql));
        Ok((handle, description))
    }

    pub fn keep(&self, handle: &[u8], prepared: Prepared) {
        let values: usize = prepared.bound.iter().flatten().map(RecordBatch::get_array_memory_size).sum();
        let bytes = prepared.sql.len() + values;
        self.prepared.put(handle, prepared, bytes);
    }

    pub fn prepared(&self, handle: &[u8]) -> Result<Prepared, Status> {
        let found = self.prepared.with(handle, |prepared| prepared.clone());
        found.ok_or_else(|| Status::not_found("the prepared statement was closed or long unused; prepare it again"))
    }

    pub fn close(&self, handle: &[u8]) {
        self.prepared.take(handle);
    }

    /// Gives the ticket and the columns of the result. Anything but a query runs now, since drivers do not fetch
    /// what they have no use for.
    pub async fn promise(&self, caller: &mut Caller, statement: &Prepared) -> Result<(Vec<u8>, SchemaRef), Status> {
        let runs: Vec<_> = statement.runs().take(2).collect::<Result<_, _>>()?;
        let Ok([values]) = <[_; 1]>::try_from(runs) else { return Err(refused("a query takes one row of parameters")) };
        let planned = Planned::new(&caller.session, &statement.sql, values).await.map_err(failed)?;
        let (schema, batches) = match planned.schema() {
            Some(schema) => (plain_schema(schema), stream::once(async { planned.start() }).flatten().boxed()),
            None => run_now(self.scoped(caller, planned)?).await.map_err(failed)?,
        };
        let (ticket, rows) = (new_handle(), Some((Arc::clone(&schema), batches)));
        self.promised.put(&ticket, Promised { rows, cancelled: CancellationToken::new() }, statement.sql.len());
        Ok((ticket, schema))
    }

    pub fn fetch(&self, ticket: &[u8]) -> Result<Flight, Status> {
        let taken = self.promised.with(ticket, |promised| Some((promised.rows.take()?, promised.cancelled.clone())));
        let gone = || Status::not_found("the result was fetched or cancelled already; run the statement again");
        let ((schema, batches), cancelled) = taken.flatten().ok_or_else(gone)?;
        let (fetching, wanted) = (Fetching(Arc::clone(&self.promised), ticket.to_vec()), Arc::clone(&schema));
        let batches = batches.take_until(cancelled.clone().cancelled_owned());
        let batches = batches.map(move |batch| conform(&batch.map_err(failed)?, &wanted).map_err(failed));
        let end = stream::once(async move {
            drop(fetching);
            cancelled.is_cancelled().then(|| Err(Status::cancelled("the statement was cancelled")))
        });
        Ok(encode(schema, batches.chain(end.filter_map(std::future::ready))))
    }

    /// False if it has ended already.
    pub fn cancel(&self, ticket: &[u8]) -> bool {
        self.promised.take(ticket).inspect(|promised| promised.cancelled.cancel()).is_some()
    }

    /// Runs it for all rows of its values at once, and counts the rows that it wrote.
    pub async fn update(&self, caller: &mut Caller, statement: &Prepared) -> Result<i64, Status> {
        let runs = statement.runs().collect::<Result<_, _>>()?;
        let planned = Planned::batch(&caller.session, &statement.sql, runs).await.map_err(failed)?;
        let mut execution = self.scoped(caller, planned)?.start();
        while execution.next_batch().await.map_err(failed)?.is_some() {}
        Ok(execution.metrics().rows as i64)
    }

    /// `planned`, such that any setting that it changes is only its caller's.
    fn scoped(&self, caller: &mut Caller, planned: Planned) -> Result<Planned, Status> {
        if planned.changes_settings() {
            self.sessions.separate(caller)?;
        }
        Ok(planned.in_session(&caller.session))
    }
}

/// A statement with no result of its own gives one row that says what it did.
async fn run_now(planned: Planned) -> swathe::Result<(SchemaRef, BoxStream<'static, swathe::Result<RecordBatch>>)> {
    let mut execution = planned.start();
    let first = execution.try_next().await?;
    if let Some(schema) = execution.schema() {
        return Ok((plain_schema(&schema), stream::iter(first.map(Ok)).chain(execution).boxed()));
    }
    let rows: ArrayRef = Arc::new(Int64Array::from(vec![execution.metrics().rows as i64]));
    let report = RecordBatch::try_from_iter([
        ("rows", rows),
        ("summary", Arc::new(StringArray::from(vec![execution.summary()]))),
    ])?;
    Ok((plain_schema(&report.schema()), stream::iter([Ok(report)]).boxed()))
}
