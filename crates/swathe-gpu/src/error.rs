use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// Why the GPU did not finish an island. After all but the last two, the CPU takes over.
#[derive(Debug, thiserror::Error)]
pub(crate) enum GpuError {
    #[error("out of GPU memory")]
    OutOfMemory,
    /// A kernel met a value for which SQL may fail, or one that is too rare to have code. The CPU then gives its own answer
    /// or error.
    #[error("a value overflowed, did not cast, was divided by zero or is left to the CPU")]
    Arithmetic,
    #[error("{0}")]
    Unsupported(String),
    #[error("the GPU failed: {0}")]
    Kernel(String),
    /// The driver refused a call, after which a context is of no more use.
    #[error("the GPU failed: {0}")]
    DeviceLost(String),
    /// An error of the statement itself.
    #[error(transparent)]
    Input(DataFusionError),
    #[error("the statement was cancelled")]
    Cancelled,
}

pub(crate) type GpuResult<T = ()> = Result<T, GpuError>;

impl From<ArrowError> for GpuError {
    fn from(error: ArrowError) -> Self {
        Self::Kernel(error.to_string())
    }
}
