// Sums across the threads of a block.

#define WARP_THREADS 32
#define ALL_LANES 0xFFFFFFFFU
#define BLOCK_WARPS (BLOCK_THREADS / WARP_THREADS)

INLINE u32 lane() { return threadIdx.x % WARP_THREADS; }
INLINE u32 warp() { return threadIdx.x / WARP_THREADS; }
// Consecutive numbers go to different blocks, so that the longest jobs, which come first, are spread over the device.
INLINE u64 warp_number() { return (u64)warp() * gridDim.x + blockIdx.x; }
// How many of the lanes in `mask` come before this one.
INLINE u32 lanes_before(u32 mask) { return __popc(mask & ((1U << lane()) - 1)); }

struct Sums {
  u64 before, total;
};

// The sum of `value` over the earlier threads of the block, and over all. All of them must call it.
static INLINE Sums block_prefix_sum(u64 value) {
  __shared__ u64 warp_totals[BLOCK_WARPS];
  u64 through = value;
#pragma unroll
  for (u32 distance = 1; distance < WARP_THREADS; distance *= 2) {
    u64 earlier = __shfl_up_sync(ALL_LANES, through, distance);
    if (lane() >= distance) through += earlier;
  }
  __syncthreads();
  if (lane() == WARP_THREADS - 1) warp_totals[warp()] = through;
  __syncthreads();
  Sums sums = {through - value, 0};
  for (u32 other = 0; other < BLOCK_WARPS; other++) {
    sums.total += warp_totals[other];
    if (other < warp()) sums.before += warp_totals[other];
  }
  return sums;
}

// Adds `amount` to a counter once for the block, and gives the old value to all of its threads, which must all call it.
static INLINE u64 block_reserve(u64* counter, u64 amount) {
  __shared__ u64 start;
  if (!amount) return 0;
  __syncthreads();
  if (!threadIdx.x) start = atomicAdd(counter, amount);
  __syncthreads();
  return start;
}
