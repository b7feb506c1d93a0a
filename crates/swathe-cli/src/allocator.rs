//! The allocator of the `swathe` command and of the Python package.

use swathe::{ByteSize, CountingAllocator};

#[global_allocator]
static ALLOCATOR: CountingAllocator<mimalloc::MiMalloc> = CountingAllocator(mimalloc::MiMalloc);

/// `mi_option_purge_delay` in mimalloc.h, for which the crate has no constant.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
const KEPT_MILLISECONDS: std::ffi::c_long = 10_000;
/// Under a lower limit, freed memory that is kept could be a large part of it.
const AMPLE_MEMORY: ByteSize = ByteSize::gb(2);

/// Keeps freed memory for ten seconds in place of one, so that the next operator or statement reuses it. In a virtual
/// machine, getting new pages from the kernel can take as long as all the rest of a query.
#[allow(unsafe_code)]
pub fn keep_freed_memory(limit: Option<ByteSize>) {
    if limit.is_none_or(|limit| limit >= AMPLE_MEMORY) {
        // SAFETY: this only stores a number, which other threads may read before or after.
        unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, KEPT_MILLISECONDS) };
    }
}
