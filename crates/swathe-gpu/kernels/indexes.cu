// Making the index of a join's build side, which `probes.cu` describes.

#define JOIN_COUNTS 0
// The rows of the build side, or if JOIN_IS_UNCOUNTED the most that it has room for. Their number is then in the counts.
#define JOIN_ROWS 1
#define JOIN_IS_UNCOUNTED 2
#define JOIN_RANKS 3
#define JOIN_IS_PACKED 4
#define JOIN_KEYS 5
#define JOIN_INDEX 6
// Then for each key its values and validity, the least of its values, and how many it spans.
#define JOIN_FIRST_KEY (JOIN_INDEX + INDEX_WORDS)

INLINE u64 key_word(const Args& args, u32 row) {
  bool can_match = true;
  u64 word = !args[JOIN_IS_PACKED];
#pragma unroll 1
  for (int at = JOIN_FIRST_KEY; at < JOIN_FIRST_KEY + 4 * (int)args[JOIN_KEYS]; at += 4) {
    u64 key = load<u64>(args, at, row);
    can_match &= is_valid(args, at, row);
    word = args[JOIN_IS_PACKED] ? pack_key(args, at + 2, word, key, can_match) : mix(word, key);
  }
  return !can_match ? 0 : args[JOIN_IS_PACKED] ? word + 1 : word | 1;
}

// Says whether the word is new.
INLINE bool enter_row(const Args& args, u64 word, u32 row) {
  u64 mask = args[JOIN_INDEX + INDEX_MASK];
  if (!mask) {
    u32 position = (u32)(word - 1), bit = 1U << position % 32;
    if (atomicOr(args.array<u32>(JOIN_INDEX + INDEX_TABLE) + position / 32, bit) & bit) return false;
    if (u32* rows = args.array<u32>(JOIN_INDEX + INDEX_ROWS)) rows[position] = row;
    return true;
  }
  for (u64 position = first_slot(args, JOIN_INDEX, word);; position = (position + 1) & mask) {
    Slot* slot = args.array<Slot>(JOIN_INDEX + INDEX_TABLE) + position;
    u64 held = atomicCAS(&slot->word, 0ULL, word);
    if (!held) slot->row = row;
    if (!held || held == word) return !held;
  }
}

extern "C" __global__ void LAUNCH_BOUNDS index_rows(const __grid_constant__ Args args) {
  u64* counts = args.array<u64>(JOIN_COUNTS);
  u64 rows = args[JOIN_IS_UNCOUNTED] ? counts[COUNT_ROWS] : args[JOIN_ROWS];
  if (rows > args[JOIN_ROWS]) return;
  bool repeats = false;
  for (u64 row = thread_number(); row < rows; row += thread_count())
    if (u64 word = key_word(args, (u32)row)) repeats |= !enter_row(args, word, (u32)row);
  if (__syncthreads_or(repeats) && !threadIdx.x) atomicOr(counts + COUNT_REPEATS, 1ULL);
}

// The next three make the spans and their list. This counts the rows of each word, and gives each its rank among them.
extern "C" __global__ void LAUNCH_BOUNDS count_spans(const __grid_constant__ Args args) {
  Span* spans = args.array<Span>(JOIN_INDEX + INDEX_SPANS);
  for (u64 row = thread_number(); row < args[JOIN_ROWS]; row += thread_count())
    if (Found first = find_row(args, JOIN_INDEX, key_word(args, (u32)row)); first.found)
      args.array<u32>(JOIN_RANKS)[row] = atomicAdd(&spans[first.row].count, 1U);
}

extern "C" __global__ void LAUNCH_BOUNDS place_spans(const __grid_constant__ Args args) {
  Span* spans = args.array<Span>(JOIN_INDEX + INDEX_SPANS);
  u64 own = 0;
  for (u64 row = thread_number(); row < args[JOIN_ROWS]; row += thread_count()) own += spans[row].count;
  Sums sums = block_prefix_sum(own);
  u64 first = block_reserve(args.array<u64>(JOIN_COUNTS) + COUNT_ROWS, sums.total) + sums.before;
  for (u64 row = thread_number(); row < args[JOIN_ROWS]; row += thread_count())
    spans[row].first = (u32)first, first += spans[row].count;
}

extern "C" __global__ void LAUNCH_BOUNDS list_spans(const __grid_constant__ Args args) {
  for (u64 row = thread_number(); row < args[JOIN_ROWS]; row += thread_count())
    if (Span span = find_span(args, JOIN_INDEX, key_word(args, (u32)row)); span.count)
      args.array<u32>(JOIN_INDEX + INDEX_LIST)[span.first + load<u32>(args, JOIN_RANKS, (u32)row)] = (u32)row;
}
