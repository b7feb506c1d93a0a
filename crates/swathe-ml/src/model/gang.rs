//! The client's side of training. It starts the ranks and collects their reports.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::error::Result;
use swathe_core::Error;
use swathe_core::gang::{self, Gang, Site};
use swathe_table::remove_file;
use tokio::task::block_in_place;

use super::orders::{Abilities, Checkpoint, Orders, Outcome, Report, Train};
use crate::Host;

impl gang::Report for Report {
    const TIME_TO_HEAR_OTHERS: Duration = Duration::from_secs(1);

    fn failure(&self) -> Option<&Error> {
        if let Self::Failed(cause) = self { Some(cause) } else { None }
    }

    fn is_last(&self) -> bool {
        !matches!(self, Self::Tracker(_) | Self::Round(..) | Self::Checkpoint(_) | Self::Warning(_))
    }
}

fn message_for(rank: usize, orders: &Orders) -> (usize, String) {
    (rank, serde_json::json!(orders).to_string())
}

/// Checks that every site has an XGBoost that accepts `settings`. Returns what each can do.
pub(super) async fn check(host: &dyn Host, sites: &[Site], settings: Vec<(String, String)>) -> Result<Vec<Abilities>> {
    let (mut gang, orders, mut abilities) = (Gang::new(host, sites), Orders::Check(settings), BTreeMap::new());
    gang.start((0..sites.len()).map(|rank| message_for(rank, &orders)).collect()).await?;
    while let Some((rank, report)) = gang.next().await? {
        if let Report::Ready(found) = report {
            abilities.insert(rank, found);
        }
    }
    Ok(abilities.into_values().collect())
}

/// Runs the training, and returns each rank's outcome and XGBoost's warnings. `latest` follows its checkpoints.
pub(super) async fn train(
    host: &dyn Host,
    sites: &[Site],
    orders: Vec<Train>,
    latest: &mut Option<Checkpoint>,
) -> Result<(Vec<Outcome>, Vec<String>)> {
    let (mut gang, mut outcomes, mut warnings) =
        (Gang::new(host, sites), vec![Outcome::default(); orders.len()], Vec::new());
    gang.start(vec![message_for(0, &Orders::Train(Box::new(orders[0].clone())))]).await?;
    let mut metric = String::new();
    while let Some((rank, report)) = gang.next().await? {
        match report {
            Report::Tracker(address) => {
                let join = |orders: &Train| {
                    message_for(
                        orders.rank,
                        &Orders::Train(Box::new(Train { tracker: Some(address.clone()), ..orders.clone() })),
                    )
                };
                gang.start(orders[1..].iter().map(join).collect()).await?;
            }
            Report::Round(0, _) if rank == 0 => host.progress(0.0, "reading the features".into()),
            Report::Round(made, measured) if rank == 0 => {
                metric = measured.map_or(metric, |measured| format!(", {measured}"));
                host.progress(made as f64 / orders[0].rounds as f64, format!("round {made}{metric}"));
            }
            Report::Checkpoint(checkpoint) => {
                // What is left goes with the scratch folder.
                let _ =
                    latest.replace(checkpoint).map(|old| block_in_place(|| remove_file(&orders[0].scratch, &old.file)));
            }
            Report::Warning(warning) if !warnings.contains(&warning) => warnings.push(warning),
            Report::Done(outcome) => outcomes[rank] = outcome,
            _ => {}
        }
    }
    Ok((outcomes, warnings))
}
