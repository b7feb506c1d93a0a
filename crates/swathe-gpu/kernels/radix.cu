// Radix select for a top-k, and a radix sort for keys of fixed width. Both share the arguments and items of `sort.cu`.

// Radix select narrows the rows down to those whose first key may be among the first ARG_KEEP. It scales the key's prefix
// to fill 64 bits, and finds the two leading digits of the last row that is wanted.

#define ARG_HISTOGRAMS ARG_ITEMS
#define ARG_CHOSEN_COUNT ARG_MERGED
#define ARG_DIGIT ARG_RUN
#define ARG_LEAST_PREFIX 7
#define ARG_MOST_PREFIX 8

INLINE u32 leading_digits(const Args& args, u32 row) {
  u64 least = args[ARG_LEAST_PREFIX], span = args[ARG_MOST_PREFIX] - least, prefix = prefix_of(args, row);
  u64 scaled = min_u64(prefix < least ? 0 : prefix - least, span) << __clzll((i64)(span | 1));
  return (u32)(scaled >> 32) / (u32)((1ULL << 32) / SELECT_BINS / SELECT_BINS);
}

// The bin of the row that comes `wanted`th, which becomes that row's place in the bin. All threads must call it.
static INLINE u32 find_bin(const u32* histogram, u64& wanted) {
  const u32 SHARE = SELECT_BINS / BLOCK_THREADS;
  __shared__ u32 found, place;
  u64 own = 0;
  for (u32 i = 0; i < SHARE; i++) own += histogram[threadIdx.x * SHARE + i];
  u64 before = block_prefix_sum(own).before;
  for (u32 bin = threadIdx.x * SHARE; bin < (threadIdx.x + 1) * SHARE; before += histogram[bin++])
    if (before < wanted && wanted <= before + histogram[bin]) found = bin, place = (u32)(wanted - before);
  __syncthreads();
  wanted = place;
  return found;
}

// Counts the first digit of all rows, or the second of those whose first is that of the last row that is wanted.
extern "C" __global__ void LAUNCH_BOUNDS count_leading_digit(const __grid_constant__ Args args) {
  __shared__ u32 bins[SELECT_BINS];
  u32* histograms = args.array<u32>(ARG_HISTOGRAMS);
  u64 wanted = args[ARG_KEEP];
  u32 first = args[ARG_DIGIT] ? find_bin(histograms, wanted) : 0;
  for (u32 bin = threadIdx.x; bin < SELECT_BINS; bin += BLOCK_THREADS) bins[bin] = 0;
  __syncthreads();
  for (u64 row = thread_number(); row < args[ARG_COUNT]; row += thread_count()) {
    u32 digits = leading_digits(args, (u32)row);
    if (!args[ARG_DIGIT]) atomicAdd(&bins[digits / SELECT_BINS], 1U);
    else if (digits / SELECT_BINS == first) atomicAdd(&bins[digits % SELECT_BINS], 1U);
  }
  __syncthreads();
  for (u32 bin = threadIdx.x; bin < SELECT_BINS; bin += BLOCK_THREADS)
    if (bins[bin]) atomicAdd(histograms + args[ARG_DIGIT] * SELECT_BINS + bin, bins[bin]);
}

extern "C" __global__ void LAUNCH_BOUNDS choose_rows(const __grid_constant__ Args args) {
  u64 wanted = args[ARG_KEEP];
  u32 last = find_bin(args.array<u32>(ARG_HISTOGRAMS), wanted) * SELECT_BINS;
  last += find_bin(args.array<u32>(ARG_HISTOGRAMS) + SELECT_BINS, wanted);
  for (u64 row = thread_number(); row < args[ARG_COUNT]; row += thread_count())
    if (leading_digits(args, (u32)row) <= last)
      args.array<u32>(ARG_CHOSEN)[atomicAdd(args.array<u64>(ARG_CHOSEN_COUNT) + COUNT_ROWS, 1ULL)] = (u32)row;
}

// The radix sort packs keys into words, each in as few bits as its range needs. It sorts by the last word first, a
// stable pass for each byte that is used. Each warp counts and then moves its own stretch of the items.

#define DIGITS 256
// For `pack_fields`: whether the items have their rows already, and from ARG_FIRST_KEY on ARG_KEYS fields. A field is a
// key's values, validity and flags, the least of its values, and its bits.
#define ARG_HAS_ROWS ARG_RUN
// For a pass: its byte, and the counts of each digit. A block has a row of those for itself, and one for each warp.
#define ARG_BYTE ARG_RUN
#define ARG_DIGIT_COUNTS ARG_CHOSEN

extern "C" __global__ void LAUNCH_BOUNDS pack_fields(const __grid_constant__ Args args) {
  Item* items = args.array<Item>(ARG_ITEMS);
  for (u64 i = thread_number(); i < args[ARG_COUNT]; i += thread_count()) {
    u32 row = (u32)(args[ARG_HAS_ROWS] ? items[i].row : i);
    u64 word = 0;
#pragma unroll 1
    for (int at = ARG_FIRST_KEY; at < ARG_FIRST_KEY + 5 * (int)args[ARG_KEYS]; at += 5) {
      u64 flags = args[at + 2], bits = args[at + 4], field = 0;
      if (flags & KEY_IS_NULL) field = is_valid(args, at, row) == (bool)(flags & KEY_NULLS_FIRST);
      else if (is_valid(args, at, row)) {
        field = args.array<u64>(at)[flags & KEY_DECIMAL ? 2 * (u64)row : row] - args[at + 3];
        field = (flags & KEY_DESCENDING ? ~field : field) & ~0ULL >> (64 - bits);
      }
      word = word << (bits - 1) << 1 | field;
    }
    items[i] = {word, row};
  }
}

// Calls `visit` with each item of this warp's stretch, its digit, and the lanes that have the same digit. A lane that
// is past the end gets the digit DIGITS.
template <class Visit> INLINE void each_item(const Args& args, Visit visit) {
  u64 warps = thread_count() / WARP_THREADS, own = thread_number() / WARP_THREADS, count = args[ARG_COUNT];
  for (u64 round = count * own / warps, end = count * (own + 1) / warps; round < end; round += WARP_THREADS) {
    Item item = round + lane() < end ? args.array<const Item>(ARG_ITEMS)[round + lane()] : Item{};
    u32 digit = round + lane() < end ? (u8)(item.prefix >> 8 * args[ARG_BYTE]) : DIGITS;
    visit(item, digit, __match_any_sync(ALL_LANES, digit));
    __syncwarp();
  }
}

INLINE u32* digit_counts(const Args& args, u32 block, u32 row) {
  return args.array<u32>(ARG_DIGIT_COUNTS) + (block * (BLOCK_WARPS + 1) + row) * DIGITS;
}

extern "C" __global__ void LAUNCH_BOUNDS count_digits(const __grid_constant__ Args args) {
  __shared__ u32 counts[BLOCK_WARPS][DIGITS];
  for (u32 digit = lane(); digit < DIGITS; digit += WARP_THREADS) counts[warp()][digit] = 0;
  __syncwarp();
  each_item(args, [&](Item, u32 digit, u32 peers) {
    if (digit < DIGITS && !lanes_before(peers)) counts[warp()][digit] += __popc(peers);
  });
  __syncthreads();
  for (u32 digit = threadIdx.x; digit < DIGITS; digit += BLOCK_THREADS) {
    u32 total = 0;
    for (u32 other = 0; other < BLOCK_WARPS; other++)
      digit_counts(args, blockIdx.x, other)[digit] = total, total += counts[other][digit];
    digit_counts(args, blockIdx.x, BLOCK_WARPS)[digit] = total;
  }
}

extern "C" __global__ void LAUNCH_BOUNDS move_by_digit(const __grid_constant__ Args args) {
  __shared__ u32 next[BLOCK_WARPS][DIGITS];
  u64 lower_digits = 0;
  for (u32 round = 0; round < DIGITS; round += BLOCK_THREADS) {
    u32 digit = round + threadIdx.x, total = 0, earlier_blocks = 0;
    for (u32 block = 0; digit < DIGITS && block < gridDim.x; block++) {
      if (block == blockIdx.x) earlier_blocks = total;
      total += digit_counts(args, block, BLOCK_WARPS)[digit];
    }
    Sums sums = block_prefix_sum(total);
    for (u32 other = 0; digit < DIGITS && other < BLOCK_WARPS; other++)
      next[other][digit] = (u32)(lower_digits + sums.before) + earlier_blocks + digit_counts(args, blockIdx.x, other)[digit];
    lower_digits += sums.total;
  }
  __syncthreads();
  each_item(args, [&](Item item, u32 digit, u32 peers) {
    if (digit < DIGITS) args.array<Item>(ARG_MERGED)[next[warp()][digit] + lanes_before(peers)] = item;
    __syncwarp();
    if (digit < DIGITS && !lanes_before(peers)) next[warp()][digit] += __popc(peers);
  });
}
