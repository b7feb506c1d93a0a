use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use swathe_core::fail;

const MAX_ROUNDS: usize = 1_000_000;
/// XGBoost's options that Swathe sets itself or cannot support, each with advice for the error message.
const RESERVED_OPTIONS: [(&str, &str); 7] = [
    ("n_estimators", "use rounds"),
    ("num_boost_round", "use rounds"),
    ("nthread", "use --threads"),
    ("n_jobs", "use --threads"),
    ("validate_parameters", "options are always checked"),
    ("verbosity", "warnings are always reported"),
    ("process_type", "use continue_from"),
];

const MAX_CANDIDATES: usize = 1000;
/// These decide which rows are stored for the ranks, or what their metric means, and so cannot be searched.
const FIXED_OPTIONS: [&str; 9] =
    ["label", "weight", "qid", "objective", "num_class", "eval_metric", "device", "folds", "continue_from"];

/// The OPTIONS of `CREATE MODEL`.
#[derive(Clone, Debug)]
pub struct ModelOptions {
    pub(super) label: Option<String>,
    pub(super) weight: Option<String>,
    pub(super) group: Option<String>,
    pub(super) rounds: usize,
    pub(super) early_stopping_rounds: Option<usize>,
    /// Whether `device` asks for a GPU.
    pub(super) cuda: Option<bool>,
    pub(super) folds: Option<usize>,
    /// The path of the model whose trees are added to.
    pub(super) continues: Option<String>,
    /// The options for which several values are tried, with those.
    pub(super) searched: Vec<(String, Vec<String>)>,
    /// The options that are passed on to XGBoost.
    pub(super) settings: Vec<(String, String)>,
}

impl Default for ModelOptions {
    fn default() -> Self {
        Self {
            label: None,
            weight: None,
            group: None,
            rounds: 100,
            early_stopping_rounds: None,
            cuda: None,
            folds: None,
            continues: None,
            searched: Vec::new(),
            settings: Vec::new(),
        }
    }
}

impl ModelOptions {
    /// Sets an option. One that Swathe does not know is passed to XGBoost, which checks it before any row is read.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = |expected: &str| plan_datafusion_err!("the option {name} is '{value}', and must be {expected}");
        let count = || {
            value
                .parse()
                .ok()
                .filter(|count| (1..=MAX_ROUNDS).contains(count))
                .ok_or_else(|| invalid("a whole number from 1 to a million"))
        };
        let name = name.to_ascii_lowercase();
        match name.as_str() {
            "label" => self.label = Some(value.into()),
            "weight" => self.weight = Some(value.into()),
            "qid" => self.group = Some(value.into()),
            "rounds" => self.rounds = count()?,
            "folds" => {
                self.folds =
                    Some(count().ok().filter(|folds| (2..=20).contains(folds)).ok_or_else(|| invalid("from 2 to 20"))?)
            }
            "continue_from" => self.continues = Some(value.into()),
            "early_stopping_rounds" => self.early_stopping_rounds = Some(count()?),
            "device" => {
                self.cuda = Some(
                    ["cpu", "cuda", "gpu"]
                        .iter()
                        .position(|known| *known == value)
                        .ok_or_else(|| invalid("'cpu' or 'cuda'"))?
                        > 0,
                )
            }
            "booster" if value == "gblinear" => return Err(invalid("a booster of trees")),
            "tree_method" if !["hist", "auto"].contains(&value) => {
                return Err(invalid("'hist', which is the one that reads a quantile matrix"));
            }
            "eval_metric" => {
                self.settings.extend(value.split(',').map(|metric| (name.clone(), metric.trim().to_string())))
            }
            _ => match RESERVED_OPTIONS.iter().find(|(taken, _)| *taken == name) {
                Some((_, instead)) => return plan_err!("there is no option {name}; {instead}"),
                None if self.setting(&name).is_some() => return plan_err!("the option {name} is given twice"),
                None => self.settings.push((name, value.into())),
            },
        }
        Ok(())
    }

    /// Has each of `values` tried for an option, in every combination with those of other such options.
    pub fn search(&mut self, name: &str, values: Vec<String>) -> Result<()> {
        let name = name.to_ascii_lowercase();
        if FIXED_OPTIONS.contains(&name.as_str()) || values.is_empty() {
            return plan_err!(
                "the option {name} takes one value; a list is for rounds and for XGBoost's options of trees"
            );
        }
        if self.searched.iter().any(|(known, _)| *known == name) {
            return plan_err!("the option {name} is given twice");
        }
        self.searched.push((name, values));
        if self.searched.iter().map(|(_, values)| values.len()).product::<usize>() > MAX_CANDIDATES {
            return fail!(
                LimitExceeded,
                "the lists of options make more than {MAX_CANDIDATES} combinations, which is the limit"
            );
        }
        Ok(())
    }

    /// Each combination of the searched values, in words and as options.
    pub(super) fn candidates(&self) -> Result<Vec<(String, Self)>> {
        let mut all = vec![(Vec::new(), self.clone())];
        for (name, values) in &self.searched {
            let with = |((mut words, mut options), value): ((Vec<String>, Self), &String)| {
                words.push(format!("{name} = {value}"));
                options.set(name, value).map(|()| (words, options))
            };
            all = all
                .iter()
                .flat_map(|one| values.iter().map(|value| (one.clone(), value)))
                .map(with)
                .collect::<Result<_>>()?;
        }
        Ok(all.into_iter().map(|(words, options)| (words.join(", "), options)).collect())
    }

    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn objective(&self) -> &str {
        self.setting("objective").unwrap_or("reg:squarederror")
    }

    /// The last `eval_metric`, which is the one that is measured, without any parameter.
    pub(super) fn metric(&self) -> Option<&str> {
        let (_, metric) = self.settings.iter().rfind(|(name, _)| name == "eval_metric")?;
        metric.trim_end_matches('-').split('@').next()
    }

    pub(super) fn max_bin(&self) -> usize {
        self.setting("max_bin").and_then(|bins| bins.parse().ok()).unwrap_or(256)
    }

    /// Whether XGBoost's result would depend on how the rows are divided among ranks. It averages the ranks' quantiles
    /// for a leaf, takes a Cox model's risk sets from one rank, and with no groups ranks each rank's rows as one.
    pub(super) fn needs_one_rank(&self) -> bool {
        matches!(self.objective(), "reg:absoluteerror" | "reg:quantileerror" | "survival:cox")
            || matches!(self.metric(), Some("ams" | "cox-nloglik"))
            || (self.group.is_none() && matches!(self.metric(), Some("ndcg" | "map" | "pre")))
    }
}
