//! XGBoost's quantile matrix, which stores each value as the number of its bin. It is built in several passes over a
//! stream of blocks.

use std::ffi::{CString, c_int};
use std::ptr::null_mut;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::Float32Type;
use datafusion::error::{DataFusionError, Result};

use super::library::{Handle, Text, call, text};

/// One batch of rows, in the layout that XGBoost reads.
pub(crate) struct Block {
    /// Row by row, with NaN for what is missing.
    pub values: Vec<f32>,
    pub labels: Vec<f32>,
    pub weights: Option<Vec<f32>>,
}

pub(crate) trait Blocks {
    fn rewind(&mut self);
    fn next(&mut self) -> Result<Option<Block>>;
}

pub(crate) struct Matrix(pub(super) Handle);

struct Feed<'a> {
    blocks: &'a mut dyn Blocks,
    proxy: Matrix,
    types: &'a [CString],
    /// The current block. XGBoost reads it in place, so it must live until the next one is requested.
    held: Option<Block>,
    failure: Option<DataFusionError>,
}

/// Transposes columns of 32-bit floats into rows, with NaN for NULL.
pub(crate) fn dense(columns: &[ArrayRef], rows: usize) -> Vec<f32> {
    const TILE_ROWS: usize = 256;
    let mut values = vec![f32::NAN; rows * columns.len()];
    for (tile, start) in values.chunks_mut(TILE_ROWS * columns.len().max(1)).zip((0..).step_by(TILE_ROWS)) {
        for (position, column) in columns.iter().enumerate() {
            let (nulls, column) = (column.nulls(), column.as_primitive::<Float32Type>().values());
            for (row, cell) in (start..).zip(tile[position..].iter_mut().step_by(columns.len())) {
                if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                    *cell = column[row];
                }
            }
        }
    }
    values
}

/// NumPy's array interface, for `values` in rows of `width`.
pub(super) fn interface<T>(values: &[T], kind: char, width: usize) -> Result<CString> {
    let (address, kind) = (values.as_ptr() as usize, format!("<{kind}{}", size_of::<T>()));
    text(
        serde_json::json!({ "data": [address, true], "shape": [values.len() / width, width], "typestr": kind, "version": 3 }),
    )
}

impl Feed<'_> {
    fn advance(&mut self) -> Result<bool> {
        self.held = self.blocks.next()?;
        let Some(block) = &self.held else { return Ok(false) };
        let (values, types) = (
            interface(&block.values, 'f', self.types.len())?,
            self.types.iter().map(|kind| kind.as_ptr()).collect::<Vec<_>>(),
        );
        // SAFETY: the block outlives the proxy's use of it, and the types are copied.
        unsafe {
            call!(XGProxyDMatrixSetDataDense(self.proxy.0 => Handle, values.as_ptr() => Text))?;
            if self.types.iter().any(|kind| kind.as_c_str() == c"c") {
                call!(XGDMatrixSetStrFeatureInfo(self.proxy.0 => Handle, c"feature_type".as_ptr() => Text, types.as_ptr() => *const Text, types.len() as u64 => u64))?;
            }
        }
        self.proxy.set("label", &block.labels, 'f')?;
        block.weights.iter().try_for_each(|weights| self.proxy.set("weight", weights, 'f')).map(|()| true)
    }
}

impl Matrix {
    /// A matrix for validation takes its quantiles from the one for `training`.
    pub fn new(
        blocks: &mut dyn Blocks,
        categorical: &[bool],
        max_bin: u32,
        threads: usize,
        training: Option<&Self>,
    ) -> Result<Self> {
        unsafe extern "C" fn rewind(feed: Handle) {
            // SAFETY: it is the feed below, which nothing else uses during the call.
            unsafe { &mut *feed.cast::<Feed>() }.blocks.rewind();
        }
        unsafe extern "C" fn next(feed: Handle) -> c_int {
            // SAFETY: as above.
            let feed = unsafe { &mut *feed.cast::<Feed>() };
            let advanced = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| feed.advance()));
            let advanced = advanced.unwrap_or_else(|panic| Err(swathe_core::describe_panic(&*panic)));
            c_int::from(advanced.map_err(|error| feed.failure = Some(error)).unwrap_or(false))
        }
        let types: Vec<_> =
            categorical.iter().map(|is_categorical| if *is_categorical { c"c" } else { c"q" }.into()).collect();
        let settings = text(format!(r#"{{"missing": NaN, "nthread": {threads}, "max_bin": {max_bin}}}"#))?;
        let (mut feed, mut matrix) =
            (Feed { blocks, proxy: Self(null_mut()), types: &types, held: None, failure: None }, Self(null_mut()));
        // SAFETY: the callbacks are made only during the second call, on this thread.
        let made = unsafe {
            call!(XGProxyDMatrixCreate(&mut feed.proxy.0 => *mut Handle))?;
            let (proxy, training) = (feed.proxy.0, training.map_or(null_mut(), |training| training.0));
            call!(XGQuantileDMatrixCreateFromCallback(
                (&raw mut feed).cast() => Handle, proxy => Handle, training => Handle, rewind => unsafe extern "C" fn(Handle),
                next => unsafe extern "C" fn(Handle) -> c_int, settings.as_ptr() => Text, &mut matrix.0 => *mut Handle
            ))
        };
        feed.failure.map_or(made, Err).map(|()| matrix)
    }

    /// A plain matrix of `values`, which holds rows of `width` features one after another.
    pub fn of_rows(values: &[f32], width: usize) -> Result<Self> {
        let (values, mut matrix) = (interface(values, 'f', width)?, Self(null_mut()));
        // SAFETY: the values are copied during the call.
        unsafe {
            call!(XGDMatrixCreateFromDense(values.as_ptr() => Text, cr#"{"missing": NaN, "nthread": 1}"#.as_ptr() => Text, &mut matrix.0 => *mut Handle))
        }?;
        Ok(matrix)
    }

    /// The labels or the weights, of which there may be none.
    pub fn get(&self, field: &str) -> Result<Vec<f32>> {
        let (field, mut count, mut values) = (text(field)?, 0, std::ptr::null());
        // SAFETY: it gives that many values, which are copied at once.
        unsafe {
            call!(XGDMatrixGetFloatInfo(self.0 => Handle, field.as_ptr() => Text, &mut count => *mut u64, &mut values => *mut *const f32))?;
            Ok(if count == 0 { Vec::new() } else { std::slice::from_raw_parts(values, count as usize).to_vec() })
        }
    }

    /// `kind` is NumPy's letter for `T`.
    pub fn set<T>(&self, field: &str, values: &[T], kind: char) -> Result<()> {
        let (field, values) = (text(field)?, interface(values, kind, 1)?);
        // SAFETY: the values are copied during the call.
        unsafe {
            call!(XGDMatrixSetInfoFromInterface(self.0 => Handle, field.as_ptr() => Text, values.as_ptr() => Text))
        }
    }
}

impl Drop for Matrix {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and a null one is only refused.
        let _ = unsafe { call!(XGDMatrixFree(self.0 => Handle)) };
    }
}
