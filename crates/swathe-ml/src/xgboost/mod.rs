//! XGBoost's C API, loaded when it is first needed. All of this crate's unsafe code is here.
#![allow(unsafe_code)]

mod booster;
mod collective;
mod imports;
mod library;
mod matrix;
mod sockets;
mod version;

pub(crate) use booster::{Booster, Output};
pub(crate) use collective::{Communicator, Tracker};
pub use library::found;
pub(crate) use library::{capture_warnings, has_feature, loaded_version};
pub(crate) use matrix::{Block, Blocks, Matrix, dense};
pub use sockets::OpenTunnel;
pub(crate) use sockets::{FIRST_HOST, Peer, keep_private};
pub(crate) use version::Version;

/// Ends this process at once, whatever XGBoost's threads are doing.
pub(crate) fn end_process() -> ! {
    // SAFETY: `_exit` runs nothing of ours, and does not return.
    unsafe { libc::_exit(0) }
}
