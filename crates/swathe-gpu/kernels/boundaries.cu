// Finds where a window's partitions and groups of peers start among its sorted rows. It has the arguments of `sort.cu`, and
// of the keys only those of PARTITION BY and ORDER BY.
//
// Each row gets a word with two numbers, both from 1: its partition's in the high half, and its group's in the low. One
// array then has the first row of each partition and one that of each group, each followed by the number of rows.

#define ARG_NUMBERS ARG_MERGED
#define ARG_PARTITION_KEYS ARG_RUN
#define ARG_BLOCK_TOTALS ARG_KEEP
#define ARG_PARTITION_STARTS 7
#define ARG_GROUP_STARTS 8

#define NEW_GROUP 1ULL
#define NEW_PARTITION (1ULL << 32 | NEW_GROUP)

INLINE u64 first_of_block(const Args& args, u32 block) { return args[ARG_COUNT] * block / gridDim.x; }

INLINE u64 boundary_at(const Args& args, u64 position) {
  if (!position) return NEW_PARTITION;
  const Item* items = args.array<const Item>(ARG_ITEMS) + position;
#pragma unroll 1
  for (int key = 0; key < (int)args[ARG_KEYS]; key++)
    if (compare_key(args, ARG_FIRST_KEY + 3 * key, (u32)items[-1].row, (u32)items[0].row))
      return key < (int)args[ARG_PARTITION_KEYS] ? NEW_PARTITION : NEW_GROUP;
  return 0;
}

extern "C" __global__ void LAUNCH_BOUNDS flag_boundaries(const __grid_constant__ Args args) {
  u64 own = 0, end = first_of_block(args, blockIdx.x + 1);
  for (u64 position = first_of_block(args, blockIdx.x) + threadIdx.x; position < end; position += BLOCK_THREADS)
    own += args.array<u64>(ARG_NUMBERS)[position] = boundary_at(args, position);
  u64 total = block_prefix_sum(own).total;
  if (!threadIdx.x) args.array<u64>(ARG_BLOCK_TOTALS)[blockIdx.x] = total;
}

extern "C" __global__ void LAUNCH_BOUNDS number_boundaries(const __grid_constant__ Args args) {
  u64 *numbers = args.array<u64>(ARG_NUMBERS), before = 0, end = first_of_block(args, blockIdx.x + 1);
  u32 *partitions = args.array<u32>(ARG_PARTITION_STARTS), *groups = args.array<u32>(ARG_GROUP_STARTS);
  for (u32 block = threadIdx.x; block < blockIdx.x; block += BLOCK_THREADS) before += load<u64>(args, ARG_BLOCK_TOTALS, block);
  before = block_prefix_sum(before).total;
  for (u64 round = first_of_block(args, blockIdx.x); round < end; round += BLOCK_THREADS) {
    u64 position = round + threadIdx.x, flags = position < end ? numbers[position] : 0;
    Sums sums = block_prefix_sum(flags);
    u64 own = before + sums.before + flags;
    before += sums.total;
    if (position >= end) continue;
    numbers[position] = own;
    if (flags == NEW_PARTITION) partitions[(own >> 32) - 1] = (u32)position;
    if (flags) groups[(u32)own - 1] = (u32)position;
    if (position + 1 == args[ARG_COUNT]) partitions[own >> 32] = groups[(u32)own] = (u32)position + 1;
  }
}
