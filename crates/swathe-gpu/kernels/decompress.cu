// Undoes Snappy and LZ4, with a warp for each page.
//
// Both formats are a series of *elements*: a literal, or a copy of earlier output. One lane parses up to 32 of them, and
// checks their bounds. Then the warp writes their bytes side by side. Where a copy reads what the same batch writes, a
// lane follows it back to a literal or to an earlier batch, so no lane waits for another.

#define ARG_JOBS 0
#define ARG_JOB_COUNT 1
// A word that is set if any page is damaged.
#define ARG_DAMAGED 2

struct Block {
  const u8* in;
  u8* out;
  u64 in_bytes, out_bytes, is_lz4;
};

struct Elements {
  // Where each starts in the output, and where the last ends.
  u32 starts[WARP_THREADS + 1];
  // A literal's position in the input, or a copy's distance back.
  u32 sources[WARP_THREADS];
  // A bit for each that is a copy.
  u32 copies;
  u32 count;
};

struct Parser {
  const u8* in;
  u32 read, in_bytes, written, out_bytes;
  bool bad, has_ended;
  u32 count, copies;

  // A little-endian number.
  INLINE u32 take(u32 bytes) {
    bad |= bytes > in_bytes - read;
    u32 number = 0;
    for (u32 i = 0; i < bytes && !bad; i++) number |= (u32)in[read++] << 8 * i;
    return number;
  }

  INLINE void add(Elements& to, u64 bytes, u32 source) {
    bad |= bytes > out_bytes - written;
    if (bad || !bytes) return;
    to.starts[count] = written, to.sources[count++] = source;
    written += (u32)bytes;
  }

  INLINE void literal(Elements& to, u64 bytes) {
    bad |= bytes > in_bytes - read;
    add(to, bytes, read);
    if (!bad) read += (u32)bytes;
  }

  INLINE void copy(Elements& to, u64 bytes, u32 distance) {
    bad |= !distance || distance > written;
    copies |= 1U << count;
    add(to, bytes, distance);
  }

  INLINE void snappy_element(Elements& to) {
    u32 tag = take(1), high = tag >> 2;
    if (tag % 4 == 0) {
      // The CPU's decoder reads a long literal's length as four bytes.
      bad |= high >= 60 && in_bytes - read < 4;
      literal(to, 1 + (u64)(high < 60 ? high : take(high - 59)));
    } else if (tag % 4 == 1) {
      copy(to, 4 + high % 8, (tag >> 5) << 8 | take(1));
    } else {
      copy(to, 1 + high, take(tag % 4 == 2 ? 2 : 4));
    }
    has_ended = read == in_bytes;
  }

  INLINE u64 lz4_length(u64 length) {
    for (u32 more = length == 15 ? 255 : 0; more == 255;) length += more = take(1);
    return length;
  }

  // A literal and then a copy. The last sequence has no copy.
  INLINE void lz4_sequence(Elements& to) {
    u32 token = take(1);
    literal(to, lz4_length(token >> 4));
    has_ended = read == in_bytes;
    if (has_ended) return;
    u32 distance = take(2);
    copy(to, 4 + lz4_length(token % 16), distance);
  }

  // It gives no elements once the page has ended, or has proved to be damaged.
  INLINE void next_batch(Elements& to, bool is_lz4) {
    count = copies = 0;
#pragma unroll 1
    while (count + 2 <= WARP_THREADS && !has_ended && !bad)
      if (is_lz4) lz4_sequence(to); else snappy_element(to);
    bad |= has_ended && written != out_bytes;
    to.starts[count] = written, to.copies = copies, to.count = bad ? 0 : count;
  }
};

// The byte at position `at` of the output, which lies in `element`.
INLINE u8 byte_of(const Elements& batch, const Block& block, u32 element, u32 at) {
#pragma unroll 1
  for (;;) {
    u32 start = batch.starts[element], source = batch.sources[element], within = at - start;
    if (!(batch.copies >> element & 1)) return block.in[source + within];
    at = start - source + (within < source ? within : within % source);
    if (at < batch.starts[0]) return block.out[at];
    u32 before = element;
    element = 0;
#pragma unroll
    for (u32 step = WARP_THREADS / 2; step; step /= 2)
      if (element + step < before && batch.starts[element + step] <= at) element += step;
  }
}

extern "C" __global__ void LAUNCH_BOUNDS decompress_pages(const __grid_constant__ Args args) {
  __shared__ Elements batches[BLOCK_WARPS];
  Elements& batch = batches[warp()];
#pragma unroll 1
  for (u64 job = warp_number(); job < args[ARG_JOB_COUNT]; job += thread_count() / WARP_THREADS) {
    Block block = args.array<const Block>(ARG_JOBS)[job];
    Parser parser = {block.in, 0, (u32)block.in_bytes, 0, (u32)block.out_bytes};
#pragma unroll 1
    for (u32 count = 1; count; __syncwarp()) {
      if (!lane()) parser.next_batch(batch, block.is_lz4);
      __syncwarp();
      count = batch.count;
#pragma unroll 1
      for (u32 element = 0, at = batch.starts[0] + lane(); count && at < batch.starts[count]; at += WARP_THREADS) {
        while (batch.starts[element + 1] <= at) element++;
        block.out[at] = byte_of(batch, block, element, at);
      }
    }
    if (parser.bad) atomicOr(args.array<u64>(ARG_DAMAGED), 1ULL);
  }
}
