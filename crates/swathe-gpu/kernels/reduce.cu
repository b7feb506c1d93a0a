// The kernel of an aggregation with no keys, or with so few groups that each thread can have states of its own for all
// of them. No row costs an atomic. At its end, a block reduces each group by warp and then across its warps, and
// merges that into the result once.
//
// With no keys a thread's state is in registers. With FEW_GROUPS its states are *cells* in shared memory, each as narrow
// as the range of its values allows.

#define ARG_GROUPS ARG_SINK

struct Accumulator {
#if FEW_GROUPS
  INLINE bool take(const Args&, const Row& next) { return add_to_cells((u32)next.key[0], next.state), true; }
#else
  u64 state[STATE_WORDS];
  INLINE bool take(const Args&, const Row& next) { return merge<Private>(state, next.state), true; }
#endif
};

// Generated, as are `merge` and the functions of cells.
INLINE void pipeline(const Args& args, Place place, Accumulator& sink, u32& fault);

// Merges the states of all threads of the block into `result`. All of them must call it.
static INLINE void reduce_block(u64* result, u64* state) {
  __shared__ u64 so_far[STATE_WORDS];
#pragma unroll 1
  for (u32 distance = WARP_THREADS / 2; distance; distance /= 2) {
    u64 other[STATE_WORDS];
#pragma unroll
    for (int word = 0; word < STATE_WORDS; word++) other[word] = __shfl_xor_sync(ALL_LANES, state[word], distance);
    merge<Private>(state, other);
  }
#pragma unroll 1
  for (u32 turn = BLOCK_WARPS; turn--;) {
    if (threadIdx.x == turn * WARP_THREADS) {
      if (turn < BLOCK_WARPS - 1) merge<Private>(state, so_far);
#pragma unroll
      for (int word = 0; word < STATE_WORDS; word++) so_far[word] = state[word];
    }
    __syncthreads();
  }
  if (!threadIdx.x) merge<Contended<DEVICE>>(result, state);
}

extern "C" __global__ void LAUNCH_BOUNDS aggregate(const __grid_constant__ Args args) {
  Accumulator sink = {};
  u32 fault = 0;
#if FEW_GROUPS
  for (u32 group = 0; group < FEW_GROUPS; group++) clear_cells(group);
#endif
  each_row<1>(args, fault, [&](Place place) { pipeline(args, place, sink, fault); });
  report_fault(args, fault);
#if FEW_GROUPS
#pragma unroll 1
  for (u32 group = 0; group < FEW_GROUPS; group++) {
    u64 state[STATE_WORDS];
    read_cells(group, state);
    // A dense group's first word counts its rows.
    if (__syncthreads_or(state[0] != 0)) reduce_block(args.array<u64>(ARG_GROUPS) + group * STATE_WORDS, state);
  }
#else
  reduce_block(args.array<Row>(ARG_GROUPS)->state, sink.state);
#endif
}
