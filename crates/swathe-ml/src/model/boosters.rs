//! The stored boosters that this process has loaded to predict with.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use parking_lot::Mutex;
use swathe_core::fail;

use crate::xgboost::{Booster, Version, dense, loaded_version};

const KEPT_BOOSTERS: usize = 8;

/// Refuses the booster in `file` if a later XGBoost than this process's trained it.
pub(super) fn check_version(file: &str, trained_by: Option<Version>) -> Result<()> {
    let own = loaded_version()?;
    match trained_by.filter(|trained_by| trained_by.release() > own.release()) {
        Some(needed @ Version(major, minor, _)) => fail!(
            Unsupported,
            "the model at '{}' was trained by XGBoost {needed}, and the {own} that is installed would predict wrongly \
             with it; run `pip install 'xgboost-cpu>={major}.{minor}'`, or train it again",
            file.rsplitn(3, '/').last().unwrap_or(file)
        ),
        None => Ok(()),
    }
}

/// Loads a booster, or takes it from a cache. The cache cannot go stale, since each version has its own file.
fn booster(file: &str) -> Result<Arc<Booster>> {
    type Kept = VecDeque<(String, Arc<Booster>)>;
    static KEPT: LazyLock<Mutex<Kept>> = LazyLock::new(Mutex::default);
    let mut kept = KEPT.lock();
    if let Some((_, booster)) = kept.iter().find(|(known, _)| known == file) {
        return Ok(Arc::clone(booster));
    }
    let bytes = swathe_table::read_file(file)?;
    check_version(file, Version::of_booster(&bytes))?;
    let booster = Arc::new(Booster::load(&bytes)?);
    kept.push_front((file.to_string(), Arc::clone(&booster)));
    kept.truncate(KEPT_BOOSTERS);
    Ok(booster)
}

/// The booster that the `arguments` of a prediction name, their features as rows, and the number of those features.
pub(super) fn booster_and_rows(arguments: &[ColumnarValue], rows: usize) -> Result<(Arc<Booster>, Vec<f32>, usize)> {
    let [ColumnarValue::Scalar(file), ColumnarValue::Scalar(version), features @ ..] = arguments else {
        return exec_err!("a model's file is a constant");
    };
    check_version(&file.to_string(), version.to_string().try_into().ok())?;
    let features = features.iter().map(|feature| feature.to_array(rows)).collect::<Result<Vec<_>>>()?;
    Ok((booster(&file.to_string())?, dense(&features, rows), features.len()))
}
