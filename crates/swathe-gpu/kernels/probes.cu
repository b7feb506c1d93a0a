// Finding rows in the index of a join's build side, which `indexes.cu` makes.
//
// A row's keys are first made into one *key word*, which is 0 if the row can match nothing. Integers whose ranges allow
// it are packed, so that equal words mean equal keys. Other keys are hashed, and compared once a row is found.
//
// | The key words are | The index is |
// |---|---|
// | Dense | A bitmap, which is small enough to stay in cache, and beside it an array with a row for each set bit |
// | Sparse | An open-addressing table, at most half full, with the words in its slots |
//
// That gives one row for a word. If some word has several, that row's span says where they all are in a list.

struct alignas(16) Slot {
  u64 word;
  u32 row, unused;
};

struct Found {
  bool found;
  u32 row;
};

struct alignas(8) Span {
  u32 first, count;
};

// Appends one key to a packed word. `at` has the least of the key's values, and how many it spans.
INLINE u64 pack_key(const Args& args, int at, u64 word, u64 key, bool& is_inside) {
  is_inside &= key - args[at] < args[at + 1];
  return word * args[at + 1] + (key - args[at]);
}

INLINE u64 first_slot(const Args& args, int at, u64 word) { return mix(mix(0, word), 0) & args[at + INDEX_MASK]; }

INLINE Found find_row(const Args& args, int at, u64 word) {
  if (!word) return {false, 0};
  if (!args[at + INDEX_MASK]) {
    u32 position = (u32)(word - 1);
    bool found = load<u32>(args, at + INDEX_TABLE, position / 32) >> position % 32 & 1;
    return {found, found && args[at + INDEX_ROWS] ? load<u32>(args, at + INDEX_ROWS, position) : 0};
  }
#pragma unroll 1
  for (u64 position = first_slot(args, at, word);; position = (position + 1) & args[at + INDEX_MASK]) {
    Slot slot = args.array<const Slot>(at + INDEX_TABLE)[position];
    if (slot.word == word || !slot.word) return {slot.word == word, slot.row};
  }
}

INLINE Span find_span(const Args& args, int at, u64 word) {
  Found first = find_row(args, at, word);
  return first.found ? load<Span>(args, at + INDEX_SPANS, first.row) : Span{0, 0};
}

// A *mark* is a byte that says whether a row of the build side found a match. This says whether it was unset. It reads
// first, or threads would queue to write the mark of a frequent key.
INLINE bool set_mark(const Args& args, int at, u32 row) {
  if (args[ARG_IS_SIZING]) return true;
  u8* mark = args.array<u8>(at + INDEX_MARKS) + row;
  if (load_cached(mark)) return false;
  store_relaxed(mark, (u8)1);
  return true;
}
