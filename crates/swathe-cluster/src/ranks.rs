//! Ranks on workers. Each is one call to its worker's own control service, and lasts as long as the call does.

use std::sync::Arc;

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use futures::{FutureExt, StreamExt, stream};
use swathe_plan::{Messages, Ranks, describe};
use tokio::sync::watch;

use crate::Client;
use crate::net::protocol::{ControlService, Failure, Link, Reply, Request};

impl Client {
    /// Starts a rank on the worker at `address`. An error means that the worker is lost.
    pub async fn start_rank(&self, address: &str, orders: String) -> Result<Messages> {
        let (worker, link) = (address.to_string(), Link::new(address, &self.dialer)?);
        let lost = move || exec_datafusion_err!("the worker at {worker} was lost; run the statement again");
        let replies = link.call(&Request::Rank(orders), Vec::new()).await.map_err(|_| lost())?;
        let said = move |reply: Option<Result<_>>| match reply {
            Some(Ok((Reply::Said(message), _))) => Ok(message),
            Some(Ok((Reply::Failed(failure), _))) => {
                Err(exec_datafusion_err!("on the worker at {}: {}", link.url, failure.message()))
            }
            _ => Err(lost()),
        };
        Ok(replies.map(Some).chain(stream::iter([None])).map(said).boxed())
    }
}

pub(crate) fn service(ranks: Arc<dyn Ranks>, duties: watch::Sender<()>) -> ControlService {
    ControlService(Arc::new(move |request, _, replies| {
        let Request::Rank(orders) = request else { return async {}.boxed() };
        let mut messages = ranks.start(orders);
        let duty = duties.subscribe();
        async move {
            let _keeps_the_worker_from_draining = duty;
            let relay = async {
                while let Some(message) = messages.next().await {
                    let _ = replies
                        .send(
                            message
                                .map_or_else(|error| Reply::Failed(Failure::Final(describe(&error))), Reply::Said)
                                .into(),
                        )
                        .await;
                }
            };
            tokio::select! { () = replies.closed() => {}, () = relay => {} }
        }
        .boxed()
    }))
}
