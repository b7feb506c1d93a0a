// Builds the tree of a window's aggregates, which `windows.cu` reads. The pipeline gives each sorted row's states, which
// are its leaves. `merge_level` then makes each level from the one below.

#define ARG_LEVEL ARG_SINK
#define ARG_LEVEL_NODES (ARG_SINK + 1)

INLINE void pipeline(const Args& args, Place place, u32& fault);

extern "C" __global__ void LAUNCH_BOUNDS store_leaves(const __grid_constant__ Args args) {
  u32 fault = 0;
  each_row<1>(args, fault, [&](Place place) { pipeline(args, place, fault); });
  report_fault(args, fault);
}

INLINE void store_node(u64* level, u64 node, const u64* state) {
#pragma unroll
  for (int word = 0; word < STATE_WORDS; word++) level[node * STATE_WORDS + word] = state[word];
}

extern "C" __global__ void LAUNCH_BOUNDS merge_level(const __grid_constant__ Args args) {
  u64 *below = args.array<u64>(ARG_LEVEL), nodes = args[ARG_LEVEL_NODES];
  for (u64 node = thread_number(); node < nodes / TREE_FAN_OUT; node += thread_count()) {
    u64 state[STATE_WORDS] = {};
#pragma unroll 1
    for (u32 child = 0; child < TREE_FAN_OUT; child++) merge<Private>(state, below + (node * TREE_FAN_OUT + child) * STATE_WORDS);
    store_node(below + nodes * STATE_WORDS, node, state);
  }
}
