//! Divides a process's memory limit among its operators.

use std::fmt;

use bytesize::ByteSize;
use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

use crate::allocator::allocated;

/// While less than this share of the limit is taken, an operator gets what it asks for.
const FREE_FOR_ALL: f64 = 0.6;
/// A sort's merge takes all that it is given. So an operator that holds more than a fifth of the limit leaves as much
/// free for the small ones above it.
const HEADROOM: f64 = 0.2;
/// The heap may outgrow the limit by this much, for plans, functions and batches on their way between operators.
const HEAP_ALLOWANCE: usize = 48 << 20;

/// A memory pool that keeps the rest of the limit for operators that hold little or cannot spill, so that one large
/// operator cannot starve later ones. DataFusion's fair pool gives each an equal share, though most need almost none.
#[derive(Debug)]
pub(crate) struct SharedPool {
    limit: usize,
    usage: Mutex<PoolUsage>,
}

#[derive(Debug, Default)]
struct PoolUsage {
    bytes: usize,
    /// The number of registered operators that can spill.
    spillable: usize,
}

impl SharedPool {
    pub fn new(limit: usize) -> Self {
        Self { limit, usage: Mutex::default() }
    }
}

impl fmt::Display for SharedPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a limit of {}", ByteSize(self.limit as u64).display().si())
    }
}

impl MemoryPool for SharedPool {
    fn name(&self) -> &str {
        "shared"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spillable += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spillable -= usize::from(consumer.can_spill());
    }

    fn grow(&self, _: &MemoryReservation, more: usize) {
        self.usage.lock().bytes += more;
    }

    fn shrink(&self, _: &MemoryReservation, less: usize) {
        self.usage.lock().bytes -= less;
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let mut usage = self.usage.lock();
        let total = usage.bytes.saturating_add(more);
        let (wanted, share) = (reservation.size().saturating_add(more), self.limit / usage.spillable.max(2));
        let is_modest = wanted <= share;
        // Spilling a small reservation would free little.
        let must_spill = reservation.size() > share / 3 && allocated().saturating_sub(HEAP_ALLOWANCE) > self.limit;
        let is_free = total as f64 <= FREE_FOR_ALL * self.limit as f64;
        let headroom = (HEADROOM * self.limit as f64) as usize;
        let most = if wanted > headroom { self.limit - headroom } else { self.limit };
        if total <= most && ((is_free || is_modest) && !must_spill || !reservation.consumer().can_spill()) {
            usage.bytes = total;
            return Ok(());
        }
        let [own, more, all] = [reservation.size(), more, usage.bytes].map(|n| ByteSize(n as u64).display().si());
        resources_err!(
            "{} has {own} and needs {more} more, with {all} in use under {self}",
            reservation.consumer().name()
        )
    }

    fn reserved(&self) -> usize {
        self.usage.lock().bytes
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}
