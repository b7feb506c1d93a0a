// Text is 128 bits: a 32-bit length, then up to 12 bytes padded with zeros, or else the first 4 bytes and the address
// of them all. That is Arrow's string view, with an address in place of a buffer and an offset.

INLINE u32 text_bytes(u128 text) { return (u32)text; }
INLINE bool is_long(u128 text) { return text_bytes(text) > 12; }
INLINE const u8* text_address(u128 text) { return (const u8*)(u64)(text >> 64); }
INLINE u8 text_byte(u128 text, u32 at) { return is_long(text) ? text_address(text)[at] : (u8)(text >> (32 + 8 * at)); }
INLINE bool continues_character(u8 byte) { return (byte & 0xC0) == 0x80; }

// Long text that the host has packed holds an offset into `heap`. This turns that into an address.
INLINE u128 with_address(u128 text, u64 heap) { return is_long(text) ? text + ((u128)heap << 64) : text; }

// Eight bytes of long text from `at` on, padded with zeros. Heaps are aligned and padded, so whole words can be read.
INLINE u64 text_word(u128 text, u32 at) {
  u64 address = (u64)text_address(text) + at;
  u32 skipped = address % 8, left = text_bytes(text) - at;
  const u64* words = (const u64*)(address - skipped);
  u64 word = words[0] >> 8 * skipped;
  if (skipped && skipped + left > 8) word |= words[1] << (64 - 8 * skipped);
  return left < 8 ? word & ((1ULL << 8 * left) - 1) : word;
}

// The first position from `at` on that has `byte`, or the end. Long text is searched eight bytes at a time.
INLINE u32 find_byte(u128 text, u32 at, u8 byte) {
  const u64 ONES = 0x0101010101010101ULL;
  if (!is_long(text)) {
#pragma unroll 1
    while (at < text_bytes(text) && text_byte(text, at) != byte) at++;
    return at;
  }
#pragma unroll 1
  for (; at < text_bytes(text); at += 8) {
    u64 differences = text_word(text, at) ^ ONES * byte, zeros = (differences - ONES) & ~differences & ONES << 7;
    if (zeros) return (u32)min_u64(at + (__ffsll((i64)zeros) - 1) / 8, text_bytes(text));
  }
  return text_bytes(text);
}

INLINE bool matches_at(u128 text, u32 at, u128 part) {
#pragma unroll 1
  for (u32 i = 0; i < text_bytes(part); i++)
    if (text_byte(text, at + i) != text_byte(part, i)) return false;
  return true;
}

INLINE bool same_text(u128 a, u128 b) {
  if (a == b) return true;
  if ((u64)a != (u64)b || !is_long(a)) return false;
#pragma unroll 1
  for (u32 i = 4; i < text_bytes(a); i += 8)
    if (text_word(a, i) != text_word(b, i)) return false;
  return true;
}

// Below, at or above zero, as `a` comes before, with or after `b` by its bytes.
INLINE int compare_text(u128 a, u128 b) {
  u32 shared = (u32)min_u64(text_bytes(a), text_bytes(b));
#pragma unroll 1
  for (u32 i = 0; i < shared; i++)
    if (int difference = (int)text_byte(a, i) - (int)text_byte(b, i)) return difference;
  return (int)(text_bytes(a) > shared) - (int)(text_bytes(b) > shared);
}

INLINE u64 mix_text(u64 hash, u128 text) {
  hash = mix(hash, (u64)text);
  if (!is_long(text)) return mix(hash, (u64)(text >> 64));
#pragma unroll 1
  for (u32 i = 4; i < text_bytes(text); i += 8) hash = mix(hash, text_word(text, i));
  return hash;
}

INLINE bool starts_with(u128 text, u128 part) { return text_bytes(part) <= text_bytes(text) && matches_at(text, 0, part); }

INLINE bool ends_with(u128 text, u128 part) {
  return text_bytes(part) <= text_bytes(text) && matches_at(text, text_bytes(text) - text_bytes(part), part);
}

#define NOWHERE (~0U)

// The first position from `at` on where `part` starts.
INLINE u32 find_text(u128 text, u32 at, u128 part) {
  if (!text_bytes(part)) return at;
#pragma unroll 1
  for (; (at = find_byte(text, at, text_byte(part, 0))) + text_bytes(part) <= text_bytes(text); at++)
    if (matches_at(text, at, part)) return at;
  return NOWHERE;
}

INLINE bool contains(u128 text, u128 part) { return find_text(text, 0, part) != NOWHERE; }

INLINE u32 characters(u128 text) {
  u32 count = 0;
#pragma unroll 1
  for (u32 i = 0; i < text_bytes(text); i++) count += !continues_character(text_byte(text, i));
  return count;
}

// The position `count` characters after byte `at`, or the end.
INLINE u32 advance(u128 text, u32 at, i128 count) {
#pragma unroll 1
  for (; count > 0 && at < text_bytes(text); count--)
    do at++;
    while (at < text_bytes(text) && continues_character(text_byte(text, at)));
  return at;
}

// The bytes of `text` from `from` up to `to`.
INLINE u128 text_part(u128 text, u32 from, u32 to) {
  u32 bytes = to - from;
  u128 part = bytes > 12 ? wide(bytes, (u64)text_address(text) + from) : (u128)bytes;
#pragma unroll 1
  for (u32 i = 0; i < (bytes > 12 ? 4 : bytes); i++) part |= (u128)text_byte(text, from + i) << (32 + 8 * i);
  return part;
}

// Characters are counted from 1, and those before the first count towards the length.
INLINE u128 substring(u128 text, i64 start, i64 length, bool& bad) {
  bad |= length < 0 || start == (i64)(1ULL << 63);
  i128 skipped = (i128)start - 1;
  u32 from = advance(text, 0, skipped);
  return text_part(text, from, advance(text, from, length + (skipped < 0 ? skipped : 0)));
}

INLINE u128 substring(u128 text, i64 start, bool& bad) {
  return substring(text, start < 1 && start != (i64)(1ULL << 63) ? 1 : start, text_bytes(text), bad);
}

// After a mismatch only the last % needs to take more, so the time is at most the product of the two lengths.
INLINE bool like(u128 text, u128 pattern) {
  u32 at = 0, wanted = 0, retry_at = 0, retry_wanted = 0, end = text_bytes(pattern);
#pragma unroll 1
  while (at < text_bytes(text)) {
    if (wanted < end) {
      u8 symbol = text_byte(pattern, wanted++);
      if (symbol == '%') {
        if (wanted == end) return true;
        retry_at = at, retry_wanted = wanted;
        continue;
      }
      if (symbol == '_') {
        at = advance(text, at, 1);
        continue;
      }
      if (symbol == '\\' && wanted < end) symbol = text_byte(pattern, wanted++);
      // Just after a %, nothing can match before this byte next occurs.
      if (retry_wanted && at == retry_at) {
        at = retry_at = find_byte(text, at, symbol);
        if (at == text_bytes(text)) return false;
      }
      if (symbol == text_byte(text, at++)) continue;
    }
    if (!retry_wanted) return false;
    at = retry_at = advance(text, retry_at, 1), wanted = retry_wanted;
  }
  while (wanted < end && text_byte(pattern, wanted) == '%') wanted++;
  return wanted == end;
}
