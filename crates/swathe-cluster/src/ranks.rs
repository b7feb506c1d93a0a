//! Runs ranks, the processes of a gang-scheduled program such as training, on workers. Each is one call to its worker's
//! control service, and is stopped when that call ends.

use datafusion::error::Result;
use futures::{StreamExt, stream};
use swathe_core::{Error, Messages, failure};
use tokio::sync::mpsc;

use crate::net::Dialer;
use crate::net::protocol::{Envelope, Link, Reply, Request};

/// Starts a rank on the worker at `address`. An error means that the worker is lost.
pub(crate) async fn start(dialer: &Dialer, address: &str, orders: String) -> Result<Messages> {
    let (worker, link) = (address.to_string(), Link::new(address, dialer)?);
    let lost = move || failure!(Cluster, "the worker at {worker} was lost; run the statement again");
    let replies = link.call(&Request::Rank(orders), Vec::new()).await.map_err(|_| lost())?;
    let said = move |reply: Option<Result<_>>| match reply {
        Some(Ok((Reply::RankMessage(message), _))) => Ok(message),
        Some(Ok((Reply::Failed(error), _))) => Err(error.on_worker(&link.url).into()),
        _ => Err(lost()),
    };
    Ok(replies.map(Some).chain(stream::iter([None])).map(said).boxed())
}

/// Forwards a rank's messages to its client, until the rank ends or `replies` is closed.
pub(crate) async fn relay(mut messages: Messages, replies: mpsc::Sender<Envelope>) {
    let relay = async {
        while let Some(message) = messages.next().await {
            let reply = message.map_or_else(|error| Reply::Failed(Error::of(&error)), Reply::RankMessage);
            let _ = replies.send(reply.into()).await;
        }
    };
    tokio::select! { () = replies.closed() => {}, () = relay => {} }
}
