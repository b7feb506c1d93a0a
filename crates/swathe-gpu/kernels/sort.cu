// A stable merge sort of row numbers, for any keys. Each item carries 64 bits of its first key, which decide most
// comparisons. For a top-k, only the first k of each run are merged.

#define ARG_ITEMS 0
#define ARG_MERGED 1
#define ARG_COUNT 2
#define ARG_RUN 3
#define ARG_KEEP 4
#define ARG_KEYS 5
// The rows to sort, or no address for all of them.
#define ARG_CHOSEN 6
// Two more are for `radix.cu`. Then come each key's values, validity and flags. A key that is neither text nor a decimal
// is a 64-bit order key.
#define ARG_FIRST_KEY 9

struct alignas(16) Item {
  u64 prefix, row;
};

INLINE u64 prefix_of(const Args& args, u32 row) {
  u64 flags = args[ARG_FIRST_KEY + 2], prefix = 0;
  if (!is_valid(args, ARG_FIRST_KEY, row)) return flags & KEY_NULLS_FIRST ? 0 : ~0ULL;
  if (flags & KEY_TEXT) {
    u128 text = load<u128>(args, ARG_FIRST_KEY, row);
    for (u32 i = 0; i < 8; i++) prefix = prefix << 8 | (i < text_bytes(text) ? text_byte(text, i) : 0);
  } else if (flags & KEY_DECIMAL) {
    i128 value = load<i128>(args, ARG_FIRST_KEY, row);
    prefix = value == (i64)value ? signed_order_key((i64)value) : value < 0 ? 0 : ~0ULL;
  } else {
    prefix = load<u64>(args, ARG_FIRST_KEY, row);
  }
  return flags & KEY_DESCENDING ? ~prefix : prefix;
}

// Below, at or above zero, as row `x` comes before, with or after row `y` by the key whose words start at `at`.
INLINE int compare_key(const Args& args, int at, u32 x, u32 y) {
  u64 flags = args[at + 2];
  bool x_valid = is_valid(args, at, x), y_valid = is_valid(args, at, y);
  if (!x_valid || !y_valid) return flags & KEY_NULLS_FIRST ? x_valid - y_valid : y_valid - x_valid;
  int order = flags & KEY_TEXT      ? compare_text(load<u128>(args, at, x), load<u128>(args, at, y))
              : flags & KEY_DECIMAL ? compare(load<i128>(args, at, x), load<i128>(args, at, y))
                                    : compare(load<u64>(args, at, x), load<u64>(args, at, y));
  return flags & KEY_DESCENDING ? -order : order;
}

INLINE bool comes_before(const Args& args, Item a, Item b) {
  if (a.prefix != b.prefix) return a.prefix < b.prefix;
#pragma unroll 1
  for (int at = ARG_FIRST_KEY; at < ARG_FIRST_KEY + 3 * (int)args[ARG_KEYS]; at += 3)
    if (int order = compare_key(args, at, (u32)a.row, (u32)b.row)) return order < 0;
  return (u32)a.row < (u32)b.row;
}

// Makes runs of SORT_TILE items in shared memory. In each round an item counts those before it in the other run.
extern "C" __global__ void LAUNCH_BOUNDS sort_tiles(const __grid_constant__ Args args) {
  __shared__ Item items[2][SORT_TILE];
  for (u64 first = (u64)blockIdx.x * SORT_TILE; first < args[ARG_COUNT]; first += (u64)gridDim.x * SORT_TILE) {
    u32 count = (u32)min_u64(SORT_TILE, args[ARG_COUNT] - first), side = 0;
    for (u32 i = threadIdx.x; i < count; i += BLOCK_THREADS) {
      u32 row = args[ARG_CHOSEN] ? load<u32>(args, ARG_CHOSEN, (u32)(first + i)) : (u32)(first + i);
      items[0][i] = {prefix_of(args, row), row};
    }
    __syncthreads();
    for (u32 run = 1; run < count; run *= 2, side ^= 1) {
      for (u32 i = threadIdx.x; i < count; i += BLOCK_THREADS) {
        u32 other = (i ^ run) & ~(run - 1), low = other, high = (u32)min_u64(other + run, count);
        while (low < high) {
          u32 middle = (low + high) / 2;
          if (comes_before(args, items[side][middle], items[side][i])) low = middle + 1; else high = middle;
        }
        items[side ^ 1][(i & ~run) + low - other] = items[side][i];
      }
      __syncthreads();
    }
    for (u32 i = threadIdx.x; i < count; i += BLOCK_THREADS) args.array<Item>(ARG_ITEMS)[first + i] = items[side][i];
    __syncthreads();
  }
}

// Merges each pair of runs. A thread finds where its MERGE_ROWS items of the result start in both, and merges those.
extern "C" __global__ void LAUNCH_BOUNDS merge_runs(const __grid_constant__ Args args) {
  u64 count = args[ARG_COUNT], run = args[ARG_RUN], keep = args[ARG_KEEP];
  u64 shares = (min_u64(2 * run, keep) + MERGE_ROWS - 1) / MERGE_ROWS;
  for (u64 share = thread_number(); share / shares * 2 * run < count; share += thread_count()) {
    u64 first = share / shares * 2 * run, second = min_u64(first + run, count), done = share % shares * MERGE_ROWS;
    const Item *a = args.array<Item>(ARG_ITEMS) + first, *b = args.array<Item>(ARG_ITEMS) + second;
    u64 a_count = min_u64(second - first, keep), b_count = min_u64(min_u64(run, count - second), keep);
    u64 end = min_u64(done + MERGE_ROWS, min_u64(a_count + b_count, keep));
    if (done >= end) continue;
    u64 from_a = done > b_count ? done - b_count : 0;
    for (u64 most = min_u64(done, a_count); from_a < most;) {
      u64 middle = (from_a + most) / 2;
      if (comes_before(args, a[middle], b[done - middle - 1])) from_a = middle + 1; else most = middle;
    }
    for (; done < end; done++) {
      u64 from_b = done - from_a;
      bool take_a = from_b == b_count || (from_a < a_count && comes_before(args, a[from_a], b[from_b]));
      args.array<Item>(ARG_MERGED)[first + done] = take_a ? a[from_a++] : b[from_b];
    }
  }
}
