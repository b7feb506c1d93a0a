//! The loops over values in memory. Each runs on one thread, since a pass has a task on every thread.

pub(crate) mod casts;
pub(crate) mod elementwise;
pub(crate) mod fft;
pub(crate) mod fold;
pub(crate) mod fused;
pub(crate) mod lu;
pub(crate) mod matmul;
pub(crate) mod random;
