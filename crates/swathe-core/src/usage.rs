use std::collections::BTreeSet;
use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// The metric in which a scan that also filters counts the rows that it has looked at.
pub const SCANNED_ROWS: &str = "scanned_rows";

/// Counters of the work done on GPUs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuUsage {
    /// Kernels launched.
    pub launches: u64,
    /// Times that the host waited for a device.
    pub waits: u64,
    /// Bytes of rows and literals copied from the host to a device.
    pub bytes_in: u64,
    /// Bytes copied back.
    pub bytes_out: u64,
    /// Bytes of the input columns that kernels were given, as they are packed on the device.
    pub bytes_scanned: u64,
    /// Parquet pages that a device decoded.
    pub pages_decoded: u64,
    /// Column chunks of those scans that the host decoded instead.
    pub chunks_decoded_on_host: u64,
    /// Bytes of rows that did not fit on a device, and waited on the host.
    pub bytes_offloaded: u64,
    /// Rows that a device hashed and divided for a shuffle.
    pub rows_shuffled: u64,
    /// The time that kernels ran, by the device's clock.
    pub kernel_seconds: f64,
    /// Kernels that were in no cache.
    pub compilations: u64,
    /// The time that NVRTC took for them.
    pub compile_seconds: f64,
}

impl fmt::Display for GpuUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [to, from] = [self.bytes_in, self.bytes_out].map(|bytes| ByteSize(bytes).display().si());
        let Self { launches, waits, kernel_seconds, .. } = self;
        write!(
            f,
            "launches={launches}, waits={waits}, to_gpu={to}, from_gpu={from}, kernel_seconds={kernel_seconds:.6}"
        )?;
        let others = [
            ("pages_decoded", self.pages_decoded),
            ("chunks_decoded_on_host", self.chunks_decoded_on_host),
            ("bytes_offloaded", self.bytes_offloaded),
            ("rows_shuffled", self.rows_shuffled),
        ];
        others.iter().filter(|(_, count)| *count > 0).try_for_each(|(name, count)| write!(f, ", {name}={count}"))
    }
}

impl std::ops::AddAssign<&Self> for GpuUsage {
    fn add_assign(&mut self, other: &Self) {
        self.launches += other.launches;
        self.waits += other.waits;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.bytes_scanned += other.bytes_scanned;
        self.pages_decoded += other.pages_decoded;
        self.chunks_decoded_on_host += other.chunks_decoded_on_host;
        self.bytes_offloaded += other.bytes_offloaded;
        self.rows_shuffled += other.rows_shuffled;
        self.kernel_seconds += other.kernel_seconds;
        self.compilations += other.compilations;
        self.compile_seconds += other.compile_seconds;
    }
}

/// What one or more tasks of a stage used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Bytes that operators wrote to disk for lack of memory.
    pub spill_bytes: u64,
    /// Operators that ran on a GPU.
    pub gpu_operators: usize,
    /// The work that those operators did on the GPU.
    pub gpu: GpuUsage,
    /// Why other work stayed on the CPU, each as `operator: reason`.
    pub fallbacks: BTreeSet<String>,
}

impl Usage {
    /// Adds another task of the same stage. It ran the same operators, so those are not counted again.
    pub fn add_task(&mut self, task: Self) {
        self.spill_bytes += task.spill_bytes;
        self.gpu_operators = self.gpu_operators.max(task.gpu_operators);
        self.gpu += &task.gpu;
        self.fallbacks.extend(task.fallbacks);
    }
}

/// What one stage of a statement did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StageMetrics {
    /// Tasks that succeeded.
    pub tasks: usize,
    /// Tasks that failed and were run again.
    pub retries: usize,
    /// Tasks that were started for partitions which an earlier task had had.
    pub tasks_redone: usize,
    /// Rows that the stage produced.
    pub rows: u64,
    /// Bytes that it wrote for later stages.
    pub shuffle_bytes: u64,
    /// Partitions of a join that were far larger than the rest, and were split among tasks.
    pub split_partitions: usize,
    /// What its tasks used.
    pub usage: Usage,
}
