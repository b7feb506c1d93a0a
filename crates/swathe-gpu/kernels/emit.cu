// A pipeline whose rows are stored. Where they go depends on the pipeline:
//
// | It | Then |
// |---|---|
// | Gives one row for each row of its source | Each goes to its own position |
// | APPENDS | Each batch takes the next free positions. Rows past the capacity are counted, and not written |
// | KEEPS_ORDER | `count` runs first, and finds how many rows each block gives |

#define ARG_CAPACITY ARG_SINK
#define ARG_BLOCK_ROWS (ARG_SINK + 1)

// Generated. It advances `position` by one for each row that comes out, and if ONE_FOR_ONE that is always one row.
template <bool WRITE> INLINE void pipeline(const Args& args, Place place, u64& position, u32& fault);

extern "C" __global__ void LAUNCH_BOUNDS count(const __grid_constant__ Args args) {
#if KEEPS_ORDER
  u32 fault = 0;
  u64 own = 0;
  each_row<1>(args, fault, [&](Place place) {
    if (ONE_FOR_ONE) own++; else pipeline<false>(args, place, own, fault);
  });
  u64 total = block_prefix_sum(own).total;
  if (!threadIdx.x) {
    args.array<u64>(ARG_BLOCK_ROWS)[blockIdx.x] = total;
    atomicAdd(args.array<u64>(ARG_COUNTS) + COUNT_ROWS, total);
  }
  report_fault(args, fault);
#endif
}

extern "C" __global__ void LAUNCH_BOUNDS emit(const __grid_constant__ Args args) {
  u32 fault = 0;
#if KEEPS_ORDER
  u64 next = 0;
  for (u32 block = threadIdx.x; block < blockIdx.x; block += BLOCK_THREADS) next += load<u64>(args, ARG_BLOCK_ROWS, block);
  next = block_prefix_sum(next).total;
#endif
  auto reserve = [&](const Batch& batch, u64 rows) -> u64 {
#if KEEPS_ORDER
    return (next += rows) - rows;
#elif APPENDS
    return block_reserve(args.array<u64>(ARG_COUNTS) + COUNT_ROWS, rows);
#else
    return batch.tile.position;
#endif
  };
  each_batch(args, fault, [&](const Batch& batch) {
#if ONE_FOR_ONE
    u64 start = reserve(batch, batch.count);
    if (start + batch.count > args[ARG_CAPACITY]) return;
#pragma unroll 1
    for (Item item = threadIdx.x; item < batch.count; item += BLOCK_THREADS) {
      u64 position = start + item;
      pipeline<true>(args, batch.at(item), position, fault);
    }
#else
#pragma unroll 1
    for (Item round = 0; round < batch.count; round += BLOCK_THREADS) {
      u64 own = 0;
      if (round + threadIdx.x < batch.count) pipeline<false>(args, batch.at(round + threadIdx.x), own, fault);
      Sums sums = block_prefix_sum(own);
      u64 position = reserve(batch, sums.total) + sums.before;
      if (own && position + own <= args[ARG_CAPACITY]) pipeline<true>(args, batch.at(round + threadIdx.x), position, fault);
    }
#endif
  });
  report_fault(args, fault);
}
