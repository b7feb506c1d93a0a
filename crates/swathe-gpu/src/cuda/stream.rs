//! Memory, copies and launches, in order on one stream.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cudarc::driver::{CudaModule, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg};
use datafusion::arrow::buffer::{Buffer, MutableBuffer};

use super::{Failure, Gpu};
use crate::codegen::{BLOCK_THREADS, Program};

/// Enough blocks to fill a multiprocessor. Each thread then takes many rows, which it can merge in registers.
const BLOCKS_PER_MULTIPROCESSOR: u32 = 4;

/// A share of the device's memory budget.
struct Reservation<'a> {
    gpu: &'a Gpu,
    bytes: usize,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.gpu.budget.fetch_add(self.bytes, Ordering::Relaxed);
    }
}

/// Device memory, freed in stream order when dropped.
pub(crate) struct DeviceBuffer<'a> {
    memory: CudaSlice<u8>,
    bytes: usize,
    _reservation: Reservation<'a>,
}

impl DeviceBuffer<'_> {
    pub fn address(&self) -> u64 {
        self.memory.device_ptr(self.memory.stream()).0
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Argument<'a> {
    Buffer(&'a DeviceBuffer<'a>),
    Count(u32),
}

/// A stream on which the kernels of one [`Program`] run.
pub(crate) struct Stream<'a> {
    gpu: &'a Gpu,
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
}

/// Buffers are freed in stream order, and another stream can have their memory only once that has happened.
impl Drop for Stream<'_> {
    fn drop(&mut self) {
        let _ = self.stream.synchronize();
    }
}

impl<'a> Stream<'a> {
    pub fn new(gpu: &'a Gpu, program: &Program) -> Result<Self, Failure> {
        Ok(Self { gpu, module: gpu.module(&program.source)?, stream: gpu.context.new_stream()? })
    }

    pub fn zeroed(&self, bytes: usize) -> Result<DeviceBuffer<'a>, Failure> {
        let mut buffer = self.allocate(bytes)?;
        self.stream.memset_zeros(&mut buffer.memory)?;
        Ok(buffer)
    }

    /// The driver has taken its copy of pageable memory by the time the call returns.
    pub fn upload(&self, bytes: &[u8]) -> Result<DeviceBuffer<'a>, Failure> {
        let mut buffer = self.allocate(bytes.len())?;
        self.stream.memcpy_htod(bytes, &mut buffer.memory)?;
        Ok(buffer)
    }

    fn allocate(&self, bytes: usize) -> Result<DeviceBuffer<'a>, Failure> {
        let take = |left: usize| left.checked_sub(bytes);
        self.gpu.budget.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).map_err(|_| Failure::OutOfMemory)?;
        let reservation = Reservation { gpu: self.gpu, bytes };
        // SAFETY: both callers fill it. The driver refuses to allocate nothing.
        let memory = unsafe { self.stream.alloc(bytes.max(1)) }?;
        Ok(DeviceBuffer { memory, bytes, _reservation: reservation })
    }

    /// Waits for all earlier work. The result is aligned for any Arrow type.
    pub fn download(&self, buffer: &DeviceBuffer) -> Result<Buffer, Failure> {
        let mut host = MutableBuffer::from_len_zeroed(buffer.memory.len());
        self.stream.memcpy_dtoh(&buffer.memory, host.as_slice_mut())?;
        self.stream.synchronize()?;
        host.truncate(buffer.bytes);
        Ok(host.into())
    }

    /// Starts `kernel` over `items` rows or slots.
    pub fn launch(&self, kernel: &str, items: u32, arguments: &[Argument]) -> Result<(), Failure> {
        let function = self.module.load_function(kernel)?;
        let mut launch = self.stream.launch_builder(&function);
        for argument in arguments {
            match argument {
                Argument::Buffer(buffer) => launch.arg(&buffer.memory),
                Argument::Count(count) => launch.arg(count),
            };
        }
        let blocks = items.div_ceil(BLOCK_THREADS).clamp(1, self.gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
        let shape = LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (BLOCK_THREADS, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: `launch.rs`, the only caller, passes what the kernels in `kernels/` declare, in buffers sized from
        // the same `Program` as their source. A kernel reaches no host memory.
        unsafe { launch.launch(shape) }?;
        Ok(())
    }
}
