//! Times a device's launches, copies and kernels. Beside one compilation, it takes some tens of milliseconds.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use crate::cuda::{Buffer, Gpu, Meter, Stream};
use crate::data::{Counts, FixedKernels};
use crate::error::GpuResult;
use crate::plan::DeviceCosts;

/// The table that words are looked up in has this many, which is 1 MiB.
const TABLE_WORDS: usize = 1 << 17;
const MOST_WORDS: usize = 1 << 25;
const COPIED_BYTES: usize = 16 << 20;
/// A kernel is given more words until it takes this many nanoseconds, so that its launch hardly counts.
const LONG_ENOUGH: f64 = 2e5;

/// The nanoseconds that the quickest of three runs takes. The first may have to allocate.
fn quickest(mut work: impl FnMut() -> GpuResult) -> GpuResult<f64> {
    (0..3).try_fold(f64::MAX, |least, _| {
        let started = Instant::now();
        work().map(|()| least.min(started.elapsed().as_secs_f64() * 1e9))
    })
}

pub(super) fn costs(gpu: &Arc<Gpu>, start_seconds: f64) -> GpuResult<DeviceCosts> {
    let stream = Stream::new(gpu, &Meter::default())?;
    let (kernels, room) = (FixedKernels::new(&stream)?, gpu.free_memory() / 4);
    let look_up = |words: &Buffer| {
        let total = Counts::new(&stream)?;
        kernels.look_up_words(words, TABLE_WORDS.min(words.bytes() / 8), &total)?;
        total.read(&stream, 0).map(drop)
    };
    let one_word = stream.zeroed(8)?;
    let launch_and_wait = quickest(|| look_up(&one_word))?;

    let (bytes, target) = (vec![1; COPIED_BYTES.min(room).max(1)], stream.allocate(COPIED_BYTES.min(room).max(1))?);
    let copy = quickest(|| stream.write(&target, 0, &bytes).and_then(|()| stream.synchronize()))?;

    let mut words = TABLE_WORDS;
    let word_on_device = loop {
        let buffer = stream.zeroed(8 * words)?;
        let kernel = (quickest(|| look_up(&buffer))? - launch_and_wait).max(1.0);
        if kernel >= LONG_ENOUGH || 4 * words > MOST_WORDS.min(room / 8) {
            break kernel / words as f64;
        }
        words *= 4;
    };
    let table = black_box(vec![1; TABLE_WORDS]);
    let word_on_host = quickest(|| Ok(_ = black_box(look_up_words(&table))))? / TABLE_WORDS as f64;

    let compiled = stream.meter.lock().clone();
    Ok(DeviceCosts {
        start_driver: (start_seconds * 1e9).max(1.0),
        compile: if compiled.compilations > 0 {
            (compiled.compile_seconds * 1e9).max(1.0)
        } else {
            DeviceCosts::ASSUMED.compile
        },
        launch_and_wait,
        byte_on_bus: copy / bytes.len() as f64,
        cores: word_on_host / word_on_device,
    })
}

/// The kernel of this name in `kernels/tables.cu`.
fn look_up_words(words: &[u64]) -> u64 {
    let looked_up = words.iter().zip(0_u64..).map(|(word, position)| {
        let hash = (word ^ position).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        words[(hash ^ hash >> 32) as usize % TABLE_WORDS]
    });
    looked_up.fold(0, u64::wrapping_add)
}
