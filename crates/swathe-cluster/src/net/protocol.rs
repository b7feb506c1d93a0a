//! Swathe's control service. It has one gRPC method: a request, answered by a stream of replies.
//!
//! The stream also acts as a lease. When it closes, for whatever reason, the scheduler cancels and cleans up a client's
//! job, or marks a worker as lost. So no process has to say goodbye.

use std::convert::Infallible;

use std::sync::Arc;
use std::task::{Context, Poll};

use ballista_core::serde::protobuf::PartitionLocation;
use datafusion::error::{DataFusionError, Result};
use futures::future::{BoxFuture, Ready};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use swathe_core::{Error, StageMetrics, Usage, fail, failure};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::{NamedService, ServerStreamingService};
use tonic::transport::Channel;
use tonic::{Response, Status};
use tonic_prost::ProstCodec;

use super::{CONNECT_TIMEOUT, Dialer, MESSAGE_BYTES, root_cause};

/// Plans are not a stable format, so all processes of a cluster run one release.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What a worker tells the scheduler when it attaches.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorkerInfo {
    /// A worker gets a new id each time it attaches.
    pub id: String,
    pub host: String,
    pub port: u16,
    pub slots: usize,
    pub memory: u64,
    pub gpu: Option<String>,
    pub gpu_memory: u64,
    /// Whether it was started with `--insecure`.
    pub is_insecure: bool,
    /// Whether unknown callers can give it work, directly or through its scheduler.
    pub is_open: bool,
}

impl WorkerInfo {
    pub fn address(&self) -> String {
        if self.port == 0 { self.host.clone() } else { format!("{}:{}", self.host, self.port) }
    }

    pub fn device(&self) -> &str {
        self.gpu.as_deref().unwrap_or("CPU")
    }
}

/// What a client sends with a job's plan.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Submission {
    /// For the dashboard.
    pub statement: String,
    /// Which attempt at the job this is, from 1. Only the loss of the scheduler makes another.
    pub attempt: usize,
}

/// Why a task or a job failed, by what is to be done about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Failure {
    /// The job would fail again.
    Final(Error),
    /// The task is to be retried, since an I/O error may not recur.
    Transient(Error),
    /// Shuffle files cannot be fetched, so they have to be made again.
    Unreadable(Unreadable),
}

/// A worker whose shuffle files could not be fetched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Unreadable {
    /// Its id.
    pub worker: String,
    pub cause: Error,
}

/// The same for a task, and for its speculative copy on another worker.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct TaskId {
    pub job: String,
    pub stage: usize,
    pub task: usize,
}

/// Where the rows of a job's last stage are.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct JobResult {
    #[prost(string, tag = "1")]
    pub job: String,
    /// In the order of their first partitions.
    #[prost(message, repeated, tag = "2")]
    pub parts: Vec<ResultPart>,
    /// Whether some parts could be lost and made again, and still fit with the others.
    #[prost(bool, tag = "3")]
    pub is_repeatable: bool,
}

/// The output of one task. Its partitions may have shared their work, so only all of them together are the same each
/// time.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ResultPart {
    #[prost(uint64, repeated, tag = "1")]
    pub partitions: Vec<u64>,
    #[prost(message, repeated, tag = "2")]
    pub locations: Vec<PartitionLocation>,
}

/// How a task ended.
#[derive(Serialize, Deserialize)]
pub(crate) struct TaskReport {
    pub worker: String,
    pub id: TaskId,
    pub usage: Usage,
    pub failure: Option<Failure>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered by `Workers`, now and at each change.
    Workers,
    /// Answered by `Attached`, then by `Task`, `Stop`, `Replicate`, `Cancel`, `Uncache` and `Released`.
    Attach(WorkerInfo),
    /// With the files that the task wrote as payload.
    Done(TaskReport),
    /// How a `Replicate` ended.
    Replicated { worker: String, job: String, output: String, is_whole: bool },
    /// From the client of this job, which is then sent another `Finished`.
    Unreadable(String, Unreadable),
    /// A worker's heartbeat, with the bytes that its operators hold.
    Memory { worker: String, used: u64 },
    /// The worker with this id is shutting down, and is to get no new jobs.
    Drain(String),
    /// With the plan as payload. Answered by `Progress`, then `Finished` or `Failed`. Those may follow again if a part
    /// of the result is lost.
    Run(Submission),
    /// Answered by `Welcome`. Workers may keep the cached table of this id for as long as the call lasts.
    Cache(String),
    /// To a worker, with the orders of a rank. Answered by `RankMessage`, or `Failed`.
    Rank(String),
    /// To a worker, with a question about the partitions that it holds as payload. Answered by `Answer`, or `Failed`.
    Peer,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Reply {
    Workers(Vec<WorkerInfo>),
    Welcome,
    /// With whether the worker is open, as [`WorkerInfo::is_open`] means it.
    Attached(bool),
    /// With Ballista's definition of it as payload.
    Task,
    /// The result of this task is no longer wanted.
    Stop(TaskId),
    /// Copy the shuffle files of this output, whose locations are the payload.
    Replicate {
        job: String,
        output: String,
    },
    /// Stop this job's tasks, and remove its shuffle files.
    Cancel(String),
    /// The cached table of this id is to be freed.
    Uncache(String),
    /// No job needs this draining worker any more.
    Released,
    Progress(f64),
    /// Something has gone wrong that the job can make up for.
    Warning(String),
    /// With a [`JobResult`] as payload.
    Finished(Vec<StageMetrics>),
    Failed(Error),
    RankMessage(String),
    /// The answer to a `Peer` request is the payload.
    Answer,
}

/// A request or reply as JSON, with bytes beside it.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Envelope {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(string, tag = "2")]
    json: String,
    #[prost(bytes = "vec", tag = "3")]
    payload: Vec<u8>,
}

impl Envelope {
    pub fn new(message: &impl Serialize, payload: Vec<u8>) -> Self {
        Self { version: VERSION.into(), json: serde_json::json!(message).to_string(), payload }
    }

    fn open<T: DeserializeOwned>(self) -> Result<(T, Vec<u8>), Status> {
        if self.version != VERSION {
            let versions =
                format!("Swathe {} cannot work with Swathe {VERSION}; use one release throughout", self.version);
            return Err(Status::failed_precondition(versions));
        }
        Ok((
            serde_json::from_str(&self.json).map_err(|error| Status::invalid_argument(error.to_string()))?,
            self.payload,
        ))
    }
}

impl From<Reply> for Envelope {
    fn from(reply: Reply) -> Self {
        Self::new(&reply, Vec::new())
    }
}

pub(crate) type Replies = BoxStream<'static, Result<(Reply, Vec<u8>)>>;

/// A connection to a scheduler or a worker.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub url: String,
    channel: Channel,
}

impl Link {
    /// `url` is `host:port`, with or without `http://` or `https://`. A dialer that has certificates uses them,
    /// whatever the scheme.
    pub fn new(url: &str, dialer: &Dialer) -> Result<Self> {
        let (scheme, address) = url.split_once("://").unwrap_or(("http", url));
        if scheme == "https" && dialer.tls.is_none() {
            return fail!(InvalidInput, "the cluster at {url} takes certificates; name their folder with --tls");
        }
        let is_plain = ["http", "https"].contains(&scheme) && !address.contains('@');
        let Some(channel) = dialer.channel(address).ok().filter(|_| is_plain) else {
            return fail!(InvalidInput, "'{url}' is not a cluster's URL, such as http://127.0.0.1:50050");
        };
        Ok(Self { url: format!("{}://{address}", if dialer.tls.is_some() { "https" } else { "http" }), channel })
    }

    pub async fn call(&self, request: &Request, payload: Vec<u8>) -> Result<Replies> {
        let mut grpc = tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(MESSAGE_BYTES);
        grpc.ready().await.map_err(|error| unreachable(&self.url, &error))?;
        let (request, url) = (tonic::Request::new(Envelope::new(request, payload)), self.url.clone());
        let path = http::uri::PathAndQuery::from_static("/swathe.Control/Call");
        let failed = move |status: Status| match status.code() {
            tonic::Code::FailedPrecondition => failure!(Cluster, "{}", status.message()),
            tonic::Code::PermissionDenied => failure!(Cluster, "{url} refuses this user: {}", status.message()),
            _ => unreachable(&url, &status),
        };
        let replies =
            grpc.server_streaming(request, path, ProstCodec::<Envelope, Envelope>::default()).await.map_err(&failed)?;
        let channel = self.channel.clone();
        let open = move |envelope: Result<Envelope, Status>| {
            let _pings_while_held = &channel;
            envelope?.open()
        };
        Ok(replies.into_inner().map(open).map_err(failed).boxed())
    }

    /// Makes a request that has no reply, and waits until it has been acted on.
    pub async fn tell(&self, request: &Request, payload: Vec<u8>) -> Result<()> {
        self.call(request, payload).await?.try_next().await.map(drop)
    }

    /// Like `call`, but also waits a short time for the first reply. The port may belong to some other server, which
    /// would never send one.
    pub async fn greet(&self, request: &Request) -> Result<(Reply, Replies)> {
        let first = async {
            let mut replies = self.call(request, Vec::new()).await?;
            Ok((replies.try_next().await?.ok_or_else(|| self.lost())?.0, replies))
        };
        tokio::time::timeout(2 * CONNECT_TIMEOUT, first).await.map_err(|timeout| unreachable(&self.url, &timeout))?
    }

    pub fn lost(&self) -> DataFusionError {
        failure!(Cluster, "the scheduler at {} closed the connection", self.url)
    }
}

fn unreachable(url: &str, error: &(dyn std::error::Error + 'static)) -> DataFusionError {
    let security = if url.starts_with("https") { "with the same certificates" } else { "and without --tls" };
    failure!(
        Cluster,
        "cannot reach the cluster at {url} ({}); is `swathe scheduler` running there, {security}?",
        root_cause(error)
    )
}

/// Answers one request, until it is done or `replies` is closed.
pub(crate) type Handler = Arc<dyn Fn(Request, Vec<u8>, mpsc::Sender<Envelope>) -> BoxFuture<'static, ()> + Send + Sync>;

/// The service, written out because generating it would need protoc.
#[derive(Clone)]
pub(crate) struct ControlService(pub Handler);

impl NamedService for ControlService {
    const NAME: &'static str = "swathe.Control";
}

impl ServerStreamingService<Envelope> for ControlService {
    type Response = Envelope;
    type ResponseStream = BoxStream<'static, Result<Envelope, Status>>;
    type Future = Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: tonic::Request<Envelope>) -> Self::Future {
        futures::future::ready(request.into_inner().open().map(|(request, payload)| {
            let (sender, replies) = mpsc::channel(16);
            tokio::spawn((self.0)(request, payload, sender));
            Response::new(ReceiverStream::new(replies).map(Ok).boxed())
        }))
    }
}

impl Service<http::Request<Body>> for ControlService {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let service = self.clone();
        let mut grpc = tonic::server::Grpc::new(ProstCodec::default()).max_decoding_message_size(MESSAGE_BYTES);
        Box::pin(async move { Ok(grpc.server_streaming(service, request).await) })
    }
}
