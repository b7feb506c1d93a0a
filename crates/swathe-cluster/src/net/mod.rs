//! All connections of a cluster or a server, and their authentication.
//!
//! `dial` opens connections and `listen` accepts them, each with or without mutual `tls`. Without it, `owner` finds
//! which user is at the other end, and any other user gets a `refusal`. `protocol` is the gRPC service that runs over
//! the connections. Both ends send HTTP/2 pings, which is how a frozen or unreachable peer is detected.

mod certificates;
mod dial;
mod listen;
mod owner;
pub(crate) mod protocol;
mod refusal;
mod tls;
mod token;

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

pub use certificates::create_certificates;
pub(crate) use dial::{Dialer, is_authenticated, root_cause};
pub use listen::Listener;
pub(crate) use owner::is_this_user;
pub use tls::{Callers, Tls};
pub use token::Token;

/// The largest plan or batch that crosses the network.
pub(crate) const MESSAGE_BYTES: usize = 1 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A peer that is frozen or unreachable is declared lost within the sum of these.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection, with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}
