//! Counts what the process has really allocated. Operators only estimate what they hold, and some estimate low.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};

/// A thread adds to the total only in steps of this size, so that threads do not contend for it.
const STEP_BYTES: usize = 32 << 10;

static ALLOCATED: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static UNCOUNTED: Cell<isize> = const { Cell::new(0) };
}

#[inline(always)]
fn count(bytes: isize) {
    let mut uncounted = UNCOUNTED.get().wrapping_add(bytes);
    if uncounted.unsigned_abs() >= STEP_BYTES {
        ALLOCATED.fetch_add(std::mem::take(&mut uncounted), Ordering::Relaxed);
    }
    UNCOUNTED.set(uncounted);
}

#[inline(always)]
fn counted(block: *mut u8, bytes: isize) -> *mut u8 {
    count(if block.is_null() { 0 } else { bytes });
    block
}

/// The bytes in use on the heap. It is 0 unless a [`CountingAllocator`] is the global allocator.
pub(crate) fn allocated() -> usize {
    ALLOCATED.load(Ordering::Relaxed).max(0) as usize
}

/// Wraps a global allocator. Operators then spill when the whole heap outgrows the memory limit, and not only when
/// their own estimates do.
#[derive(Debug)]
pub struct CountingAllocator<A>(pub A);

#[allow(unsafe_code)]
// SAFETY: each call goes to the wrapped allocator unchanged, and counting neither allocates nor panics.
unsafe impl<A: GlobalAlloc> GlobalAlloc for CountingAllocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `GlobalAlloc::alloc`.
        counted(unsafe { self.0.alloc(layout) }, layout.size() as isize)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `GlobalAlloc::alloc_zeroed`.
        counted(unsafe { self.0.alloc_zeroed(layout) }, layout.size() as isize)
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `GlobalAlloc::realloc`.
        counted(unsafe { self.0.realloc(block, layout, size) }, size as isize - layout.size() as isize)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller keeps the contract of `GlobalAlloc::dealloc`.
        unsafe { self.0.dealloc(block, layout) }
    }
}
