//! SIMD code. Whether the processor supports it is checked at run time, and each use has a portable fallback.
#![allow(unsafe_code)]

use std::ops::Range;

use datafusion::arrow::buffer::MutableBuffer;

/// Runs `work` with AVX2 enabled, if the processor has it. Only code that is inlined into `work` benefits.
#[inline(always)]
pub fn with_simd<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if x86::has_simd() {
        // SAFETY: the processor has the features that the function enables.
        return unsafe { x86::run(work) };
    }
    work()
}

/// Asks for `item` to be brought into the cache.
#[inline(always)]
pub(crate) fn prefetch<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch reads nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(item).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = item;
}

/// Gives `fill` a function that appends to `buffer`, for bytes that will not be read soon. An ordinary store first reads the
/// memory that it overwrites, and these do not.
pub fn append_past_cache<T>(buffer: &mut MutableBuffer, fill: impl FnOnce(&mut dyn FnMut(&[u8])) -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    return fill(&mut {
        let mut streamed = x86::Streamed(buffer);
        move |bytes| streamed.append(bytes)
    });
    #[cfg(not(target_arch = "x86_64"))]
    fill(&mut |bytes| buffer.extend_from_slice(bytes))
}

/// Reads the number at `index` from numbers of `width` bits, packed lowest bit first. Bytes past the end count as zero.
#[inline(always)]
pub(crate) fn unpack_one(packed: &[u8], width: usize, index: usize) -> u32 {
    let bit = index * width;
    let rest = packed.get(bit / 8..).unwrap_or_default();
    let word = match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    (word >> (bit % 8) & ((1 << width) - 1)) as u32
}

/// Appends the numbers at `indices` to `numbers`.
pub(crate) fn unpack(packed: &[u8], width: usize, indices: Range<usize>, numbers: &mut Vec<u32>) {
    let start = indices.start.next_multiple_of(8).min(indices.end);
    numbers.extend((indices.start..start).map(|index| unpack_one(packed, width, index)));
    let eights = (indices.end - start) / 8;
    let done = 8 * unpack_eights(packed.get(start / 8 * width..).unwrap_or_default(), width, eights, numbers);
    numbers.extend((start + done..indices.end).map(|index| unpack_one(packed, width, index)));
}

/// Appends up to this many `eights` of numbers with SIMD. Returns how many it appended, which may be zero.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, clippy::ptr_arg))]
fn unpack_eights(packed: &[u8], width: usize, eights: usize, numbers: &mut Vec<u32>) -> usize {
    #[cfg(target_arch = "x86_64")]
    if width < x86::LAYOUTS.len() && x86::has_simd() {
        // SAFETY: the processor has AVX2.
        return unsafe { x86::unpack_eights(packed, width, eights, numbers) };
    }
    0
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    #[inline(always)]
    pub fn has_simd() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("popcnt")
    }

    #[target_feature(enable = "avx2,bmi2,popcnt")]
    pub fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    /// A buffer that is filled with non-temporal stores. Nothing may read those before a fence, which its drop is.
    pub struct Streamed<'a>(pub &'a mut super::MutableBuffer);

    impl Streamed<'_> {
        pub fn append(&mut self, bytes: &[u8]) {
            let (len, end, (words, rest)) = (self.0.len(), self.0.as_mut_ptr(), bytes.as_chunks::<16>());
            let end: *mut __m128i = end.wrapping_add(len).cast();
            // SAFETY: every x86-64 processor has SSE2. The words go to aligned places within the buffer's capacity.
            unsafe {
                if !rest.is_empty() || !end.is_aligned() || bytes.len() > self.0.capacity() - len {
                    _mm_sfence();
                    return self.0.extend_from_slice(bytes);
                }
                (0..)
                    .zip(words)
                    .for_each(|(at, word)| _mm_stream_si128(end.add(at), _mm_loadu_si128(word.as_ptr().cast())));
                self.0.set_len(len + bytes.len());
            }
        }
    }

    impl Drop for Streamed<'_> {
        fn drop(&mut self) {
            // SAFETY: every x86-64 processor has SSE.
            unsafe { _mm_sfence() }
        }
    }

    /// How to unpack eight numbers, for each bit width at which a number spans at most four bytes. The first array has
    /// each number's four byte offsets, counted from the start of its half of the eight. The second has how many bits
    /// come before the number in those bytes.
    pub static LAYOUTS: [([u32; 8], [u32; 8]); 26] = {
        let (mut layouts, mut at) = ([([0; 8], [0; 8]); 26], 0);
        while at < 26 * 8 {
            let (width, lane) = (at / 8, at % 8);
            let byte = lane * width / 8 - if lane < 4 { 0 } else { width / 2 };
            layouts[width].0[lane] = byte as u32 * 0x0101_0101 + 0x0302_0100;
            layouts[width].1[lane] = (lane * width % 8) as u32;
            at += 1;
        }
        layouts
    };

    #[target_feature(enable = "avx2")]
    pub fn unpack_eights(packed: &[u8], width: usize, eights: usize, numbers: &mut Vec<u32>) -> usize {
        // SAFETY: eight `u32` are 32 bytes.
        let load = |lanes: &[u32; 8]| unsafe { _mm256_loadu_si256(lanes.as_ptr().cast()) };
        let (bytes, shifts) = (load(&LAYOUTS[width].0), load(&LAYOUTS[width].1));
        let (mask, mut done) = (_mm256_set1_epi32((1 << width) - 1), 0);
        numbers.reserve(8 * eights);
        for (group, eight) in numbers.spare_capacity_mut()[..8 * eights].as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let Some(source) = packed.get(group * width..group * width + width / 2 + 16) else { break };
            // SAFETY: `source` has 16 bytes at both offsets, and `eight` has 32.
            unsafe {
                let halves = _mm256_loadu2_m128i(source[width / 2..].as_ptr().cast(), source.as_ptr().cast());
                let shifted = _mm256_srlv_epi32(_mm256_shuffle_epi8(halves, bytes), shifts);
                _mm256_storeu_si256(eight.as_mut_ptr().cast(), _mm256_and_si256(shifted, mask));
            }
            done += 1;
        }
        // SAFETY: that many more have been written.
        unsafe { numbers.set_len(numbers.len() + 8 * done) };
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unpacks_every_width_from_any_start() {
        for width in 1..=32_usize {
            let numbers: Vec<u32> =
                (0..200_u64).map(|index| (index * 2_654_435_761 % (1_u64 << width)) as u32).collect();
            let mut packed = vec![0_u8; 25 * width];
            for bit in 0..200 * width {
                packed[bit / 8] |= (((numbers[bit / width] >> (bit % width)) & 1) as u8) << (bit % 8);
            }
            for first in [0, 3, 8, 197] {
                let mut unpacked = Vec::new();
                unpack(&packed, width, first..200, &mut unpacked);
                assert_eq!(unpacked, numbers[first..], "width {width}, from {first}");
            }
        }
    }
}
