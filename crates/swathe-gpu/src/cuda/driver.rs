//! The CUDA driver's functions, and owners for the handles that they give.
//!
//! cudarc supplies the types, and each signature here is checked against cudarc's at compile time. Its loader is not
//! used. That tries `libcuda.so` first, which on many machines is a toolkit's stub for linking, and it panics if a
//! library or a symbol is missing.

use std::ffi::{c_char, c_int, c_uchar, c_uint, c_void};
use std::mem::MaybeUninit;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUmemPool_attribute,
    CUmemPoolProps, CUmemoryPool, CUmodule, CUresult, CUstream,
};
use libloading::Library;

use crate::error::GpuError;

/// The driver installs the first name. The second is only tried where that is missing.
const LIBRARY_NAMES: [&str; 2] = ["libcuda.so.1", "libcuda.so"];

const MISSING: &str = "the NVIDIA driver (libcuda.so.1) was not found; install it on a machine with an NVIDIA GPU, \
                       and start a container with `--gpus all`";

/// What a call of the driver returned, if that was not success.
#[derive(Clone, Copy, Debug)]
pub(super) struct DriverError(pub CUresult);

pub(super) type DriverResult<T = ()> = Result<T, DriverError>;

impl From<DriverError> for GpuError {
    fn from(error: DriverError) -> Self {
        match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Self::OutOfMemory,
            other => Self::DeviceLost(format!("{other:?}")),
        }
    }
}

macro_rules! functions {
    ($($(#[$unchecked:meta])* $name:ident($($argument:ident: $kind:ty),*);)*) => {
        #[derive(Debug)]
        #[allow(non_snake_case)]
        pub(super) struct Driver {
            $($name: unsafe extern "C" fn($($kind),*) -> CUresult,)*
            _library: Library,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            fn bind(library: Library) -> Result<Self, String> {
                $($(#[$unchecked])* let _: unsafe fn($($kind),*) -> CUresult = sys::$name;)*
                let too_old = |name| format!("the NVIDIA driver lacks {name}; install driver 525 or later");
                Ok(Self {
                    // SAFETY: these are the functions' signatures, and the library is kept with them.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(|_| too_old(stringify!($name)))?,)*
                    _library: library,
                })
            }

            $(
                /// # Safety
                /// As CUDA's documentation of the function demands.
                pub unsafe fn $name(&self, $($argument: $kind),*) -> DriverResult {
                    // SAFETY: that is up to the caller.
                    match unsafe { (self.$name)($($argument),*) } {
                        CUresult::CUDA_SUCCESS => Ok(()),
                        error => Err(DriverError(error)),
                    }
                }
            )*
        }
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, size: c_int, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxSetCurrent(context: CUcontext);

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamSynchronize(stream: CUstream);
    cuStreamDestroy_v2(stream: CUstream);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventDestroy_v2(event: CUevent);
    // cudarc has only this function's successor, which drivers before 12.8 lack, so this signature is not checked.
    #[cfg(any())]
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    cuMemPoolDestroy(pool: CUmemoryPool);
    cuMemPoolGetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    cuMemPoolTrimTo(pool: CUmemoryPool, keep: usize);
    cuMemAllocFromPoolAsync(address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream);
    cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(start: *mut c_void);

    cuMemsetD8Async(to: CUdeviceptr, byte: c_uchar, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyPeerAsync(
        to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext, bytes: usize,
        stream: CUstream
    );

    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuLaunchKernel(
        function: CUfunction, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint,
        threads_y: c_uint, threads_z: c_uint, shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void,
        extra: *mut *mut c_void
    );
}

/// The value that `call` writes through its pointer.
///
/// # Safety
/// `call` must write it if it succeeds.
pub(super) unsafe fn written<T>(call: impl FnOnce(*mut T) -> DriverResult) -> DriverResult<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr())?;
    // SAFETY: the call has succeeded.
    Ok(unsafe { value.assume_init() })
}

impl Driver {
    /// Loads the library once. That is cheap, unlike starting the driver, which [`Self::device_count`] does.
    pub fn load() -> Result<&'static Self, String> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        // SAFETY: this loads NVIDIA's library, whose initialisers have no preconditions.
        let open = || LIBRARY_NAMES.into_iter().find_map(|name| unsafe { Library::new(name) }.ok());
        DRIVER.get_or_init(|| Self::bind(open().ok_or(MISSING)?)).as_ref().map_err(String::clone)
    }

    /// The newest CUDA version that it supports, as major and minor.
    pub fn version(&self) -> DriverResult<(i32, i32)> {
        // SAFETY: the pointer is valid.
        let version = unsafe { written(|version| self.cuDriverGetVersion(version)) }?;
        Ok((version / 1000, version % 1000 / 10))
    }

    pub fn device_count(&self) -> DriverResult<i32> {
        // SAFETY: the pointer is valid.
        unsafe { self.cuInit(0).and_then(|()| written(|count| self.cuDeviceGetCount(count))) }
    }

    pub fn device(&'static self, ordinal: i32) -> DriverResult<DeviceHandle> {
        // SAFETY: the pointer is valid.
        Ok(DeviceHandle { driver: self, id: unsafe { written(|id| self.cuDeviceGet(id, ordinal)) }? })
    }
}

/// A device can be described without a context, which would take some of its memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeviceHandle {
    driver: &'static Driver,
    pub id: CUdevice,
}

impl DeviceHandle {
    pub fn attribute(self, attribute: CUdevice_attribute) -> DriverResult<i32> {
        // SAFETY: the pointer is valid.
        unsafe { written(|value| self.driver.cuDeviceGetAttribute(value, attribute, self.id)) }
    }

    pub fn name(self) -> DriverResult<String> {
        let mut name = [0_u8; 256];
        // SAFETY: the buffer has the size that is given.
        unsafe { self.driver.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, self.id) }?;
        Ok(String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned())
    }

    pub fn total_memory(self) -> DriverResult<usize> {
        // SAFETY: the pointer is valid.
        unsafe { written(|bytes| self.driver.cuDeviceTotalMem_v2(bytes, self.id)) }
    }
}

/// A device's primary context, which all the sessions of a process share.
#[derive(Debug)]
pub(super) struct Context {
    pub device: DeviceHandle,
    pub handle: CUcontext,
}

// SAFETY: the driver lets any thread use a context.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn retain(device: DeviceHandle) -> DriverResult<Arc<Self>> {
        // SAFETY: the pointer is valid.
        let handle = unsafe { written(|handle| device.driver.cuDevicePrimaryCtxRetain(handle, device.id)) }?;
        Ok(Arc::new(Self { device, handle }))
    }

    /// Makes it this thread's context, and gives the driver. Every call goes through this, because dropping a buffer
    /// of another device changes the thread's context.
    pub fn bind(&self) -> DriverResult<&'static Driver> {
        // SAFETY: the context is retained.
        unsafe { self.device.driver.cuCtxSetCurrent(self.handle) }.map(|()| self.device.driver)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all that was made in it holds it.
        let _ = unsafe { self.device.driver.cuDevicePrimaryCtxRelease_v2(self.device.id) };
    }
}

/// A stream that does not wait for the default one.
#[derive(Debug)]
pub(super) struct RawStream {
    pub context: Arc<Context>,
    pub handle: CUstream,
}

// SAFETY: the driver lets any thread use a stream.
unsafe impl Send for RawStream {}
// SAFETY: as above.
unsafe impl Sync for RawStream {}

impl RawStream {
    pub fn new(context: &Arc<Context>) -> DriverResult<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint;
        // SAFETY: the pointer is valid.
        let handle = unsafe { written(|handle| context.bind()?.cuStreamCreate(handle, flags)) }?;
        Ok(Self { context: Arc::clone(context), handle })
    }

    pub fn synchronize(&self) -> DriverResult {
        // SAFETY: the stream is live.
        unsafe { self.context.bind()?.cuStreamSynchronize(self.handle) }
    }

    /// An event that takes the time when the stream's earlier work has ended.
    pub fn record(&self) -> DriverResult<Event> {
        let driver = self.context.bind()?;
        // SAFETY: the pointer is valid, and the event and the stream are of one context.
        unsafe {
            let event = Event {
                handle: written(|handle| driver.cuEventCreate(handle, 0))?,
                context: Arc::clone(&self.context),
            };
            driver.cuEventRecord(event.handle, self.handle).map(|()| event)
        }
    }
}

impl Drop for RawStream {
    fn drop(&mut self) {
        // SAFETY: the stream is not used again.
        let _ = self.context.bind().and_then(|driver| unsafe { driver.cuStreamDestroy_v2(self.handle) });
    }
}

pub(super) struct Event {
    context: Arc<Context>,
    handle: CUevent,
}

impl Event {
    /// It is an error unless both have happened.
    pub fn seconds_since(&self, start: &Self) -> DriverResult<f64> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live.
        unsafe { self.context.bind()?.cuEventElapsedTime(&mut milliseconds, start.handle, self.handle) }?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is not used again.
        let _ = self.context.bind().and_then(|driver| unsafe { driver.cuEventDestroy_v2(self.handle) });
    }
}
