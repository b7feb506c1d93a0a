//! Makes connections to a scheduler or a worker.

use std::error::Error;

use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tonic::transport::{Channel, Endpoint, Uri};

use super::owner::server_is_this_user;
use super::{CONNECT_TIMEOUT, PING_INTERVAL, PING_TIMEOUT, Socket, Tls};

/// HTTP/2's flow-control window for one call. A connection's is several times as large, so that a call which is not
/// being read blocks no other.
const CALL_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 16 * CALL_WINDOW;

#[derive(Clone, Debug)]
pub(crate) struct Dialer {
    pub tls: Option<Tls>,
    /// Without TLS, whether a server on loopback must be this user's. A worker runs whatever its scheduler sends, and
    /// any user can listen on a port that is free.
    pub checks_owner: bool,
    /// Threads that run no query work, so that pings are answered in time.
    pub threads: Handle,
}

impl Dialer {
    /// A channel to `host:port`, which connects when it is used, and again after a break.
    pub fn channel(&self, address: &str) -> Result<Channel, tonic::transport::Error> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(CALL_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_while_idle(true)
            .keep_alive_timeout(PING_TIMEOUT);
        let (tls, checks_owner) = (self.tls.clone(), self.checks_owner);
        let connect = move |uri: Uri| {
            let tls = tls.clone();
            async move {
                let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
                let socket = TcpStream::connect((host, uri.port_u16().unwrap_or(80))).await?;
                socket.set_nodelay(true)?;
                let must_be_ours = checks_owner && socket.peer_addr()?.ip().to_canonical().is_loopback();
                let socket: Box<dyn Socket> = match tls {
                    Some(tls) => tls.connect(socket).await?,
                    None if must_be_ours && !server_is_this_user(&socket).await? => {
                        let advice = "another user listens there; a cluster of several users needs --tls, or --insecure on each of its servers";
                        return Err(std::io::Error::new(std::io::ErrorKind::PermissionDenied, advice));
                    }
                    None => Box::new(socket),
                };
                std::io::Result::Ok(TokioIo::new(socket))
            }
        };
        let _inside = self.threads.enter();
        Ok(endpoint.connect_with_connector_lazy(tower::service_fn(connect)))
    }
}

/// Whether the server at `url` can be known: by its certificate, or on loopback by asking the kernel.
pub(crate) fn is_authenticated(url: &str, tls: Option<&Tls>) -> bool {
    let is_loopback = |host: &str| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    };
    tls.is_some() || url.parse().is_ok_and(|url: Uri| url.host().is_some_and(is_loopback))
}

/// The message of the innermost cause of a network error.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    cause.downcast_ref::<tonic::Status>().map_or_else(|| cause.to_string(), |status| status.message().to_string())
}
