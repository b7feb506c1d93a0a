// The kernel of an aggregation with many groups.
//
// If the keys are DENSE, a group's key is its position in an array of states. Otherwise groups are stored with their
// keys, in the order in which they were found, and an open-addressing table of slots, at most half full, holds each
// group's position plus one. The first word of such a key has the key's hash in its high half, and in its low half a
// bit for each key column that is not NULL.
//
// To keep atomics off hot addresses, aggregate states are merged at three levels:
//   1. A thread merges consecutive rows of one group in its registers.
//   2. A block merges its threads' states in a cache in shared memory.
//   3. At its end, the block merges each cached group into the array, once.
//
// A thread that finds the array full records how many rows it has taken, and takes no more. The host then grows the
// array, and launches the same grid again, which offers each thread the same rows.

#define ARG_GROUPS ARG_SINK
#define ARG_EXPECTED_GROUPS (ARG_SINK + 1)
#define ARG_CAPACITY (ARG_SINK + 2)
#define ARG_SLOTS (ARG_SINK + 3)
// How many groups there were before this launch. Their slots and keys do not change, so reading them needs no acquire.
#define ARG_OLD_GROUPS (ARG_SINK + 4)
#define ARG_PROGRESS (ARG_SINK + 5)

#define NO_GROUP 0xFFFFFFFFU
#define BEING_FILLED 0xFFFFFFFFU
#define ALL_TAKEN ~0ULL

// Generated, as are `same_key` and `merge`.
struct Accumulator;
INLINE void pipeline(const Args& args, Place place, Accumulator& sink, u32& fault);

#if DENSE
INLINE u64* state_of(const Args& args, u32 group) { return args.array<u64>(ARG_GROUPS) + (u64)group * STATE_WORDS; }
INLINE u32 find_group(const Args&, const u64* key) { return (u32)key[0]; }
#else
INLINE u64* state_of(const Args& args, u32 group) { return args.array<Row>(ARG_GROUPS)[group].state; }

// Appends a group for `key`, and publishes it in the slot that this thread has claimed.
INLINE u32 fill_slot(const Args& args, u32* slot, const u64* key) {
  u64 group = args[ARG_OLD_GROUPS] + atomicAdd(args.array<u64>(ARG_COUNTS) + COUNT_ROWS, 1ULL);
  bool fits = group < args[ARG_CAPACITY];
  if (fits) {
#pragma unroll
    for (int word = 0; word < KEY_WORDS; word++) args.array<Row>(ARG_GROUPS)[group].key[word] = key[word];
#pragma unroll
    for (int word = 0; word < STATE_WORDS; word++) state_of(args, (u32)group)[word] = 0;
  }
  store_release<DEVICE>(slot, fits ? (u32)group + 1 : 0U);
  return fits ? (u32)group : NO_GROUP;
}

// The index of the group of `key`, which is added if it is new. NO_GROUP if there is no room for it.
INLINE u32 find_group(const Args& args, const u64* key) {
  u32 mask = (u32)(2 * args[ARG_CAPACITY] - 1);
  for (u32 position = (u32)(key[0] >> 32) & mask;;) {
    u32* slot = args.array<u32>(ARG_SLOTS) + position;
    u32 entry = load_cached(slot);
    if (entry - 1 >= args[ARG_OLD_GROUPS]) {
      // The acquire pairs with the release in `fill_slot`, and makes a new group's key visible.
      entry = load_acquire<DEVICE>(slot);
      if (!entry && !atomicCAS(slot, 0U, BEING_FILLED)) return fill_slot(args, slot, key);
      if (!entry || entry == BEING_FILLED) {
        __nanosleep(32);
        continue;
      }
    }
    u64 found[KEY_WORDS];
#pragma unroll
    for (int word = 0; word < KEY_WORDS; word++) found[word] = args.array<Row>(ARG_GROUPS)[entry - 1].key[word];
    if (same_key(found, key)) return entry - 1;
    position = (position + 1) & mask;
  }
}
#endif

// A block's states in shared memory. Each line holds the state of one group, or of none.
struct BlockCache {
  u32* groups;
  u64* states;
  // While there are few groups, each has this many adjacent lines, so that a warp's threads update different ones.
  u32 copies;

  // Merges `state` into the cache, or into the array of groups if another group has its line.
  INLINE void add(const Args& args, u32 group, const u64* state) const {
    u32 line = (group * copies + (threadIdx.x & (copies - 1))) % CACHE_LINES;
    u32 holder = load_relaxed(&groups[line]);
    if (holder == NO_GROUP) holder = atomicCAS(&groups[line], NO_GROUP, group);
    if (holder == NO_GROUP || holder == group)
      merge<Contended<BLOCK>>(states + line * STATE_WORDS, state);
    else
      merge<Contended<DEVICE>>(state_of(args, group), state);
  }

  // Merges each group's copies in pairs, until one is left. All threads of the block must call it.
  INLINE void fold_copies() const {
#pragma unroll 1
    for (u32 distance = copies / 2; distance; distance /= 2) {
#pragma unroll 1
      for (u32 line = threadIdx.x; line < CACHE_LINES; line += BLOCK_THREADS) {
        if ((line & (copies - 1)) >= distance) continue;
        u32 other = line + distance, group = groups[other];
        if (group == NO_GROUP || (groups[line] != NO_GROUP && groups[line] != group)) continue;
        merge<Private>(states + line * STATE_WORDS, states + other * STATE_WORDS);
        groups[line] = group, groups[other] = NO_GROUP;
      }
      __syncthreads();
    }
  }

  INLINE void flush(const Args& args) const {
    for (u32 line = threadIdx.x; line < CACHE_LINES; line += BLOCK_THREADS)
      if (groups[line] != NO_GROUP)
        merge<Contended<DEVICE>>(state_of(args, groups[line]), states + line * STATE_WORDS);
  }
};

// One thread's state: the run of consecutive rows that belong to `group`.
struct Accumulator {
  BlockCache cache;
  Row run;
  u32 group;
  // How many rows it has been offered, and how many of them an earlier launch took.
  u64 offered, done;
  bool out_of_room;

  INLINE void end_run(const Args& args) {
    if (group != NO_GROUP) cache.add(args, group, run.state);
  }

  INLINE bool take(const Args& args, const Row& next) {
    if (!DENSE && offered++ < done) return true;
    if (group != NO_GROUP && same_key(run.key, next.key)) {
      merge<Private>(run.state, next.state);
      return true;
    }
    end_run(args);
    run = next;
    group = find_group(args, next.key);
    out_of_room = !DENSE && group == NO_GROUP;
    return !out_of_room;
  }
};

extern "C" __global__ void LAUNCH_BOUNDS aggregate(const __grid_constant__ Args args) {
  __shared__ u32 cached_groups[CACHE_LINES];
  __shared__ u64 cached_states[CACHE_LINES * STATE_WORDS];
  for (u32 i = threadIdx.x; i < CACHE_LINES; i += BLOCK_THREADS) cached_groups[i] = NO_GROUP;
  for (u32 i = threadIdx.x; i < CACHE_LINES * STATE_WORDS; i += BLOCK_THREADS) cached_states[i] = 0;
  __syncthreads();

  BlockCache cache = {cached_groups, cached_states, 32};
  while (cache.copies > 1 && cache.copies * args[ARG_EXPECTED_GROUPS] > CACHE_LINES) cache.copies /= 2;

  Accumulator sink = {cache, {}, NO_GROUP, 0, DENSE ? 0 : args.array<u64>(ARG_PROGRESS)[thread_number()], false};
  u32 fault = 0;
  // Adjacent rows often share their group.
  each_row<ADJACENT_ROWS>(args, fault, [&](Place place) {
    if (!sink.out_of_room && sink.done != ALL_TAKEN) pipeline(args, place, sink, fault);
  });
  if (!DENSE) args.array<u64>(ARG_PROGRESS)[thread_number()] = sink.out_of_room ? sink.offered - 1 : ALL_TAKEN;
  sink.end_run(args);
  report_fault(args, fault);
  __syncthreads();

  cache.fold_copies();
  cache.flush(args);
}
