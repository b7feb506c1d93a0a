// Reading columns. A column's words are its values, then a byte for each row that is 0 for NULL (or no address, if
// none is). A plain column has values of their type's own width.

template <class T> INLINE T load(const Args& args, int at, u32 row) { return args.array<const T>(at)[row]; }

INLINE bool is_valid(const Args& args, int at, u32 row) { return !args[at + 1] || load<u8>(args, at + 1, row); }

// A packed column holds distances from a base, or positions in a dictionary. Its shape is the bytes in each value, with
// SHAPE_NULLS if there are any. Where all pieces of a table have one shape it is a constant, and the branches fold away.

INLINE u64 load_narrow(const void* values, u32 shape, u32 row) {
  if (shape & 1) return ((const u8*)values)[row];
  if (shape & 2) return ((const u16*)values)[row];
  return shape & 4 ? ((const u32*)values)[row] : ((const u64*)values)[row];
}

INLINE i128 load_decimal(const void* values, u32 shape, u32 row, u64 base) {
  return shape & 16 ? ((const i128*)values)[row] : (i128)(i64)(base + load_narrow(values, shape, row));
}

INLINE u128 dictionary_text(u64 dictionary, u64 heap, u32 code) {
  return with_address(((const u128*)dictionary)[code], heap);
}

INLINE u128 load_text(const void* values, u32 shape, u32 row, u64 heap, u64 dictionary) {
  if (shape & 16) return with_address(((const u128*)values)[row], heap);
  return dictionary_text(dictionary, heap, (u32)load_narrow(values, shape, row));
}

INLINE bool bit_at(const u64* bits, u32 position) { return bits[position / 64] >> position % 64 & 1; }

// Where a row of a pipeline's source is. `tiles.cu` makes these.
struct Place {
  // The words of the row's piece.
  const u64* piece;
  u32 row;
  // Its position among the values that are staged in shared memory.
  u32 staged;
  // Which of a join's matches this is, if those are spread over the block.
  u32 match;
};

struct alignas(16) Vector {
  u32 x, y, z, w;
};

// A thread's share of one column of a tile, on its way to shared memory. A thread loads its shares of all columns
// before it stores any, so that it has many loads in flight. Cached columns are padded to whole vectors.
template <u32 BYTES> struct Staging {
  static const u32 SHARE = (BYTES / 16 + BLOCK_THREADS - 1) / BLOCK_THREADS;
  Vector held[SHARE];
  u32 vectors;

  INLINE Staging(u64 values, u32 width, u32 first, u32 rows) : vectors((rows * width + 15) / 16) {
    const Vector* from = (const Vector*)(values + (u64)first * width);
#pragma unroll
    for (u32 i = 0; i < SHARE; i++)
      if (i * BLOCK_THREADS + threadIdx.x < vectors) held[i] = from[i * BLOCK_THREADS + threadIdx.x];
  }

  INLINE void store(Vector* to) const {
#pragma unroll
    for (u32 i = 0; i < SHARE; i++)
      if (i * BLOCK_THREADS + threadIdx.x < vectors) to[i * BLOCK_THREADS + threadIdx.x] = held[i];
  }
};

// An IN list has three words: where its sorted items start among the literals, at 16 bytes each, their number, and
// that it had no NULL.

template <class T> INLINE int compare(T a, T b) { return (int)(a > b) - (int)(a < b); }
template <> INLINE int compare(u128 a, u128 b) { return compare_text(a, b); }

template <class T> INLINE bool is_listed(const Args& args, int at, T value) {
  const u128* items = (const u128*)(args[ARG_LITERALS] + args[at]);
  for (u64 low = 0, high = args[at + 1]; low < high;) {
    u64 middle = (low + high) / 2;
    bool is_text = sizeof(T) == 16 && (T)-1 > 0;
    int order = compare(value, (T)(is_text ? with_address(items[middle], args[ARG_LITERALS]) : items[middle]));
    if (!order) return true;
    if (order > 0) low = middle + 1; else high = middle;
  }
  return false;
}

INLINE void report_fault(const Args& args, u32 fault) {
  if (fault) atomicOr(args.array<u64>(ARG_FAULT), 1ULL);
}
