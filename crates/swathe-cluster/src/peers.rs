//! Requests for the materialised partitions that a worker holds. They go straight to that worker's control service, and
//! not through the scheduler.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use futures::TryStreamExt;
use parking_lot::Mutex;
use swathe_core::{Error, Network, Peer, lost_partitions};
use tokio::sync::mpsc;

use crate::net::Dialer;
use crate::net::protocol::{Envelope, Link, Reply, Request};

#[derive(Debug)]
pub(crate) struct PeerNetwork {
    dialer: Dialer,
    links: Mutex<HashMap<String, Link>>,
}

impl PeerNetwork {
    pub fn through(dialer: &Dialer) -> Arc<dyn Network> {
        Arc::new(Self { dialer: dialer.clone(), links: Mutex::default() })
    }

    fn link(&self, address: &str) -> Result<Link> {
        let mut links = self.links.lock();
        if !links.contains_key(address) {
            links.insert(address.to_string(), Link::new(address, &self.dialer)?);
        }
        Ok(links[address].clone())
    }
}

#[async_trait]
impl Network for PeerNetwork {
    async fn ask(&self, address: &str, question: Vec<u8>) -> Result<Vec<u8>> {
        let link = self.link(address)?;
        match async { link.call(&Request::Peer, question).await?.try_next().await }.await {
            Ok(Some((Reply::Answer, answer))) => Ok(answer),
            Ok(Some((Reply::Failed(error), _))) => Err(error.on_worker(address).into()),
            _ => {
                self.links.lock().remove(address);
                Err(lost_partitions(&format!("the worker at {address} cannot be reached")))
            }
        }
    }
}

pub(crate) async fn answer(peer: Arc<dyn Peer>, question: Vec<u8>, replies: mpsc::Sender<Envelope>) {
    let reply = match tokio::task::spawn_blocking(move || peer.answer(&question)).await {
        Ok(Ok(answer)) => Envelope::new(&Reply::Answer, answer),
        Ok(Err(error)) => Reply::Failed(Error::of(&error)).into(),
        Err(error) => Reply::Failed(Error::internal(error)).into(),
    };
    let _ = replies.send(reply).await;
}
