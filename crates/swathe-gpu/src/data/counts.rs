//! What kernels count on the device, for later kernels and for the host.

use crate::abi::{COUNT_REPEATS, COUNT_ROWS, COUNT_WORDS};
use crate::cuda::{Buffer, Stream};
use crate::error::GpuResult;

pub(crate) struct Counts(pub Buffer);

#[derive(Clone, Copy, Default)]
pub(crate) struct Counted {
    pub rows: usize,
    /// Whether two rows of a join's build side have one key word.
    pub repeats: bool,
}

impl Counts {
    pub fn new(stream: &Stream) -> GpuResult<Self> {
        stream.zeroed(8 * COUNT_WORDS).map(Self)
    }

    /// Waits for the kernels. A rehearsal gets `guess` for the rows.
    pub fn read(&self, stream: &Stream, guess: usize) -> GpuResult<Counted> {
        let Some(words) = stream.download(&[(&self.0, 8 * COUNT_WORDS)])?.pop() else {
            return Ok(Counted { rows: guess, repeats: false });
        };
        let words: &[u64] = words.typed_data();
        Ok(Counted { rows: words[COUNT_ROWS] as usize, repeats: words[COUNT_REPEATS] != 0 })
    }
}
