//! Values in memory.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use datafusion::arrow::array::{ArrayData, RecordBatch, make_array};
use datafusion::arrow::buffer::{Buffer, MutableBuffer};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{internal_datafusion_err, plan_err};
use datafusion::error::Result;
use ndarray::{ArrayD, ArrayViewD, Dimension};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::copy::{Cursor, copy};
use crate::dtype::by_size;
use crate::region::{Span, shown, strides_of};
use crate::{DType, Element};

/// A strided view of a shared buffer. Its booleans are 0 or 1, and its elements are aligned.
#[derive(Clone, Debug)]
pub struct Dense {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    /// In elements, like `offset`. An axis that is broadcast has 0.
    pub(crate) strides: Vec<isize>,
    pub(crate) offset: usize,
    pub(crate) buffer: Buffer,
}

pub(crate) fn c_strides(shape: &[usize]) -> Vec<isize> {
    strides_of(shape).into_iter().map(|stride| stride as isize).collect()
}

impl Dense {
    /// The elements of `buffer` in C order. It is shared, unless it is misaligned or has booleans other than 0 and 1.
    pub fn new(dtype: DType, shape: Vec<usize>, buffer: Buffer) -> Result<Self> {
        if shape.iter().try_fold(dtype.size(), |bytes, len| bytes.checked_mul(*len)) != Some(buffer.len()) {
            return plan_err!("{} bytes are not an array of {dtype} with the shape {}", buffer.len(), shown(&shape));
        }
        Ok(match dtype == DType::Bool && buffer.iter().fold(0, |bits, byte| bits | byte) > 1 {
            true => Self::of(dtype, shape, buffer.iter().map(|byte| u8::from(*byte != 0)).collect::<Vec<_>>()),
            false => Self::packed(dtype, shape, buffer),
        })
    }

    /// The same for values that are known to be valid.
    pub(crate) fn packed(dtype: DType, shape: Vec<usize>, buffer: impl Into<Buffer>) -> Self {
        let buffer: Buffer = buffer.into();
        let is_aligned = buffer.as_ptr().addr().is_multiple_of(dtype.size().min(8));
        let buffer = if is_aligned { buffer } else { Buffer::from_slice_ref(buffer.as_slice()) };
        Self { dtype, strides: c_strides(&shape), shape, offset: 0, buffer }
    }

    /// Takes over `values`, which are in C order.
    pub(crate) fn of<T: bytemuck::NoUninit + Send + Sync>(dtype: DType, shape: Vec<usize>, values: Vec<T>) -> Self {
        struct Owner<T>(Vec<T>);
        impl<T: bytemuck::NoUninit> AsRef<[u8]> for Owner<T> {
            fn as_ref(&self) -> &[u8] {
                cast_slice(&self.0)
            }
        }
        Self::packed(dtype, shape, bytes::Bytes::from_owner(Owner(values)))
    }

    pub(crate) fn scalar<T: Element>(value: T) -> Self {
        Self::of(T::DTYPE, Vec::new(), vec![value])
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn byte_size(&self) -> usize {
        self.size() * self.dtype.size()
    }

    /// Its whole buffer, into which `offset` and `strides` point.
    pub(crate) fn values<T: Pod>(&self) -> &[T] {
        cast_slice(self.buffer.as_slice())
    }

    pub(crate) fn cursor(&self) -> Cursor {
        Cursor::new(&self.shape, &self.strides, self.offset)
    }

    pub(crate) fn is_packed(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).zip(c_strides(&self.shape));
        axes.all(|((len, stride), packed)| *len == 1 || *stride == packed)
    }

    /// Its elements in C order. They are copied unless they are so already.
    pub fn bytes(&self) -> Buffer {
        match self.byte_size() {
            0 => MutableBuffer::new(0).into(),
            bytes if self.is_packed() => self.buffer.slice_with_length(self.offset * self.dtype.size(), bytes),
            _ => self.copied().into(),
        }
    }

    pub(crate) fn copied(&self) -> MutableBuffer {
        let mut bytes = MutableBuffer::new(self.byte_size());
        if self.is_packed() {
            bytes.extend_from_slice(self.bytes().as_slice());
        } else {
            bytes.extend_zeros(self.byte_size());
            self.copy_to(&mut bytes, &self.shape, &vec![0; self.shape.len()]);
        }
        bytes
    }

    pub(crate) fn to_packed(&self) -> Self {
        Self::packed(self.dtype, self.shape.clone(), self.bytes())
    }

    /// Its elements in C order, in a buffer that keeps no other values in memory.
    pub(crate) fn own_bytes(&self) -> Buffer {
        if self.buffer.len().max(self.buffer.capacity()) > self.byte_size() + self.byte_size() / 8 + 64 {
            self.copied().into()
        } else {
            self.bytes()
        }
    }

    /// Copies it into an array of `shape` in C order, with its corner at `start`.
    pub(crate) fn copy_to(&self, bytes: &mut [u8], shape: &[usize], start: &[usize]) {
        if self.size() > 0 {
            let (offset, strides) = (crate::region::ravel(start, shape), c_strides(shape));
            by_size!(
                self.dtype.size(),
                T,
                copy::<T>(
                    &self.shape,
                    (self.values(), self.offset, &self.strides),
                    (cast_slice_mut(bytes), offset, &strides)
                )
            );
        }
    }

    pub(crate) fn slice(mut self, region: &[Span]) -> Self {
        for (axis, span) in region.iter().enumerate() {
            self.offset = self.offset.wrapping_add_signed(span.start as isize * self.strides[axis]);
            self.shape[axis] = span.len;
            self.strides[axis] *= if span.len > 1 { span.step as isize } else { 1 };
        }
        self
    }

    /// The elements of `region` in an array of `shape`, given the run of that array that starts with the region's first.
    pub(crate) fn spread(self, shape: &[usize], region: &[Span]) -> Self {
        let from_corner: Vec<_> = region.iter().map(|span| Span { start: 0, ..*span }).collect();
        Self::packed(self.dtype, shape.to_vec(), self.bytes()).slice(&from_corner)
    }

    pub(crate) fn swap_axes(mut self, a: usize, b: usize) -> Self {
        self.shape.swap(a, b);
        self.strides.swap(a, b);
        self
    }

    /// Its one element, repeated.
    pub(crate) fn repeated(self, shape: Vec<usize>) -> Self {
        Self { strides: vec![0; shape.len()], shape, ..self }
    }

    /// The elements of `parts`, one after the other.
    pub(crate) fn chained(dtype: DType, parts: Vec<Buffer>) -> Self {
        let bytes = parts.iter().map(Buffer::len).sum();
        let buffer = <[Buffer; 1]>::try_from(parts).map_or_else(
            |parts| {
                let mut all = MutableBuffer::new(bytes);
                parts.iter().for_each(|part| all.extend_from_slice(part.as_slice()));
                all.into()
            },
            |[only]| only,
        );
        Self::packed(dtype, vec![bytes / dtype.size()], buffer)
    }

    /// How many rows of [`Self::to_words`] one element takes.
    pub(crate) fn words_per_element(dtype: DType) -> usize {
        dtype.size().div_ceil(8)
    }

    /// Its elements in C order, as one column of unsigned integers, which is how a store holds them.
    pub(crate) fn to_words(&self) -> Result<RecordBatch> {
        let word = match self.dtype.size() {
            1 => DataType::UInt8,
            2 => DataType::UInt16,
            4 => DataType::UInt32,
            _ => DataType::UInt64,
        };
        let rows = self.size() * Self::words_per_element(self.dtype);
        let column = make_array(ArrayData::builder(word.clone()).len(rows).add_buffer(self.own_bytes()).build()?);
        Ok(RecordBatch::try_new(Arc::new(Schema::new(vec![Field::new("word", word, false)])), vec![column])?)
    }

    pub(crate) fn from_words(dtype: DType, batches: &[RecordBatch]) -> Self {
        Self::chained(dtype, batches.iter().map(|batch| batch.column(0).to_data().buffers()[0].clone()).collect())
    }

    /// A view of it for ndarray. It must be in C order.
    pub(crate) fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        self.dtype.expect::<T>()?;
        let bytes = &self.buffer[self.offset * self.dtype.size()..][..self.byte_size()];
        let values = bytemuck::checked::try_cast_slice(bytes).map_err(|error| internal_datafusion_err!("{error}"))?;
        ArrayViewD::from_shape(self.shape.clone(), values).map_err(|error| internal_datafusion_err!("{error}"))
    }

    /// A copy of it for ndarray.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        Ok(self.to_packed().view()?.to_owned())
    }
}

impl<T: Element, D: Dimension> From<ndarray::Array<T, D>> for Dense {
    fn from(values: ndarray::Array<T, D>) -> Self {
        let (shape, size) = (values.shape().to_vec(), values.len());
        if !values.is_standard_layout() {
            return Self::of(T::DTYPE, shape, values.iter().copied().collect());
        }
        let (mut all, offset) = values.into_raw_vec_and_offset();
        all.drain(..offset.unwrap_or(0));
        all.truncate(size);
        Self::of(T::DTYPE, shape, all)
    }
}

impl Serialize for Dense {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.dtype, &self.shape, self.bytes().as_slice()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Dense {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (dtype, shape, bytes) = <(DType, Vec<usize>, &[u8])>::deserialize(deserializer)?;
        Self::new(dtype, shape, Buffer::from_slice_ref(bytes)).map_err(de::Error::custom)
    }
}
