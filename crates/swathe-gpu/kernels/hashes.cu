// The hash of buckets, features and shuffles, which is Murmur3 of a value's bytes. It has to be the CPU's, bit for bit.

INLINE u32 rotated(u32 x, int bits) { return x << bits | x >> (32 - bits); }

// `word` gives the four bytes from a position on, with zeros past the end.
template <class Word> INLINE u32 murmur(u32 bytes, u32 hash, Word word) {
  for (u32 at = 0; at < bytes; at += 4) {
    hash ^= rotated(word(at) * 0xCC9E2D51U, 15) * 0x1B873593U;
    if (at + 4 <= bytes) hash = rotated(hash, 13) * 5 + 0xE6546B64U;
  }
  hash ^= bytes;
  hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
  return hash ^ hash >> 16;
}

// The first `bytes` of a little-endian number, whose other bytes are zero.
INLINE u32 hash_bytes(u128 number, u32 bytes, u32 seed) {
  return murmur(bytes, seed, [&](u32 at) { return (u32)(number >> 8 * at); });
}

INLINE u32 hash_long(u64 number) { return hash_bytes(number, 8, 0); }

INLINE u32 hash_text(u128 text) {
  return murmur(text_bytes(text), 0, [&](u32 at) { return is_long(text) ? (u32)text_word(text, at) : (u32)(text >> (32 + 8 * at)); });
}

// Big-endian, in as few bytes as hold it.
INLINE u32 hash_decimal(i128 number) {
  u128 reversed = 0;
  u32 bytes = 0;
#pragma unroll 1
  for (bool is_last = false; !is_last; number >>= 8, bytes++) reversed = reversed << 8 | (u8)number, is_last = number == (i8)number;
  return hash_bytes(reversed, bytes, 0);
}

// The first `bits` of a double, as an integer in the same order.
INLINE i64 float_bits(double value, i64 bits) {
  i64 raw = (i64)bits_of(value + 0.0);
  return (raw ^ (i64)((u64)(raw >> 63) >> 1)) >> (64 - bits);
}
