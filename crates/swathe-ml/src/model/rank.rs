//! The work of one rank: it checks the settings, or loads its rows and trains. All of this code blocks its thread.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::partition::partition;
use datafusion::arrow::datatypes::{DataType, Float32Type};
use datafusion::common::{exec_err, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use swathe_table::{read_file, write_file};

use super::auc::{self, Curve};
use super::orders::{Abilities, Checkpoint, Network, Orders, Outcome, RankInput, Report, Train, goodness};
use crate::xgboost::{
    Block, Blocks, Booster, Communicator, FIRST_HOST, Matrix, OpenTunnel, Output, Tracker, capture_warnings, dense,
    has_feature, keep_private, loaded_version,
};

const BLOCK_VALUES: usize = 8 << 20;
/// Without a validation set the metric is only displayed, so it is computed once in this many rounds.
const ROUNDS_PER_METRIC: usize = 10;
/// Between checkpoints, training goes on for at least this long, and this many times as long as the last took to write.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
const TRAINING_PER_CHECKPOINT: u32 = 50;

/// Sends a report to the client. It fails once the client has stopped listening.
pub(super) type Reporter<'a> = &'a dyn Fn(Report) -> Result<()>;

/// The process in which a rank runs.
pub(super) struct Process {
    pub threads: usize,
    /// If it is a child process, its parent's scratch folder and the way to other workers.
    pub worker: Option<(PathBuf, OpenTunnel)>,
}

pub(super) fn run(orders: Orders, process: Process, send_report: Reporter) -> Result<()> {
    let warnings = capture_warnings()?;
    match orders {
        Orders::Check(settings) => {
            let accepts = |settings: &[(String, String)]| {
                let own = [("validate_parameters", "1"), ("num_feature", "1")]
                    .map(|(name, value)| (name.into(), value.into()));
                Booster::new(&[], &[settings, &own].concat())?.configure()
            };
            if let Err(error) = accepts(&settings) {
                // XGBoost's messages do not always name the option, so try leaving out each in turn.
                let is_at_fault =
                    |position: &usize| accepts(&[&settings[..*position], &settings[position + 1..]].concat()).is_ok();
                let Some((name, value)) = (0..settings.len()).find(is_at_fault).map(|position| &settings[position])
                else {
                    return Err(error);
                };
                return plan_err!(
                    "the option {name} = '{value}' is refused. {}",
                    error.message().replace(" Objective candidate:", ",")
                );
            }
            // XGBoost's warning reads `Parameters: { "a", "b" } are not used.`
            let warnings = warnings();
            let unused = warnings
                .iter()
                .filter_map(|warning| Some(warning.split_once("Parameters: { ")?.1.split_once(" } are not used")?.0));
            // Older versions need `num_feature`, which is given above, and 3.5 does not use it.
            let mut unused: Vec<_> =
                unused.flat_map(|names| names.split(", ")).filter(|name| *name != "\"num_feature\"").collect();
            unused.sort_unstable();
            unused.dedup();
            if !unused.is_empty() {
                let unused = unused.join(", ");
                return plan_err!(
                    "neither Swathe nor XGBoost, with this objective, has the option {unused}; check its spelling"
                );
            }
            send_report(Report::Ready(Abilities {
                xgboost: loaded_version()?,
                has_cuda: has_feature("USE_CUDA")?,
                has_nccl: has_feature("USE_NCCL")?,
                scratch: process.worker.map(|(scratch, _)| scratch),
            }))
        }
        Orders::Train(mut orders) => {
            let tracker_host = match (&orders.network, process.worker) {
                (Network::None, _) => None,
                (Network::Open(host), _) => Some(host.clone()),
                (Network::Private(peers), Some((_, open_tunnel))) => {
                    keep_private(orders.rank, peers.clone(), open_tunnel)?;
                    Some(FIRST_HOST.to_string())
                }
                (Network::Private(_), None) => return internal_err!("only a worker's child can have peers"),
            };
            let mut tracker = None;
            if let Some(host) = tracker_host.filter(|_| orders.rank == 0) {
                let (started, address) = Tracker::start(&host, orders.ranks)?;
                send_report(Report::Tracker(address.clone()))?;
                (tracker, orders.tracker) = (Some(started), Some(address));
            }
            let address = orders.tracker.take();
            let peers = address.map(|address| Communicator::join(address, orders.rank, orders.ranks)).transpose()?;
            let outcome = train(&orders, process.threads, peers.as_ref(), send_report)?;
            peers.map_or(Ok(()), Communicator::leave)?;
            tracker.map_or(Ok(()), Tracker::wait)?;
            // XGBoost also logs each rank that joins, which is not a warning for the user.
            warnings()
                .into_iter()
                .filter(|warning| !warning.contains("got rank"))
                .try_for_each(|warning| send_report(Report::Warning(warning)))?;
            send_report(Report::Done(outcome))
        }
    }
}

/// The name and value of the metric, over the `rows` of all ranks.
fn measure(
    booster: &mut Booster,
    round: usize,
    rows: &Matrix,
    orders: &Train,
    peers: Option<&Communicator>,
) -> Result<Option<(String, f64)>> {
    let Some((name, peers)) = orders.area_metric.as_ref().zip(peers) else { return booster.evaluate(round, rows) };
    // This objective predicts a class, but its metrics are of probabilities.
    let needs_softmax = orders.settings.iter().any(|(name, value)| name == "objective" && value == "multi:softmax");
    let (mut scores, labels) =
        (booster.predict_matrix(rows, if needs_softmax { Output::Margin } else { Output::Value })?, rows.get("label")?);
    if needs_softmax {
        auc::softmax(&mut scores, labels.len());
    }
    let curve = if name == "auc" { Curve::Roc } else { Curve::PrecisionRecall };
    Ok(Some((name.clone(), auc::area(curve, &scores, &labels, &rows.get("weight")?, peers)?)))
}

/// Gives the file's name, which is new, since a rank that was given up for lost may still be writing.
fn save(booster: &mut Booster, orders: &Train) -> Result<String> {
    let file = format!("{}.ubj", uuid::Uuid::new_v4().simple());
    write_file(&format!("{}/{file}", orders.scratch), booster.save()?).map(|()| file)
}

fn train(orders: &Train, threads: usize, peers: Option<&Communicator>, send_report: Reporter) -> Result<Outcome> {
    let matrix = |share: &RankInput, training: Option<&Matrix>| {
        let mut rows = BlockReader {
            share,
            features: orders.categorical.len(),
            next: 0,
            batches: None,
            groups: QueryGroups::default(),
            passes: 0,
            send_report,
        };
        let matrix = Matrix::new(&mut rows, &orders.categorical, orders.max_bin as u32, threads, training)?;
        if !rows.groups.sizes.is_empty() {
            matrix.set("group", &rows.groups.sizes, 'u')?;
        }
        if !rows.groups.weights.is_empty() {
            matrix.set("weight", &rows.groups.weights, 'f')?;
        }
        Result::<_>::Ok(matrix)
    };
    let training = matrix(&orders.training, None)?;
    let validation =
        (!orders.validation.is_empty()).then(|| matrix(&orders.validation, Some(&training))).transpose()?;
    // Only the last metric is reported, so no other is measured.
    let (mut metrics, mut settings): (Vec<_>, Vec<_>) =
        orders.settings.iter().cloned().partition(|(name, _)| name == "eval_metric");
    settings.extend(metrics.pop().into_iter().chain([("nthread".into(), threads.to_string())]));
    let matrices: Vec<_> = [&training].into_iter().chain(&validation).collect();
    let mut booster = match &orders.resumes {
        Some(from) => Booster::resume(&read_file(&format!("{}/{}", orders.scratch, from.file))?, &matrices, &settings)?,
        None => Booster::new(&matrices, &settings)?,
    };
    let mut checkpoint_due = Instant::now() + CHECKPOINT_INTERVAL;

    // A metric is the same on every rank, so all stop in the same round.
    let (mut outcome, mut best, mut made) = match orders.resumes.clone() {
        Some(from) => (from.best, from.best_score.unwrap_or(f64::NEG_INFINITY), from.made),
        None => (Outcome::default(), f64::NEG_INFINITY, 0),
    };
    while made < orders.rounds && orders.early_stopping_rounds.is_none_or(|patience| made < outcome.rounds + patience) {
        booster.update(made, &training)?;
        made += 1;
        let is_due = validation.is_some() || made % ROUNDS_PER_METRIC == 0 || made == orders.rounds;
        let rows = validation.as_ref().unwrap_or(&training);
        let metric = if is_due { measure(&mut booster, made - 1, rows, orders, peers)? } else { None };
        let score = metric.as_ref().map(|(name, value)| goodness(name, *value));
        let finite = metric.clone().filter(|(_, value)| value.is_finite());
        let metric = metric.map(|(name, value)| {
            format!("{} {name} {value:.5}", if validation.is_some() { "validation" } else { "training" })
        });
        if orders.early_stopping_rounds.is_none() || made == 1 || score.is_some_and(|score| score > best) {
            outcome.score = finite;
            (outcome.rounds, outcome.metric, best) =
                (made, metric.clone(), score.unwrap_or(best).max(f64::NEG_INFINITY));
        }
        send_report(Report::Round(made, metric))?;
        if orders.rank == 0 && Instant::now() >= checkpoint_due {
            let (started, file) = (Instant::now(), save(&mut booster, orders)?);
            let best_score = best.is_finite().then_some(best);
            send_report(Report::Checkpoint(Checkpoint { file, made, best: outcome.clone(), best_score }))?;
            checkpoint_due = Instant::now() + CHECKPOINT_INTERVAL.max(TRAINING_PER_CHECKPOINT * started.elapsed());
        }
    }

    if orders.early_stopping_rounds.is_some() && !best.is_finite() {
        return exec_err!(
            "early stopping cannot choose a round, since none had a finite metric ({}); an AUC needs validation rows \
             of every class. Change the validation rows or eval_metric",
            outcome.metric.as_deref().unwrap_or("there is no metric")
        );
    }

    let mut booster = if outcome.rounds < made { booster.first_rounds(outcome.rounds)? } else { booster };
    let features = orders.categorical.len();
    // Scores are told apart by the names that XGBoost gives to features which have none.
    booster.set_feature_names(&[])?;
    (outcome.splits, outcome.total_gain) =
        (booster.scores("weight", features)?, booster.scores("total_gain", features)?);
    if orders.rank == 0 {
        booster.set_feature_names(&orders.names)?;
        outcome.file = save(&mut booster, orders)?;
    }
    Ok(Outcome { rows: orders.training.iter().map(|(_, rows)| rows.end - rows.start).sum(), ..outcome })
}

/// The query groups of a ranking model. Each lies within one file, and has the weight of its first row.
#[derive(Default)]
struct QueryGroups {
    sizes: Vec<u32>,
    weights: Vec<f32>,
    last: Option<ArrayRef>,
}

struct BlockReader<'a> {
    share: &'a RankInput,
    features: usize,
    next: usize,
    batches: Option<ParquetRecordBatchReader>,
    groups: QueryGroups,
    /// How many passes over the rows have reached the end.
    passes: usize,
    send_report: Reporter<'a>,
}

impl BlockReader<'_> {
    fn block(&mut self, batch: &RecordBatch) -> Result<Block> {
        let floats = |name: &str| {
            let column = batch.column_by_name(name).map(|column| cast(column, &DataType::Float32)).transpose()?;
            Result::<_>::Ok(column.map(|column| column.as_primitive::<Float32Type>().values().to_vec()))
        };
        let (keys, weights) = (batch.column_by_name("qid"), floats("weight")?);
        if let Some(keys) = keys.filter(|_| self.passes == 0) {
            let QueryGroups { sizes, weights: by_group, last } = &mut self.groups;
            for run in partition(&[Arc::clone(keys)])?.ranges() {
                let key = keys.slice(run.start, 1);
                if last.as_ref() != Some(&key) {
                    sizes.push(0);
                    by_group.extend(weights.as_ref().map(|weights| weights[run.start]));
                }
                sizes.last_mut().into_iter().for_each(|size| *size += run.len() as u32);
                *last = Some(key);
            }
        }
        let features = batch.columns()[..self.features].iter().map(|column| cast(column, &DataType::Float32));
        let values = dense(&features.collect::<Result<Vec<_>, _>>()?, batch.num_rows());
        Ok(Block { values, labels: floats("label")?.unwrap_or_default(), weights: weights.filter(|_| keys.is_none()) })
    }
}

impl Blocks for BlockReader<'_> {
    fn rewind(&mut self) {
        (self.next, self.batches) = (0, None);
        if self.passes == 0 {
            self.groups = QueryGroups::default();
        }
    }

    fn next(&mut self) -> Result<Option<Block>> {
        (self.send_report)(Report::Round(0, None))?;
        loop {
            if let Some(batch) = self.batches.as_mut().and_then(Iterator::next) {
                return self.block(&batch?).map(Some);
            }
            let Some((file, rows)) = self.share.get(self.next) else {
                self.passes += 1;
                return Ok(None);
            };
            self.batches = None;
            let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(read_file(file)?))?
                .with_batch_size(BLOCK_VALUES.div_ceil(self.features));
            self.batches =
                Some(reader.with_offset(rows.start as usize).with_limit((rows.end - rows.start) as usize).build()?);
            self.next += 1;
        }
    }
}
