//! The workers that train together. If one is lost, those that are left go on from the last checkpoint.

use std::time::Duration;

use datafusion::error::Result;
use swathe_core::gang::Site;
use swathe_core::{Error, ErrorKind, fail};

use super::gang;
use super::orders::{Abilities, Checkpoint, Network, Outcome, RankInput, Train};
use crate::Host;
use crate::xgboost::Peer;

/// Training fails once it has been cut short this often without reaching a new checkpoint.
const MAX_LOSSES: usize = 4;
/// Time for the scheduler to notice a lost worker, and for another to take its place.
const PAUSE_AFTER_LOSS: Duration = Duration::from_secs(1);

/// The staged rows: Parquet files, each with its number of rows.
#[derive(Clone)]
pub(super) struct StagedRows {
    pub training: Vec<(String, u64)>,
    pub validation: Vec<(String, u64)>,
    /// Whether each file must go to one rank, as it must if rows are ranked in groups.
    pub whole_files: bool,
}

pub(super) struct Team {
    pub sites: Vec<Site>,
    pub abilities: Vec<Abilities>,
    /// Whether every worker was started with `--insecure`.
    may_listen: bool,
    needs_one_rank: bool,
}

impl Team {
    /// Fails unless each worker has an XGBoost that accepts `settings`.
    pub async fn gather(host: &dyn Host, settings: Vec<(String, String)>, needs_one_rank: bool) -> Result<Self> {
        let mut sites = host.sites().await?;
        let mut abilities = gang::check(host, &sites, settings).await?;
        if needs_one_rank || abilities.iter().any(|found| found.scratch.is_none()) {
            sites.truncate(1);
            abilities.truncate(1);
        }
        check_versions(&sites, &abilities)?;
        let insecure = host.insecure_workers().await?;
        let may_listen =
            sites.iter().all(|site| site.address.as_ref().is_some_and(|address| insecure.contains(address)));
        Ok(Self { sites, abilities, may_listen, needs_one_rank })
    }

    pub fn why_no_cuda(&self) -> Option<&'static str> {
        why_no_cuda(&self.sites, &self.abilities, self.may_listen)
    }

    /// Gives each rank's outcome, and the warnings. `common` has what the orders of all ranks share.
    pub async fn train(
        &self,
        host: &dyn Host,
        common: &Train,
        rows: &StagedRows,
    ) -> Result<(Vec<Outcome>, Vec<String>)> {
        let (mut latest, mut losses, mut notes) = (common.resumes.clone(), 0, Vec::new());
        loop {
            let (is_first, before) = (notes.is_empty(), latest.as_ref().map_or(0, |latest| latest.made));
            let attempt = async {
                let others = if is_first { None } else { Some(self.successors(host, common).await?) };
                let team = others.as_ref().unwrap_or(self);
                gang::train(host, &team.sites, team.orders(common, rows, &latest), &mut latest).await
            };
            let error = match attempt.await {
                Ok((outcomes, warnings)) => {
                    notes.extend(warnings.iter().map(|warning| format!("XGBoost: {warning}")));
                    return Ok((outcomes, notes));
                }
                Err(error) => error,
            };
            let (cause, made) = (Error::of(&error), latest.as_ref().map_or(0, |latest| latest.made));
            losses = if made > before { 1 } else { losses + 1 };
            if !matches!(cause.kind(), ErrorKind::Cluster | ErrorKind::OutOfMemory) || losses == MAX_LOSSES {
                return Err(error);
            }
            notes.push(format!("{cause}; training went on from round {made}"));
            tokio::time::sleep(PAUSE_AFTER_LOSS).await;
        }
    }

    /// The workers that there are now, if they can go on with this team's model.
    async fn successors(&self, host: &dyn Host, common: &Train) -> Result<Self> {
        let team = Self::gather(host, Vec::new(), self.needs_one_rank).await?;
        let both = |own: &Self| (own.sites[0].clone(), own.abilities[0].clone());
        let (sites, abilities): (Vec<_>, Vec<_>) = [both(self), both(&team)].into_iter().unzip();
        check_versions(&sites, &abilities)?;
        match team.why_no_cuda().filter(|_| common.settings.contains(&("device".into(), "cuda".into()))) {
            Some(reason) => fail!(Unsupported, "a worker was lost, and XGBoost cannot go on with CUDA: {reason}"),
            None => Ok(team),
        }
    }

    fn orders(&self, common: &Train, rows: &StagedRows, resumes: &Option<Checkpoint>) -> Vec<Train> {
        // Every rank needs training rows, and validation rows if there are any.
        let parts = |files: &[(String, u64)]| {
            if rows.whole_files { files.len() } else { files.iter().map(|(_, rows)| *rows as usize).sum() }
        };
        let validated = if rows.validation.is_empty() { usize::MAX } else { parts(&rows.validation) };
        let ranks = self.sites.len().min(parts(&rows.training)).min(validated);
        let network = network(&self.sites[..ranks], &self.abilities, self.may_listen);
        let [training, validation] =
            [&rows.training, &rows.validation].map(|files| shares(files.clone(), ranks, rows.whole_files));
        let of_rank = |(rank, (training, validation))| Train {
            rank,
            ranks,
            network: network.clone(),
            training,
            validation,
            resumes: resumes.clone(),
            ..common.clone()
        };
        training.into_iter().zip(validation).enumerate().map(of_rank).collect()
    }
}

/// Ranks of different versions would disagree on what they send one another.
fn check_versions(sites: &[Site], abilities: &[Abilities]) -> Result<()> {
    let Some(other) = abilities.iter().position(|found| found.xgboost.release() != abilities[0].xgboost.release())
    else {
        return Ok(());
    };
    let [first, other] = [0, other].map(|at| {
        format!(
            "the worker at {} has XGBoost {}",
            sites[at].address.as_deref().unwrap_or_default(),
            abilities[at].xgboost
        )
    });
    fail!(Unsupported, "{first}, and {other}; install the same version on every worker")
}

fn why_no_cuda(sites: &[Site], abilities: &[Abilities], may_listen: bool) -> Option<&'static str> {
    if !sites.iter().all(|site| site.has_gpu) {
        Some("not every process that trains has a GPU")
    } else if !abilities.iter().all(|found| found.has_cuda) {
        Some("this build of it has no CUDA; run `pip install xgboost`")
    } else if sites.len() > 1 && !abilities.iter().all(|found| found.has_nccl) {
        Some("this build of it has no NCCL, which several ranks need")
    } else {
        (sites.len() > 1 && !may_listen).then_some(
            "several GPUs are joined by NCCL, whose ports anyone can reach; train on one worker, or on a network that \
             you trust start the workers with --insecure",
        )
    }
}

/// How ranks at `sites` are to reach one another. `may_listen` says that every worker was started with `--insecure`.
fn network(sites: &[Site], abilities: &[Abilities], may_listen: bool) -> Network {
    let address = |site: &Site| site.address.clone().unwrap_or_default();
    if sites.len() == 1 {
        return Network::None;
    }
    if may_listen {
        let address = address(&sites[0]);
        return Network::Open(address.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']']).into());
    }
    let name = format!("rank-{}", uuid::Uuid::new_v4().simple());
    let peer = |(site, found): (&Site, &Abilities)| Peer {
        address: address(site),
        folder: found.scratch.clone().unwrap_or_default().join(&name),
    };
    Network::Private(sites.iter().zip(abilities).map(peer).collect())
}

/// Divides the rows of `files` among the ranks as evenly as possible.
fn shares(mut files: Vec<(String, u64)>, ranks: usize, whole_files: bool) -> Vec<RankInput> {
    let (mut shares, total, mut start) =
        (vec![RankInput::new(); ranks], files.iter().map(|(_, rows)| rows).sum::<u64>(), 0);
    files.sort_by_key(|(_, rows)| std::cmp::Reverse(*rows));
    for (file, rows) in files {
        if whole_files {
            let least = shares.iter_mut().min_by_key(|share| share.iter().map(|(_, rows)| rows.end).sum::<u64>());
            least.into_iter().for_each(|share| share.push((file.clone(), 0..rows)));
            continue;
        }
        for (share, rank) in shares.iter_mut().zip(0..) {
            let edge = |rank: u64| (total * rank / ranks as u64).clamp(start, start + rows) - start;
            share.extend(Some((file.clone(), edge(rank)..edge(rank + 1))).filter(|(_, rows)| !rows.is_empty()));
        }
        start += rows;
    }
    shares
}
