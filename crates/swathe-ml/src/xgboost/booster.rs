use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::slice::from_raw_parts;

use datafusion::error::Result;

use super::Matrix;
use super::library::{Handle, Text, call, read_text, text};
use super::matrix::interface;

/// An XGBoost model. Memory that a call returns is valid only until the thread's next call, so it is copied at once.
pub(crate) struct Booster(Handle);

// SAFETY: a booster belongs to no thread, and XGBoost lets several predict with trees at once, which is all that
// `&self` allows.
unsafe impl Send for Booster {}
// SAFETY: as above.
unsafe impl Sync for Booster {}

/// What a prediction gives for each row and class.
#[derive(Clone, Copy)]
pub(crate) enum Output {
    Value = 0,
    Margin = 1,
    /// Each feature's SHAP value, and then the bias. Their sum is the margin.
    Contributions = 2,
}

impl Booster {
    /// The booster caches its predictions for `matrices` between rounds.
    pub fn new(matrices: &[&Matrix], settings: &[(String, String)]) -> Result<Self> {
        let (mut booster, matrices) = (Self(null_mut()), matrices.iter().map(|matrix| matrix.0).collect::<Vec<_>>());
        // SAFETY: it takes a share in each matrix.
        unsafe {
            call!(XGBoosterCreate(matrices.as_ptr() => *const Handle, matrices.len() as u64 => u64, &mut booster.0 => *mut Handle))
        }?;
        settings.iter().try_for_each(|(name, value)| booster.set(name, value)).map(|()| booster)
    }

    pub fn load(bytes: &[u8]) -> Result<Self> {
        let mut booster = Self::resume(bytes, &[], &[("nthread".into(), "1".into())])?;
        booster.configure().map(|()| booster)
    }

    /// As [`Self::new`], with the trees of a saved model.
    pub fn resume(bytes: &[u8], matrices: &[&Matrix], settings: &[(String, String)]) -> Result<Self> {
        let mut booster = Self::new(matrices, &[])?;
        // SAFETY: the bytes are parsed during the call.
        unsafe {
            call!(XGBoosterLoadModelFromBuffer(booster.0 => Handle, bytes.as_ptr() => *const u8, bytes.len() as u64 => u64))
        }?;
        settings.iter().try_for_each(|(name, value)| booster.set(name, value)).map(|()| booster)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, value) = (text(name)?, text(value)?);
        // SAFETY: both are copied.
        unsafe { call!(XGBoosterSetParam(self.0 => Handle, name.as_ptr() => Text, value.as_ptr() => Text)) }
    }

    pub fn set_feature_names(&mut self, names: &[String]) -> Result<()> {
        let names = names.iter().map(text).collect::<Result<Vec<_>>>()?;
        let pointers: Vec<Text> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: that many names are copied.
        unsafe {
            call!(XGBoosterSetStrFeatureInfo(self.0 => Handle, c"feature_name".as_ptr() => Text, pointers.as_ptr() => *const Text, pointers.len() as u64 => u64))
        }
    }

    /// Makes XGBoost read its settings now.
    pub fn configure(&mut self) -> Result<()> {
        // SAFETY: it only sets the two values.
        unsafe { call!(XGBoosterSaveJsonConfig(self.0 => Handle, &mut 0 => *mut u64, &mut null() => *mut Text)) }
    }

    pub fn update(&mut self, round: usize, training: &Matrix) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(XGBoosterUpdateOneIter(self.0 => Handle, round as c_int => c_int, training.0 => Handle)) }
    }

    /// The name and value of the last metric. XGBoost combines the values of all ranks.
    pub fn evaluate(&mut self, round: usize, rows: &Matrix) -> Result<Option<(String, f64)>> {
        let mut line: Text = null();
        // SAFETY: there is one matrix, and one name.
        let line = unsafe {
            call!(XGBoosterEvalOneIter(
                self.0 => Handle, round as c_int => c_int, &rows.0 => *const Handle, &c"rows".as_ptr() => *const Text, 1 => u64, &mut line => *mut Text
            ))?;
            read_text(line)
        };
        let last = line.rsplit_once("\trows-").and_then(|(_, last)| last.rsplit_once(':'));
        Ok(last.map(|(name, value)| (name.to_string(), value.parse().unwrap_or(f64::NAN))))
    }

    pub fn predict_matrix(&self, rows: &Matrix, output: Output) -> Result<Vec<f32>> {
        let settings = text(serde_json::json!({
            "type": output as u8, "training": false, "iteration_begin": 0, "iteration_end": 0, "strict_shape": true
        }))?;
        let (mut shape, mut dimensions, mut found) = (null(), 0, null());
        // SAFETY: both handles are live, and it gives as many results as their shape says.
        unsafe {
            call!(XGBoosterPredictFromDMatrix(
                self.0 => Handle, rows.0 => Handle, settings.as_ptr() => Text, &mut shape => *mut *const u64,
                &mut dimensions => *mut u64, &mut found => *mut *const f32
            ))?;
            Ok(from_raw_parts(found, from_raw_parts(shape, dimensions as usize).iter().product::<u64>() as usize)
                .to_vec())
        }
    }

    pub fn first_rounds(&mut self, rounds: usize) -> Result<Self> {
        let mut first = Self(null_mut());
        // SAFETY: it makes a booster of its own.
        unsafe {
            call!(XGBoosterSlice(self.0 => Handle, 0 => c_int, rounds as c_int => c_int, 1 => c_int, &mut first.0 => *mut Handle))
        }?;
        Ok(first)
    }

    pub fn save(&mut self) -> Result<Vec<u8>> {
        let (mut length, mut bytes) = (0, null());
        // SAFETY: it gives that many bytes.
        unsafe {
            call!(XGBoosterSaveModelToBuffer(self.0 => Handle, cr#"{"format": "ubj"}"#.as_ptr() => Text, &mut length => *mut u64, &mut bytes => *mut *const u8))?;
            Ok(from_raw_parts(bytes, length as usize).to_vec())
        }
    }

    /// Returns each feature's importance of the type `kind`, over all trees.
    pub fn scores(&mut self, kind: &str, features: usize) -> Result<Vec<f64>> {
        let settings = text(serde_json::json!({ "importance_type": kind, "feature_map": "" }))?;
        let (mut count, mut names, mut values, mut scores) = (0, null(), null(), vec![0.0; features]);
        // SAFETY: for trees, it gives one name and one score for each feature that is used.
        unsafe {
            call!(XGBoosterFeatureScore(
                self.0 => Handle, settings.as_ptr() => Text, &mut count => *mut u64, &mut names => *mut *const Text, &mut 0 => *mut u64,
                &mut null() => *mut *const u64, &mut values => *mut *const f32
            ))?;
            for used in 0..count as usize {
                let position = read_text(*names.add(used)).trim_start_matches('f').parse::<usize>().ok();
                position
                    .and_then(|position| scores.get_mut(position))
                    .into_iter()
                    .for_each(|score| *score = f64::from(*values.add(used)));
            }
        }
        Ok(scores)
    }

    /// Predicts for each row of `values`, which holds rows of `width` features one after another.
    pub fn predict(&self, values: &[f32], width: usize) -> Result<Vec<f32>> {
        let settings = cr#"{"type": 0, "training": false, "iteration_begin": 0, "iteration_end": 0, "missing": NaN, "strict_shape": true, "cache_id": 0}"#;
        let (values, mut shape, mut dimensions, mut found) = (interface(values, 'f', width)?, null(), 0, null());
        // SAFETY: the values are read during the call, and it gives as many results as their shape says.
        unsafe {
            call!(XGBoosterPredictFromDense(
                self.0 => Handle, values.as_ptr() => Text, settings.as_ptr() => Text, null_mut() => Handle, &mut shape => *mut *const u64,
                &mut dimensions => *mut u64, &mut found => *mut *const f32
            ))?;
            Ok(from_raw_parts(found, from_raw_parts(shape, dimensions as usize).iter().product::<u64>() as usize)
                .to_vec())
        }
    }
}

impl Drop for Booster {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and a null one is only refused.
        let _ = unsafe { call!(XGBoosterFree(self.0 => Handle)) };
    }
}
