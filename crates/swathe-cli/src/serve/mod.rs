//! `swathe serve`: Arrow Flight SQL, over tables that all callers share.

mod catalog;
mod ingestion;
mod results;
mod service;
mod sessions;
mod shelf;
mod sql_info;
mod statements;

use std::time::Duration;

use anyhow::Result;
use arrow_flight::flight_service_server::FlightServiceServer;
use swathe::Error;
use swathe::internal::{Callers, Listener, SQL_BYTES, ThreadPool, Token, confine, end_session};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::{Request, Status};

use crate::args::{Options, Serve};
use crate::{interrupt, note, servers};
use service::Service;
use statements::Statements;

const PORT: u16 = 32010;
/// A caller that has vanished is found so within twice this, and its statement is cancelled.
const PING_INTERVAL: Duration = Duration::from_secs(20);

pub async fn run(options: &Options, args: &Serve) -> Result<()> {
    let (address, signal) = (args.listen.address(options, PORT)?, interrupt::next_signal()?);
    let (tls, token) = (options.tls()?, Token::from_env().map_err(Error::from)?);
    let folders = options.data.iter().map(|data| data.to_string_lossy().into_owned()).chain(args.allow.clone());
    confine(&folders.collect::<Vec<_>>()).map_err(Error::from)?;
    let session = options.session()?.build().await?;

    let callers = Callers::of(tls.is_some(), token.is_some(), args.listen.insecure);
    let service = Service { statements: Statements::new(session.clone()), token: token.clone() };
    let admit = move |request: Request<()>| {
        let given = request.metadata().get("authorization").map(|header| header.as_bytes());
        match token.as_ref().is_none_or(|token| token.admits(given)) {
            true => Ok(request),
            false => {
                Err(Status::unauthenticated("give SWATHE_TOKEN as a bearer token, or as the password of any user"))
            }
        }
    };
    let service = FlightServiceServer::new(service).max_decoding_message_size(2 * SQL_BYTES);
    let serve = async move {
        let listener = Listener::bind(address, tls, callers).await?;
        let mut server = Server::builder().http2_keepalive_interval(Some(PING_INTERVAL));
        let url = listener.url().replace("https:", "grpc+tls:").replace("http:", "grpc:");
        tokio::spawn(
            server.add_service(InterceptedService::new(service, admit)).serve_with_incoming(listener.incoming()),
        );
        Ok(url)
    };
    // Apart from the threads that compute, so that calls are answered while they are busy.
    let threads = ThreadPool::new("swathe-serve", 2).map_err(Error::from)?;
    let url = threads.run(serve).await.map_err(Error::from)?;
    let dashboard = servers::server_dashboard(options, &session, &args.listen).await?;
    note(format_args!("serving Flight SQL on {url}"));
    dashboard.iter().for_each(servers::announce);
    signal.await;
    drop((dashboard, threads));
    end_session(session).await;
    Ok(())
}
