//! Arrays in files, on a disk or in a bucket. All of these calls block.

pub(crate) mod npy;
pub(crate) mod zarr;
