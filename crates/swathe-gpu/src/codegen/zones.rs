//! `AT TIME ZONE`, over `kernels/time.cu`. The host calls the CPU's own function to find where its shift changes, and a
//! kernel searches that list.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, ToByteSlice};
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use parking_lot::Mutex;

use super::value::{Generated, Value};
use super::writer::Writer;
use crate::ir::{column, literal};
use crate::support::ValueKind;

const DAY_SECONDS: i64 = 86_400;
/// The days from 1900 to 2100. No zone has changed its offset and changed it back within one day.
const DAYS: std::ops::Range<i64> = -25_567..47_482;

/// Seconds since 1970 from which a shift holds, each with that shift. The last only ends the list.
type Shifts = Arc<[[i64; 2]]>;

/// By the function, its zone and the ticks in a second.
type ShiftCache = HashMap<(String, String, i64), Shifts>;
static KNOWN: LazyLock<Mutex<ShiftCache>> = LazyLock::new(Mutex::default);

fn find_shifts(call: &ScalarFunctionExpr, of: &DataType, per_second: i64) -> Result<Shifts> {
    let (arguments, result) = (vec![column(0), Arc::clone(&call.args()[1])], call.return_type().clone());
    let result = Arc::new(Field::new("", result, true));
    let call = ScalarFunctionExpr::new(call.name(), Arc::new(call.fun().clone()), arguments, result, Arc::default());
    let shifts_at = |seconds: &[i64]| -> Result<Vec<i64>> {
        let times = cast(&Int64Array::from_iter_values(seconds.iter().map(|second| second * per_second)), of)?;
        let moved = call.evaluate(&RecordBatch::try_from_iter([("", times)])?)?;
        let moved = cast(&moved.into_array(seconds.len())?, &DataType::Int64)?;
        Ok(moved
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .zip(seconds)
            .map(|(moved, own)| moved / per_second - own)
            .collect())
    };
    let days: Vec<_> = DAYS.map(|day| day * DAY_SECONDS).collect();
    let daily = shifts_at(&days)?;
    let mut shifts = vec![[days[0], daily[0]]];
    for (day, pair) in daily.windows(2).enumerate() {
        let (mut start, mut shift) = (days[day], pair[0]);
        while shift != pair[1] {
            let mut changed = (days[day + 1], pair[1]);
            while changed.0 - start > 1 {
                let middle = start.midpoint(changed.0);
                match shifts_at(&[middle])?[0] {
                    same if same == shift => start = middle,
                    other => changed = (middle, other),
                }
            }
            (start, shift) = changed;
            shifts.push([start, shift]);
        }
    }
    shifts.push([days[days.len() - 1], 0]);
    Ok(shifts.into())
}

impl Writer {
    /// `call` moves `time`, its first argument, by the offset of the zone that is its second.
    pub fn in_zone(&mut self, call: &ScalarFunctionExpr, time: &Value) -> Generated {
        let zone =
            literal(&call.args()[1]).and_then(|zone| zone.try_as_str().flatten()).ok_or("a time zone is no literal")?;
        let ValueKind::Timestamp { per_second, .. } = time.kind else {
            return Err("only timestamps have zones".into());
        };
        let key = (call.name().to_string(), zone.to_string(), per_second);
        let known = KNOWN.lock().get(&key).cloned();
        let shifts = known.map_or_else(|| find_shifts(call, &time.kind.data_type(), per_second), Ok);
        let shifts = shifts.map_err(|error| error.to_string())?;
        KNOWN.lock().insert(key, Arc::clone(&shifts));

        let start = self.add_literals(shifts.as_flattened().to_byte_slice());
        let at = self.reserve(&[start, shifts.len() as u64]);
        let code = |bad: &str| format!("shifted_in_zone(args, {at}, {time}, {per_second}, {bad})");
        self.define_fallible(ValueKind::of(call.return_type())?, code, &time.valid)
    }
}
