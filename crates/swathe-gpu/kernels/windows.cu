// What a window's functions read. Rows are named by their positions in the window's order.
//
// `boundaries.cu` has found the partitions and the groups of peers. An aggregate over any frame comes from a tree, in which
// each node has the merged states of TREE_FAN_OUT below it. Nothing is ever subtracted, so a NaN or a rounding error stays
// within the frames that have its row.

// Positions among a window's words.
#define WINDOW_NUMBERS 0
#define WINDOW_PARTITION_STARTS 1
#define WINDOW_GROUP_STARTS 2
#define WINDOW_TREE 3
#define WINDOW_ROWS 4

// The rows from `first` up to `end`. There are none unless `first` is the lower.
struct Frame {
  u32 first, end;
};

INLINE u32 sorted_row(const Args& args, u32 position) { return (u32)args.array<const u64>(ARG_SOURCE)[2 * (u64)position + 1]; }

// Counted from 0, through all partitions.
INLINE u32 group_of(const Args& args, int at, u32 position) { return (u32)load<u64>(args, at + WINDOW_NUMBERS, position) - 1; }

INLINE Frame partition_of(const Args& args, int at, u32 position) {
  u32 next = (u32)(load<u64>(args, at + WINDOW_NUMBERS, position) >> 32);
  return {load<u32>(args, at + WINDOW_PARTITION_STARTS, next - 1), load<u32>(args, at + WINDOW_PARTITION_STARTS, next)};
}

INLINE u32 clamped(i64 x, u32 least, u32 most) { return x < least ? least : x > most ? most : (u32)x; }

// The start of the group that comes `offset` after the row's own, or else an end of the partition.
INLINE u32 group_start(const Args& args, int at, Frame partition, u32 position, i64 offset) {
  u32 first = group_of(args, at, partition.first), end = group_of(args, at, partition.end - 1) + 1;
  return load<u32>(args, at + WINDOW_GROUP_STARTS, clamped(group_of(args, at, position) + offset, first, end));
}

// The first tiles have one row more than the others.
INLINE u64 ntile(u64 before, u64 rows, u64 tiles) {
  u64 size = rows / tiles, longer = rows % tiles;
  return 1 + (before < longer * (size + 1) ? before / (size + 1) : (before - longer) / size);
}

// Calls `visit` with the states of the fewest nodes that cover the frame.
template <u32 WORDS, class Visit> INLINE void each_node(const Args& args, int at, Frame frame, Visit visit) {
  const u64* level = args.array<const u64>(at + WINDOW_TREE);
#pragma unroll 1
  for (u64 nodes = args[at + WINDOW_ROWS]; frame.first < frame.end;)
    if (frame.first % TREE_FAN_OUT || frame.end % TREE_FAN_OUT) {
      visit(level + (u64)(frame.first % TREE_FAN_OUT ? frame.first++ : --frame.end) * WORDS);
    } else {
      level += nodes * WORDS, nodes /= TREE_FAN_OUT;
      frame = {frame.first / TREE_FAN_OUT, frame.end / TREE_FAN_OUT};
    }
}

// The sum over the frame of the count at `word` of the states.
template <u32 WORDS> INLINE u64 count_in(const Args& args, int at, u32 word, Frame frame) {
  u64 count = 0;
  each_node<WORDS>(args, at, frame, [&](const u64* state) { count += state[word]; });
  return count;
}

// The frame's row number `n`, counted from 1 or back from -1.
INLINE u32 nth_row(Frame frame, i64 n) {
  i64 position = n > 0 ? frame.first + n - 1 : frame.end + n;
  return position >= frame.first && position < frame.end ? (u32)position : NOWHERE;
}

// The same among the rows that the count at `word` has counted. The search doubles its reach, so a near row is found soon.
template <u32 WORDS> INLINE u32 nth_counted_row(const Args& args, int at, u32 word, Frame frame, i64 n) {
  if (nth_row(frame, n) == NOWHERE) return NOWHERE;
  u32 wanted = (u32)(n < 0 ? -n : n), rows = frame.end - frame.first, too_few = wanted - 1, enough = 0;
#pragma unroll 1
  while (enough != too_few + 1) {
    if (too_few == rows) return NOWHERE;
    u32 reach = enough ? too_few + (enough - too_few) / 2 : (u32)min_u64(2ULL * too_few + 1, rows);
    Frame near = n > 0 ? Frame{frame.first, frame.first + reach} : Frame{frame.end - reach, frame.end};
    if (count_in<WORDS>(args, at, word, near) < wanted) too_few = reach; else enough = reach;
  }
  return nth_row(frame, n > 0 ? (i64)enough : -(i64)enough);
}

// The value a `share` of the way from `low` to `high`, computed as on the CPU.
INLINE double interpolated(double low, double high, double share) {
  double distance = high - low;
  return !(share > 0) ? low : distance - distance == 0 ? low + distance * share : low * (1 - share) + high * share;
}
