//! Memory, copies and launches, in order on one stream.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use datafusion::arrow::buffer::{Buffer as HostBuffer, MutableBuffer};
use datafusion::arrow::datatypes::ToByteSlice;
use tokio_util::sync::CancellationToken;

use super::driver::{Driver, DriverResult, Event, RawStream};
use super::gpu::Gpu;
use super::memory::{Buffer, Busy};
use super::meter::Meter;
use super::module::Module;
use super::pinned::Slab;
use crate::abi::{MAX_INLINE_WORDS, VECTOR_BYTES};
use crate::error::{GpuError, GpuResult};
use crate::tuning::sizes;

/// The words of a kernel's `Args`, and the buffers that it reaches through them.
#[derive(Clone, Default)]
pub(crate) struct Arguments {
    pub words: Vec<u64>,
    pub held: Vec<Buffer>,
}

impl Arguments {
    pub fn set(&mut self, at: usize, buffer: &Buffer) {
        self.words[at] = buffer.address();
        self.held.push(buffer.clone());
    }
}

/// A module's kernels, and the threads in each of their blocks. In a rehearsal there is no module.
#[derive(Clone)]
pub(crate) struct Kernels {
    module: Option<Arc<Module>>,
    pub threads: usize,
}

/// What the queued work uses, and so must stay alive until the stream is synchronised.
#[derive(Default)]
struct InFlight {
    buffers: Vec<Buffer>,
    launches: Vec<(Arc<Module>, [Event; 2])>,
    slabs: Vec<Slab>,
    /// The bytes at the end of the last slab that no copy uses.
    spare: usize,
}

impl InFlight {
    fn is_empty(&self) -> bool {
        self.buffers.is_empty() && self.launches.is_empty() && self.slabs.is_empty()
    }
}

/// A queue of work on one device, for use by one thread.
pub(crate) struct Stream {
    pub gpu: Arc<Gpu>,
    pub meter: Meter,
    /// Once this is cancelled, no further kernel is launched.
    pub cancelled: CancellationToken,
    stream: RawStream,
    in_flight: RefCell<InFlight>,
    /// The word in which kernels report a fault, and whether one may have since it was last read.
    fault: OnceCell<Buffer>,
    may_have_faulted: Cell<bool>,
    /// Set if this is a *rehearsal*, which does nothing but list the sources of the modules that it is asked for.
    rehearsed: Option<RefCell<Vec<String>>>,
    _busy: Busy,
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.synchronize();
    }
}

impl Stream {
    pub fn new(gpu: &Arc<Gpu>, meter: &Meter) -> GpuResult<Self> {
        Ok(Self {
            gpu: Arc::clone(gpu),
            meter: Arc::clone(meter),
            cancelled: CancellationToken::new(),
            stream: RawStream::new(&gpu.context)?,
            in_flight: RefCell::default(),
            fault: OnceCell::new(),
            may_have_faulted: Cell::new(false),
            rehearsed: None,
            _busy: gpu.memory.begin_work()?,
        })
    }

    /// The sources of the modules that `work` would need, as far as it gets with no memory and no results.
    pub fn rehearse(gpu: &Arc<Gpu>, work: impl FnOnce(&Self) -> GpuResult) -> GpuResult<Vec<String>> {
        let mut stream = Self::new(gpu, &Meter::default())?;
        stream.rehearsed = Some(RefCell::default());
        let _ = work(&stream);
        Ok(stream.rehearsed.take().unwrap_or_default().into_inner())
    }

    pub fn is_rehearsal(&self) -> bool {
        self.rehearsed.is_some()
    }

    fn driver(&self) -> DriverResult<&'static Driver> {
        self.gpu.context.bind()
    }

    /// Keeps `buffer` until the stream is synchronised, checks that it has this range, and gives the range's address.
    fn hold(&self, buffer: &Buffer, from: usize, bytes: usize) -> u64 {
        assert!(from + bytes <= buffer.bytes());
        self.in_flight.borrow_mut().buffers.push(buffer.clone());
        buffer.address() + from as u64
    }

    /// Keeps `buffer` until the stream is next synchronised.
    pub fn keep(&self, buffer: &Buffer) {
        self.hold(buffer, 0, 0);
    }

    /// Waits for all earlier work. Only then may another stream use what it wrote.
    pub fn synchronize(&self) -> GpuResult {
        if self.is_rehearsal() || self.in_flight.borrow().is_empty() {
            return Ok(());
        }
        self.meter.lock().waits += 1;
        let outcome = self.stream.synchronize();
        let InFlight { launches, slabs, .. } = self.in_flight.take();
        self.gpu.slabs.put_back(slabs);
        outcome?;
        let seconds = launches.iter().map(|(_, [start, end])| end.seconds_since(start)).sum::<DriverResult<f64>>()?;
        self.meter.lock().kernel_seconds += seconds;
        Ok(())
    }

    /// Uninitialised memory. If there is no room, it first waits for earlier work to free its buffers, and then evicts
    /// cached columns.
    pub fn allocate(&self, bytes: usize) -> GpuResult<Buffer> {
        if self.is_rehearsal() {
            return Ok(self.gpu.memory.pretend(bytes));
        }
        let attempt = || self.gpu.memory.allocate(bytes, &self.stream);
        let mut outcome = attempt();
        if matches!(outcome, Err(GpuError::OutOfMemory)) && bytes <= self.gpu.memory.limit() {
            self.synchronize()?;
            outcome = attempt();
            while matches!(outcome, Err(GpuError::OutOfMemory)) && self.gpu.column_cache.evict_one() {
                outcome = attempt();
            }
        }
        outcome.inspect(|buffer| self.in_flight.borrow_mut().buffers.push(buffer.clone()))
    }

    pub fn zeroed(&self, bytes: usize) -> GpuResult<Buffer> {
        let buffer = self.allocate(bytes)?;
        self.fill(&buffer, 0, bytes, 0).map(|()| buffer)
    }

    pub fn fill(&self, buffer: &Buffer, from: usize, bytes: usize, byte: u8) -> GpuResult {
        if bytes > 0 && !self.is_rehearsal() {
            // SAFETY: `hold` has checked the range, and keeps the buffer.
            unsafe { self.driver()?.cuMemsetD8Async(self.hold(buffer, from, bytes), byte, bytes, self.stream.handle) }?;
        }
        Ok(())
    }

    /// Copies the start of `from`, which may be on another device, to byte `at` of `to`.
    pub fn copy(&self, to: &Buffer, at: usize, from: &Buffer, bytes: usize) -> GpuResult {
        let (target, source) = (self.hold(to, at, bytes), self.hold(from, 0, bytes));
        let (driver, stream) = (self.driver()?, self.stream.handle);
        // SAFETY: as in `fill`.
        Ok(unsafe {
            match bytes {
                _ if bytes == 0 || self.is_rehearsal() => Ok(()),
                _ if to.context() == from.context() => driver.cuMemcpyDtoDAsync_v2(target, source, bytes, stream),
                _ => driver.cuMemcpyPeerAsync(target, to.context(), source, from.context(), bytes, stream),
            }
        }?)
    }

    pub fn duplicate(&self, buffer: &Buffer) -> GpuResult<Buffer> {
        let copy = self.allocate(buffer.bytes())?;
        self.copy(&copy, 0, buffer, buffer.bytes()).map(|()| copy)
    }

    /// Gives `then` pinned bytes that no copy uses: `bytes` of them, or as many as a slab has left.
    fn pinned<T>(&self, bytes: usize, then: impl FnOnce(&mut [u8]) -> GpuResult<T>) -> GpuResult<T> {
        if self.in_flight.borrow().spare == 0 {
            if self.in_flight.borrow().slabs.len() == sizes().slabs_in_flight {
                self.synchronize()?;
            }
            let slab = self.gpu.slabs.take(&self.gpu.context)?;
            let mut in_flight = self.in_flight.borrow_mut();
            in_flight.slabs.push(slab);
            in_flight.spare = sizes().slab_bytes;
        }
        let InFlight { slabs, spare, .. } = &mut *self.in_flight.borrow_mut();
        let (from, bytes, last) = (sizes().slab_bytes - *spare, bytes.min(*spare), slabs.len() - 1);
        *spare = (*spare - bytes) / 256 * 256;
        // SAFETY: these bytes were spare.
        then(unsafe { slabs[last].part(from, bytes) })
    }

    /// Copies `bytes` to byte `at` of `buffer`. The host goes on while they cross the bus.
    pub fn write(&self, buffer: &Buffer, at: usize, bytes: &[u8]) -> GpuResult {
        self.meter.lock().bytes_in += bytes.len() as u64;
        self.send(buffer, at, bytes)
    }

    fn send(&self, buffer: &Buffer, mut at: usize, mut bytes: &[u8]) -> GpuResult {
        while !bytes.is_empty() && !self.is_rehearsal() {
            let copied = self.pinned(bytes.len(), |staged| {
                assert!(at + staged.len() <= buffer.bytes());
                staged.copy_from_slice(&bytes[..staged.len()]);
                let (to, from) = (buffer.address() + at as u64, staged.as_ptr().cast());
                // SAFETY: the range is checked, and slab and buffer are kept until the stream is synchronised.
                unsafe { self.driver()?.cuMemcpyHtoDAsync_v2(to, from, staged.len(), self.stream.handle) }?;
                Ok(staged.len())
            })?;
            self.hold(buffer, at, copied);
            (at, bytes) = (at + copied, &bytes[copied..]);
        }
        Ok(())
    }

    /// Uninitialised memory, with zeros after it up to a whole vector, so that kernels may read it in wide loads.
    pub fn allocate_padded(&self, bytes: usize) -> GpuResult<Buffer> {
        let buffer = self.allocate(bytes.next_multiple_of(VECTOR_BYTES))?;
        self.fill(&buffer, bytes, buffer.bytes() - bytes, 0).map(|()| buffer)
    }

    /// The buffer is padded.
    pub fn upload(&self, bytes: &[u8]) -> GpuResult<Buffer> {
        let buffer = self.allocate_padded(bytes.len())?;
        self.write(&buffer, 0, bytes).map(|()| buffer)
    }

    /// Addresses and sizes that are too many to travel with a launch.
    pub fn upload_arguments(&self, words: &[u64]) -> GpuResult<Buffer> {
        let buffer = self.allocate(size_of_val(words))?;
        self.send(&buffer, 0, words.to_byte_slice()).map(|()| buffer)
    }

    /// Where a kernel that is about to be launched reports a fault. The next download finds out.
    pub fn fault_word(&self) -> GpuResult<Buffer> {
        let word = self.fault.get().cloned().map_or_else(|| self.zeroed(8), Ok)?;
        self.may_have_faulted.set(true);
        Ok(self.fault.get_or_init(|| word).clone())
    }

    /// Waits for all earlier work, and fails if a kernel has reported a fault.
    pub fn check(&self) -> GpuResult {
        self.download(&[]).map(drop)
    }

    /// The same, and gives the first bytes of each buffer too, aligned for any Arrow type. It waits once for all that fit
    /// in a slab.
    pub fn download(&self, parts: &[(&Buffer, usize)]) -> GpuResult<Vec<HostBuffer>> {
        if self.is_rehearsal() {
            return Ok(Vec::new());
        }
        let fault = self.fault.get().filter(|_| self.may_have_faulted.get());
        let parts: Vec<_> = parts.iter().copied().chain(fault.map(|word| (word, 8))).collect();
        self.meter.lock().bytes_out += parts.iter().map(|(_, bytes)| *bytes as u64).sum::<u64>();
        let mut slab = self.gpu.slabs.take(&self.gpu.context)?;
        let outcome = self.download_through(&mut slab, &parts);
        if outcome.is_ok() || self.synchronize().is_ok() {
            self.gpu.slabs.put_back([slab]);
        }
        let mut downloaded = outcome?;
        if fault.is_some() && downloaded.pop().is_some_and(|word| word.iter().any(|&byte| byte != 0)) {
            return Err(GpuError::Arithmetic);
        }
        self.may_have_faulted.set(false);
        Ok(downloaded.into_iter().map(HostBuffer::from).collect())
    }

    fn download_through(&self, slab: &mut Slab, parts: &[(&Buffer, usize)]) -> GpuResult<Vec<MutableBuffer>> {
        let mut downloaded: Vec<_> = parts.iter().map(|(_, bytes)| MutableBuffer::with_capacity(*bytes)).collect();
        let mut collect = |slab: &mut Slab, staged: &mut Vec<(usize, Range<usize>)>| {
            self.synchronize()?;
            for (part, place) in staged.drain(..) {
                // SAFETY: the copies have ended.
                downloaded[part].extend_from_slice(unsafe { slab.part(place.start, place.len()) });
            }
            GpuResult::Ok(())
        };
        let mut staged: Vec<(usize, Range<usize>)> = Vec::new();
        for (part, &(buffer, bytes)) in parts.iter().enumerate() {
            let mut done = 0;
            while done < bytes {
                let used = staged.last().map_or(0, |(_, place)| place.end.next_multiple_of(VECTOR_BYTES));
                let length = (bytes - done).min(sizes().slab_bytes - used);
                if length == 0 {
                    collect(slab, &mut staged)?;
                    continue;
                }
                // SAFETY: no other copy uses these bytes of the slab, and `hold` has checked the buffer's.
                unsafe {
                    let (to, from) = (slab.part(used, length).as_mut_ptr().cast(), self.hold(buffer, done, length));
                    self.driver()?.cuMemcpyDtoHAsync_v2(to, from, length, self.stream.handle)
                }?;
                staged.push((part, used..used + length));
                done += length;
            }
        }
        collect(slab, &mut staged).map(|()| downloaded)
    }

    /// The kernels of `source`, which was written for blocks of `threads`.
    pub fn kernels(&self, source: &str, threads: usize) -> GpuResult<Kernels> {
        if let Some(sources) = &self.rehearsed {
            let mut sources = sources.borrow_mut();
            if !sources.iter().any(|known| known == source) {
                sources.push(source.into());
            }
            return Ok(Kernels { module: None, threads });
        }
        Ok(Kernels { module: Some(self.gpu.modules.get(source, &self.meter)?), threads })
    }

    /// How many blocks to launch for `items` things to do, if one block should take at least `per_block` of them.
    pub fn blocks(&self, items: usize, per_block: usize) -> usize {
        items.div_ceil(per_block).clamp(1, self.gpu.multiprocessors * sizes().blocks_per_multiprocessor)
    }

    /// `arguments` must have the words that the module was compiled for, with buffers as large as the kernel expects.
    pub fn launch(&self, kernels: &Kernels, kernel: &str, blocks: usize, arguments: &Arguments) -> GpuResult {
        if self.cancelled.is_cancelled() {
            return Err(GpuError::Cancelled);
        }
        let Some(module) = &kernels.module else { return Ok(()) };
        let mut words = arguments.words.clone();
        let mut held = arguments.held.clone();
        if words.len() > MAX_INLINE_WORDS {
            held.push(self.upload_arguments(&words)?);
            words = held.last().map(Buffer::address).into_iter().collect();
        }
        let (function, start) = (module.function(kernel)?, self.stream.record()?);
        self.in_flight.borrow_mut().buffers.extend(held);
        let (blocks, threads, stream) = (blocks as u32, kernels.threads as u32, self.stream.handle);
        let mut parameter = words.as_mut_ptr().cast::<c_void>();
        // SAFETY: every kernel takes one `Args`, which the driver copies now. The rest is as this function demands.
        unsafe {
            self.driver()?.cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                &mut parameter,
                ptr::null_mut(),
            )
        }?;
        let events = [start, self.stream.record()?];
        self.in_flight.borrow_mut().launches.push((Arc::clone(module), events));
        self.meter.lock().launches += 1;
        Ok(())
    }
}
