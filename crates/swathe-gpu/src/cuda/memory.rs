//! One session's memory on one device.
//!
//! The session has a driver pool of its own, so its limit affects no other session. The pool keeps freed memory,
//! because taking it from the device is slow. Once the session has been idle for a while, the pool gives it back.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUmemPool_attribute as PoolAttribute};
use parking_lot::Mutex;

use super::driver::{Context, DriverResult, RawStream, written};
use super::memory_budget::current_limit;
use crate::error::{GpuError, GpuResult};
use crate::tuning::sizes;

/// The driver is asked for the device's free memory no more often than this.
const LIMIT_LIFETIME: Duration = Duration::from_millis(500);

#[derive(Debug)]
struct Pool {
    handle: sys::CUmemoryPool,
    context: Arc<Context>,
}

// SAFETY: the driver lets any thread use a pool.
unsafe impl Send for Pool {}
// SAFETY: as above.
unsafe impl Sync for Pool {}

impl Pool {
    /// It keeps freed memory up to `threshold` bytes.
    fn new(context: &Arc<Context>, mut threshold: u64) -> DriverResult<Self> {
        let driver = context.bind()?;
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: context.device.id,
            },
            win32SecurityAttributes: std::ptr::null_mut(),
            maxSize: 0,
            usage: 0,
            reserved: [0; _],
        };
        let attribute = PoolAttribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pointers are valid, and the attribute is a 64-bit integer.
        unsafe {
            let handle = written(|handle| driver.cuMemPoolCreate(handle, &properties))?;
            let pool = Self { handle, context: Arc::clone(context) };
            driver.cuMemPoolSetAttribute(handle, attribute, (&raw mut threshold).cast()).map(|()| pool)
        }
    }

    /// The bytes that it has taken from the device, whether they are allocated or not.
    fn reserved(&self) -> DriverResult<usize> {
        let (driver, attribute) = (self.context.bind()?, PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
        // SAFETY: the attribute is a 64-bit integer.
        Ok(unsafe { written::<u64>(|bytes| driver.cuMemPoolGetAttribute(self.handle, attribute, bytes.cast())) }?
            as usize)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: the pool is not used again. The driver waits for frees that have yet to happen.
        let _ = self.context.bind().and_then(|driver| unsafe { driver.cuMemPoolDestroy(self.handle) });
    }
}

#[derive(Debug)]
pub(super) struct Memory {
    ceiling: usize,
    limit: AtomicUsize,
    limit_checked: Mutex<Instant>,
    used: AtomicUsize,
    /// It has no other work, so what is freed on it can be used again at once.
    freeing: RawStream,
    pool: Pool,
    /// How many [`Busy`] guards there are.
    busy: AtomicUsize,
    work_ended: SyncSender<()>,
}

impl Memory {
    pub fn new(context: &Arc<Context>, ceiling: usize) -> DriverResult<Arc<Self>> {
        let (work_ended, ends) = mpsc::sync_channel(1);
        let memory = Arc::new(Self {
            ceiling,
            limit: ceiling.into(),
            limit_checked: Instant::now().into(),
            used: 0.into(),
            freeing: RawStream::new(context)?,
            pool: Pool::new(context, ceiling as u64)?,
            busy: 0.into(),
            work_ended,
        });
        memory.update_limit()?;
        let weak = Arc::downgrade(&memory);
        let trimmer = std::thread::Builder::new().name("swathe-gpu-trim".into());
        if let Err(error) = trimmer.spawn(move || trim_when_idle(&weak, &ends)) {
            tracing::warn!("freed GPU memory will not be given back to other programs: {error}");
        }
        Ok(memory)
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Ordering::Relaxed)
    }

    pub fn free(&self) -> usize {
        self.limit().saturating_sub(self.used.load(Ordering::Relaxed))
    }

    fn update_limit(&self) -> DriverResult {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are valid.
        unsafe { self.freeing.context.bind()?.cuMemGetInfo_v2(&mut free, &mut total) }?;
        self.limit.store(current_limit(self.ceiling, free, self.pool.reserved()?), Ordering::Relaxed);
        Ok(())
    }

    /// Notes that work begins, and fits the limit to what other programs now leave of the device.
    pub fn begin_work(self: &Arc<Self>) -> DriverResult<Busy> {
        if let Some(mut checked) = self.limit_checked.try_lock().filter(|checked| checked.elapsed() > LIMIT_LIFETIME) {
            self.update_limit()?;
            *checked = Instant::now();
        }
        self.busy.fetch_add(1, Ordering::Relaxed);
        Ok(Busy(Arc::clone(self)))
    }

    /// Memory that `stream` may use at once, and other streams once it has been synchronised.
    pub fn allocate(self: &Arc<Self>, bytes: usize, stream: &RawStream) -> GpuResult<Buffer> {
        let take = |used: usize| used.checked_add(bytes).filter(|&used| used <= self.limit());
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).map_err(|_| GpuError::OutOfMemory)?;
        let mut allocation = Allocation { address: 0, bytes, counted: bytes, memory: Arc::clone(self) };
        // The driver refuses to allocate nothing.
        if bytes > 0 {
            let (driver, pool) = (stream.context.bind()?, self.pool.handle);
            // SAFETY: the pool and the stream are live.
            allocation.address =
                unsafe { written(|at| driver.cuMemAllocFromPoolAsync(at, bytes, pool, stream.handle)) }?;
        }
        Ok(Buffer(Arc::new(allocation)))
    }

    /// A buffer with a size and no memory, for a rehearsal.
    pub fn pretend(self: &Arc<Self>, bytes: usize) -> Buffer {
        Buffer(Arc::new(Allocation { address: 0, bytes, counted: 0, memory: Arc::clone(self) }))
    }

    /// Gives the pool's unused memory back to the device.
    pub fn trim(&self) -> DriverResult {
        // The driver releases only memory whose freeing the host has waited for.
        self.freeing.synchronize()?;
        // SAFETY: the pool is live.
        unsafe { self.pool.context.bind()?.cuMemPoolTrimTo(self.pool.handle, 0) }
    }
}

/// While one exists, the session is not idle.
#[derive(Debug)]
pub(super) struct Busy(Arc<Memory>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.busy.fetch_sub(1, Ordering::Relaxed);
        let _ = self.0.work_ended.try_send(());
    }
}

/// Runs until the memory is dropped.
fn trim_when_idle(memory: &Weak<Memory>, work_ended: &Receiver<()>) {
    while work_ended.recv().is_ok() {
        while work_ended.recv_timeout(Duration::from_millis(sizes().idle_milliseconds as u64)).is_ok() {}
        if let Some(memory) = memory.upgrade().filter(|memory| memory.busy.load(Ordering::Relaxed) == 0) {
            let _ = memory.trim();
        }
    }
}

#[derive(Debug)]
struct Allocation {
    address: u64,
    bytes: usize,
    /// The bytes that count towards the limit.
    counted: usize,
    memory: Arc<Memory>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let freeing = &self.memory.freeing;
        if self.address != 0 {
            // SAFETY: a stream holds each buffer that it is given until it has been synchronised.
            let _ = freeing
                .context
                .bind()
                .and_then(|driver| unsafe { driver.cuMemFreeAsync(self.address, freeing.handle) });
        }
        self.memory.used.fetch_sub(self.counted, Ordering::Relaxed);
    }
}

/// Device memory, freed with its last clone.
#[derive(Clone, Debug)]
pub(crate) struct Buffer(Arc<Allocation>);

impl Buffer {
    pub fn address(&self) -> u64 {
        self.0.address
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(super) fn context(&self) -> sys::CUcontext {
        self.0.memory.freeing.context.handle
    }
}
