//! The client's side of `spmd`: starts the ranks, and stops them on a failure or a deadlock.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::error::Result;
use swathe_core::fail;
use swathe_core::gang::{Gang, Site, Sites};

use super::{RankSpec, Report, SPEC_PREFIX};
use crate::channel::Channel;
use crate::run::FunctionInput;
use crate::store::Slice;
use crate::wire::{Shared, pack};

/// The most ranks of one job. Each takes a thread.
const MAX_RANKS: usize = 1024;

/// Fails if `spmd` cannot have so many ranks.
pub fn check_ranks(ranks: usize) -> Result<()> {
    if ranks > MAX_RANKS {
        return fail!(
            InvalidInput,
            "spmd has a rank for each partition, and {ranks} are more than the limit of {MAX_RANKS}; repartition first"
        );
    }
    Ok(())
}

/// Runs a rank at each of `sites`, and returns their results, stored under `lease`. `input` gives a rank's rows.
pub(crate) async fn supervise(
    host: &dyn Sites,
    sites: &[Site],
    lease: u64,
    input: &(dyn Fn(usize) -> FunctionInput + Sync),
) -> Result<Vec<Vec<Slice>>> {
    let addresses = Shared::from(sites.iter().map(|site| site.address.clone()).collect::<Vec<_>>());
    let orders = |rank| {
        let orders = pack(&RankSpec { lease, rank, sites: addresses.clone(), input: input(rank) })?;
        Ok((rank, format!("{SPEC_PREFIX}{}", BASE64_STANDARD.encode(orders))))
    };
    let mut gang = Gang::new(host, sites);
    gang.start((0..sites.len()).map(orders).collect::<Result<_>>()?).await?;

    let (mut results, mut all_sent) = (vec![None; sites.len()], HashMap::<Channel, u64>::new());
    let mut waits = vec![None; sites.len()];
    while let Some((rank, report)) = gang.next().await? {
        match report {
            Report::Waiting { call, channel, received, sent } => {
                waits[rank] = Some((call, channel, received));
                all_sent.extend(sent);
            }
            Report::Done(slices, sent) => {
                (results[rank], waits[rank]) = (Some(slices), None);
                all_sent.extend(sent);
            }
            Report::Failed(_) => {}
        }
        // The reports may be stale. But the first rank to resume would need a message that was sent before its sender's
        // report. If there is no such message, no rank can resume, and this is a deadlock.
        let is_stuck =
            |(_, channel, received): &(String, Channel, u64)| all_sent.get(channel).unwrap_or(&0) == received;
        let none_can_go_on =
            results.iter().zip(&waits).all(|(done, wait)| done.is_some() || wait.as_ref().is_some_and(is_stuck));
        let for_the_ended = waits.iter().flatten().find(|(_, channel, _)| results[channel.from].is_some());
        if let Some((call, channel, _)) = for_the_ended.or(waits.iter().flatten().next()).filter(|_| none_can_go_on) {
            let other = if for_the_ended.is_some() { "has ended" } else { "is waiting too" };
            return fail!(
                UserFunction,
                "the function '{}' can never end: rank {} waits in {call} for rank {}, which {other}",
                input(0).function.name,
                channel.to,
                channel.from
            );
        }
    }
    Ok(results.into_iter().map(Option::unwrap_or_default).collect())
}
