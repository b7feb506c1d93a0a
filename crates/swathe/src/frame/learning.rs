//! Features and models, from Rust. `docs/models.md` has the functions of a transform and the options of a model.

use std::path::Path;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use swathe_ml::{Fit, ModelOptions, Scoring, Split, Stored, Training};

use crate::session::StatementSource;
use crate::{DataFrame, Execution, Result, Session};
use swathe_sql::{BoundStatement, transform_list};

/// Features that have not been fitted, from [`DataFrame::create_features`]. Await it.
#[derive(Debug)]
#[must_use = "nothing is fitted until this is awaited"]
pub struct CreateFeatures {
    session: Session,
    fit: Result<Fit>,
}

/// A model that has not been trained, from [`DataFrame::create_model`]. Await it.
#[derive(Debug)]
#[must_use = "nothing is trained until this is awaited"]
pub struct CreateModel {
    session: Session,
    training: Result<Training>,
}

fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().to_string_lossy().into_owned()
}

impl DataFrame {
    fn fit(self, target: String) -> (Session, Fit) {
        (self.session, Fit { target, replaces: false, transform: Vec::new(), rows: self.inner.into_unoptimized_plan() })
    }

    /// Learns `transform`, the list of `CREATE FEATURES` in SQL, from these rows, and stores it at `target`.
    pub fn create_features(self, target: impl AsRef<Path>, transform: &str) -> CreateFeatures {
        let (session, fit) = self.fit(text(target));
        CreateFeatures {
            session,
            fit: transform_list(transform).map(|transform| Fit { transform, ..fit }).map_err(Into::into),
        }
    }

    /// Trains a model of the column `label` on these rows, and stores it at `target`.
    pub fn create_model(self, target: impl AsRef<Path>, label: &str) -> CreateModel {
        let (session, fit) = self.fit(text(target));
        let training = Training { fit, options: ModelOptions::default(), validation: None, wants_gpu: false };
        CreateModel { session, training: Ok(training) }.option("label", label)
    }

    async fn with_stored(
        self,
        location: String,
        plan: impl FnOnce(Stored, SessionState, LogicalPlan) -> BoxFuture<'static, datafusion::error::Result<LogicalPlan>>
        + Send
        + 'static,
    ) -> Result<Self> {
        let (state, rows) = self.inner.into_parts();
        let plan = self.session.threads().run(async move { plan(Stored::open(&location)?, state, rows).await }).await?;
        Ok(self.session.frame(plan))
    }

    /// Applies the features stored at `features` to these rows.
    pub async fn transform(self, features: impl AsRef<Path>) -> Result<Self> {
        self.transform_keeping(features, &[]).await
    }

    /// The same, with the columns in `keep` before the features, so that they can be joined back.
    pub async fn transform_keeping(self, features: impl AsRef<Path>, keep: &[&str]) -> Result<Self> {
        let keep = Vec::from_iter(keep.iter().map(ToString::to_string));
        self.with_stored(text(features), |stored, state, rows| {
            async move { stored.transform(&state, rows, false, &keep).await }.boxed()
        })
        .await
    }

    /// Like [`transform`](Self::transform), for the rows that the features were fitted on. They get out-of-fold target
    /// encodings.
    pub async fn transform_training(self, features: impl AsRef<Path>) -> Result<Self> {
        self.with_stored(text(features), |stored, state, rows| {
            async move { stored.transform(&state, rows, true, &[]).await }.boxed()
        })
        .await
    }

    /// Adds the column `prediction`, from the model stored at `model`.
    pub async fn predict(self, model: impl AsRef<Path>) -> Result<Self> {
        self.scored(text(model), Scoring::default()).await
    }

    /// The same, with a column `contributions` that has each feature's share of the prediction.
    pub async fn predict_with_contributions(self, model: impl AsRef<Path>) -> Result<Self> {
        self.scored(text(model), Scoring { contributions: true, ..Scoring::default() }).await
    }

    async fn scored(self, model: String, how: Scoring) -> Result<Self> {
        self.with_stored(model, |stored, state, rows| async move { stored.predict(&state, rows, &how).await }.boxed())
            .await
    }

    /// Evaluates the model on these rows. The result is one row, with the metrics that suit its objective.
    pub async fn evaluate(self, model: impl AsRef<Path>) -> Result<Self> {
        self.with_stored(text(model), |stored, state, rows| async move { stored.evaluate(&state, rows).await }.boxed())
            .await
    }

    /// Adds the column `split`, which is `train` and `validation` for those shares, and `test` for the rest.
    /// Rows that agree in the columns `by` stay together; with none, those that agree in all.
    pub fn split(self, train: f64, validation: f64, seed: u32, by: &[&str]) -> Result<Self> {
        let how = Split { train, validation, seed, by: by.iter().map(ToString::to_string).collect() };
        Ok(self.session.frame(swathe_ml::split(self.inner.into_unoptimized_plan(), &how)?))
    }
}

impl Session {
    /// A row for each choice of options that was tried for a model, the best first.
    pub async fn cross_validation(&self, model: impl AsRef<Path>) -> Result<DataFrame> {
        let model = text(model);
        Ok(self.frame(self.threads().run(async move { Stored::open(&model)?.cross_validation() }).await?))
    }

    /// A model's booster, as the bytes that XGBoost's own packages load.
    pub async fn booster(&self, model: impl AsRef<Path>) -> Result<Vec<u8>> {
        let model = text(model);
        Ok(self.threads().run(async move { Stored::open(&model)?.booster() }).await?)
    }

    /// A row for each of a model's features, the most important first.
    pub async fn feature_importance(&self, model: impl AsRef<Path>) -> Result<DataFrame> {
        let model = text(model);
        Ok(self.frame(self.threads().run(async move { Stored::open(&model)?.feature_importance() }).await?))
    }
}

impl CreateFeatures {
    /// Replaces features that are at the target.
    pub fn or_replace(self) -> Self {
        Self { fit: self.fit.map(|fit| Fit { replaces: true, ..fit }), ..self }
    }
}

impl CreateModel {
    fn with(self, change: impl FnOnce(&mut Training) -> datafusion::error::Result<()>) -> Self {
        Self { training: self.training.and_then(|mut training| Ok(change(&mut training).map(|()| training)?)), ..self }
    }

    /// The list of `TRANSFORM`, in SQL. Without it, each column is a feature.
    pub fn transform(self, transform: &str) -> Self {
        self.with(|training| transform_list(transform).map(|items| training.fit.transform = items))
    }

    /// One of the `OPTIONS`, such as `objective` or `rounds`.
    pub fn option(self, name: &str, value: impl ToString) -> Self {
        self.with(|training| training.options.set(name, &value.to_string()))
    }

    /// Tries each of `values` for an option, in every combination with other such options, and trains with the best.
    pub fn search(self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.with(|training| training.options.search(name, values.into_iter().map(|value| value.to_string()).collect()))
    }

    /// Rows on which the metric is measured after each round.
    pub fn validation(self, rows: DataFrame) -> Self {
        self.with(|training| Ok(rows.inner.into_unoptimized_plan()).map(|rows| training.validation = Some(rows)))
    }

    /// Replaces a model that is at the target, once the new one is whole.
    pub fn or_replace(self) -> Self {
        self.with(|training| Ok(true).map(|replaces| training.fit.replaces = replaces))
    }

    /// Starts training, with progress and metrics.
    pub fn start(self) -> Result<Execution> {
        Ok(Execution::start(
            &self.session,
            StatementSource::Bound(Box::new(BoundStatement::Model(Box::new(self.training?))), None),
        ))
    }
}

impl IntoFuture for CreateFeatures {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            Execution::start(&self.session, StatementSource::Bound(Box::new(BoundStatement::Features(self.fit?)), None))
                .next_batch()
                .await
                .map(drop)
        })
    }
}

impl IntoFuture for CreateModel {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.start()?.next_batch().await.map(drop) })
    }
}
