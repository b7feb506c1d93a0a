// Filter, projection and hash aggregation of one batch. `evaluate` and `merge` are generated.
//
// A slot of the table holds the number of the first row that claimed it, and keys are compared by evaluating that
// row again. The input never changes, so a claim is a single atomic step and no thread ever waits for another.
//
// States are merged at three levels, to keep atomics off hot addresses: a thread's run of rows in one group, the
// block's cache in shared memory, and the table.

#define NO_SLOT 0xFFFFFFFFU
#define LONGEST_PROBE 128

INLINE u64 hash_key(const u64* key) {
  u64 hash = 0;
#pragma unroll
  for (int word = 0; word < KEY_WORDS; word++) {
    hash = (hash ^ key[word]) * 0x9E3779B97F4A7C15ULL;
    hash ^= hash >> 32;
  }
  return hash * 0xD6E8FEB86659FD93ULL >> 32;
}

INLINE bool same_key(const u64* a, const u64* b) {
  bool same = true;
#pragma unroll
  for (int word = 0; word < KEY_WORDS; word++) same &= a[word] == b[word];
  return same;
}

// `owners` holds row numbers plus one, and 0 where a slot is free. `capacity` is a power of two.
INLINE u32 find_slot(const u64* args, u32 row, const u64* key, u32* status, u32* owners, u32 capacity) {
  u32 slot = (u32)hash_key(key) & (capacity - 1);
  for (int probe = 0; probe < LONGEST_PROBE; probe++, slot = (slot + 1) & (capacity - 1)) {
    u32 owner = ((volatile u32*)owners)[slot];
    if (!owner) owner = atomicCAS(&owners[slot], 0U, row + 1);
    if (!owner) return atomicAdd(&status[STATUS_GROUPS], 1U) < capacity / 2 ? slot : NO_SLOT;
    Row first;
    u32 reported_by_its_own_thread = 0;
    evaluate(args, owner - 1, first, reported_by_its_own_thread);
    if (same_key(first.key, key)) return slot;
  }
  return NO_SLOT;
}

INLINE void publish(u32 slot, const u64* state, u32* cached_slots, u64* cached_states, u64* states) {
  u32 line = slot % CACHE_LINES;
  u32 holder = ((volatile u32*)cached_slots)[line];
  if (holder == NO_SLOT) holder = atomicCAS(&cached_slots[line], NO_SLOT, slot);
  if (holder == NO_SLOT || holder == slot)
    merge<Contended>(cached_states + line * STATE_WORDS, state);
  else
    merge<Contended>(states + (u64)slot * STATE_WORDS, state);
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)
aggregate(const u64* args, u32 rows, u32* status, u32* owners, u64* states, u32 capacity) {
  __shared__ u32 cached_slots[CACHE_LINES];
  __shared__ u64 cached_states[CACHE_LINES * STATE_WORDS];
  for (u32 i = threadIdx.x; i < CACHE_LINES; i += blockDim.x) cached_slots[i] = NO_SLOT;
  for (u32 i = threadIdx.x; i < CACHE_LINES * STATE_WORDS; i += blockDim.x) cached_states[i] = 0;
  __syncthreads();

  u32 fault = 0, slot = NO_SLOT;
  Row run = {};
  for (u32 row = first_row(); row < rows && !fault; row += row_stride()) {
    Row next;
    if (!evaluate(args, row, next, fault) || fault) continue;
    if (slot != NO_SLOT && same_key(run.key, next.key)) {
      merge<Private>(run.state, next.state);
      continue;
    }
    if (slot != NO_SLOT) publish(slot, run.state, cached_slots, cached_states, states);
    run = next;
    slot = find_slot(args, row, run.key, status, owners, capacity);
    if (slot == NO_SLOT) fault |= FAULT_TABLE_FULL;
  }
  if (slot != NO_SLOT) publish(slot, run.state, cached_slots, cached_states, states);
  if (fault) atomicOr(&status[STATUS_FAULT], fault);
  __syncthreads();

  for (u32 line = threadIdx.x; line < CACHE_LINES; line += blockDim.x)
    if (cached_slots[line] != NO_SLOT)
      merge<Contended>(states + (u64)cached_slots[line] * STATE_WORDS, cached_states + line * STATE_WORDS);
}

// Packs the table's groups side by side, so that empty slots are not copied to the host.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)
collect(const u64* args, u32* status, const u32* owners, const u64* states, u32 capacity, Row* groups) {
  for (u32 slot = first_row(); slot < capacity; slot += row_stride()) {
    if (!owners[slot]) continue;
    Row group;
    u32 fault = 0;
    evaluate(args, owners[slot] - 1, group, fault);
#pragma unroll
    for (int word = 0; word < STATE_WORDS; word++) group.state[word] = states[(u64)slot * STATE_WORDS + word];
    groups[atomicAdd(&status[STATUS_COLLECTED], 1U)] = group;
  }
}
