// Decodes Parquet pages into packed columns, with a warp for each page and a lane for each of 32 rows.
//
// Every lane follows the page's runs and lengths for itself, so the warp branches as one and shares only a ballot of the
// rows that are not NULL. Nothing in a page is trusted. Where it is damaged, a word is set and the host reads it instead.

// The word of the launch before, if there was one. It follows the arguments of `decompress.cu`.
#define ARG_DAMAGED_BEFORE 3
#define ARG_COLUMNS 4

// What a column's pages have in common.
struct PagedColumn {
  u8 *values, *valid;
  // The bytes of a value in a page, which are 0 for a boolean, and in `values`.
  u64 stored_bytes, width, flags;
  // Long text is stored with its offset from here.
  u64 heap;
  // Plain values, or for text an array of views.
  const u8* dictionary;
  u64 dictionary_count;
  // The greatest order key, the complement of the least, and whether there is a NULL.
  u64* found;
};

struct Page {
  u64 column, content, first_row, rows;
  const u8 *body, *levels;
  u64 body_bytes, levels_bytes, has_levels_in_body;
};

// Up to eight bytes at any address. Buffers are aligned and padded, so whole words can be read.
INLINE u64 load_bytes(const u8* at, u32 bytes) {
  if (!bytes) return 0;
  u32 skipped = (u64)at % 8;
  const u64* words = (const u64*)(at - skipped);
  u64 word = words[0] >> 8 * skipped;
  if (skipped + bytes > 8) word |= words[1] << (64 - 8 * skipped);
  return bytes < 8 ? word & ((1ULL << 8 * bytes) - 1) : word;
}

// The bytes of a page that are still to be read.
struct Cursor {
  const u8* at;
  u32 left;

  // Once `bad` is set, what it gives must not be read.
  INLINE const u8* skip(u64 bytes, bool& bad) {
    bad |= bytes > left;
    const u8* start = at;
    if (!bad) at += bytes, left -= (u32)bytes;
    return start;
  }

  INLINE u32 number(u32 bytes, bool& bad) {
    const u8* start = skip(bytes, bad);
    return bad ? 0 : (u32)load_bytes(start, bytes);
  }

  // A part that starts with its length.
  INLINE Cursor counted(bool& bad) {
    u32 bytes = number(4, bad);
    const u8* start = skip(bytes, bad);
    return {start, bad ? 0 : bytes};
  }
};

// Parquet's hybrid of run-length encoding and bit-packing.
struct Runs {
  Cursor bytes;
  u32 width;
  // The numbers left in the current run, and its bits that have been taken.
  u32 left;
  u64 bit;
  bool is_packed;
  u32 repeated;

  INLINE void next_run(bool& bad) {
    bytes.skip(bit / 8, bad), bit = 0;
    u64 header = 0;
    for (u32 shift = 0, byte = 128; byte >= 128; shift += 7) {
      bad |= shift > 28;
      byte = bytes.number(1, bad), header |= (u64)(byte % 128) << shift;
    }
    is_packed = header % 2, left = (u32)min_u64(header / 2 * (is_packed ? 8 : 1), 1U << 31);
    bad |= !left;
    if (!is_packed) repeated = bytes.number((width + 7) / 8, bad);
  }

  // Takes `count` numbers, and gives the one at `own` among them.
  INLINE u32 take(u32 count, u32 own, bool& bad) {
    u32 number = 0;
#pragma unroll 1
    for (u32 done = 0; done < count;) {
      if (!left) next_run(bad);
      u32 some = left < count - done ? left : count - done, bits = is_packed ? some * width : 0;
      bad |= bit + bits > 8ULL * bytes.left;
      if (bad) return 0;
      if (own - done < some) {
        u64 from = bit + (own - done) * width;
        u32 covering = (from % 8 + width + 7) / 8;
        number = is_packed ? load_bytes(bytes.at + from / 8, covering) >> from % 8 & ((1ULL << width) - 1) : repeated;
      }
      bit += bits, left -= some, done += some;
    }
    return number;
  }
};

INLINE bool is_utf8(const u8* at, u32 bytes) {
#pragma unroll 1
  for (const u8* end = at + bytes; at < end;) {
    u32 ahead = (u32)min_u64(8, end - at);
    u64 word = load_bytes(at, ahead);
    u32 first = (u8)word, second = (u8)(word >> 8), length = first < 0x80 ? 1 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    if (!(word & 0x8080808080808080ULL)) length = ahead;
    if (first >= 0x80) {
      u64 tails = (1ULL << 8 * length) - 256;
      if (first < 0xC2 || first > 0xF4 || (word & tails & 0xC0C0C0C0) != (tails & 0x80808080)) return false;
      // Too long a spelling, a surrogate, or past the last code point.
      if (first == 0xE0 ? second < 0xA0 : first == 0xED ? second > 0x9F : first == 0xF0 ? second < 0x90 : first == 0xF4 && second > 0x8F) return false;
    }
    at += length;
  }
  return true;
}

INLINE u128 text_in_page(Cursor text, u64 heap) {
  u128 first = (u128)load_bytes(text.at, (u32)min_u64(text.left, 4)) << 32 | text.left;
  return first | (u128)(text.left > 12 ? (u64)text.at - heap : load_bytes(text.at + 4, text.left > 4 ? text.left - 4 : 0)) << 64;
}

// With its sign extended.
INLINE i128 number_in_page(const PagedColumn& column, const u8* at) {
  if (!(column.flags & PAGE_BIG_ENDIAN)) return column.stored_bytes == 4 ? (i64)(i32)load_bytes(at, 4) : (i64)load_bytes(at, 8);
  u128 number = (i128)(i8)at[0];
#pragma unroll 1
  for (u32 i = 1; i < column.stored_bytes; i++) number = number << 8 | at[i];
  return number;
}

// Stores as many bytes as the column has, and gives the order key of those.
INLINE u64 store_value(const PagedColumn& column, u64 row, u128 value) {
  switch (column.width) {
    case 1: column.values[row] = (u8)value; break;
    case 2: ((u16*)column.values)[row] = (u16)value; break;
    case 4: ((u32*)column.values)[row] = (u32)value; break;
    case 8: ((u64*)column.values)[row] = (u64)value; break;
    default: ((u128*)column.values)[row] = value; return 0;
  }
  u32 unused = 64 - 8 * (u32)column.width;
  u64 high = (u64)value << unused;
  return column.flags & PAGE_SIGNED ? signed_order_key((i64)high >> unused) : high >> unused;
}

// Says whether this lane found damage.
INLINE bool decode_page(const Page& page, const PagedColumn& column) {
  // The first is the same in all lanes.
  bool bad = false, own_bad = false, has_levels = page.levels || page.has_levels_in_body, has_null = false;
  Cursor body = {page.body, (u32)page.body_bytes};
  Runs levels = {page.has_levels_in_body ? body.counted(bad) : Cursor{page.levels, (u32)page.levels_bytes}, 1};
  // Plain booleans are one packed run with no header.
  Runs runs = {body, 1, (u32)page.rows, 0, true};
  if (page.content == PAGE_RUNS) runs = {body.counted(bad), 1};
  if (page.content == PAGE_CODES) {
    u32 width = body.left ? body.number(1, bad) : 0;
    runs = {body, width}, bad |= width > 32;
  }

  u64 greatest = 0, not_least = 0;
#pragma unroll 1
  for (u64 first = 0; first < page.rows && !bad; first += WARP_THREADS) {
    u32 rows = (u32)min_u64(WARP_THREADS, page.rows - first), present = ALL_LANES >> (WARP_THREADS - rows);
    if (has_levels) {
      bool is_one_run = levels.left >= rows && !levels.is_packed && levels.repeated == 1;
      u32 level = levels.take(rows, lane(), bad);
      own_bad |= level > 1;
      if (!is_one_run) present = __ballot_sync(ALL_LANES, level);
    }
    bool is_present = present >> lane() & 1;
    u32 count = __popc(present), own = is_present ? lanes_before(present) : WARP_THREADS;
    u128 value = column.flags & PAGE_KEEPS_CODES ? column.dictionary_count : 0;

    if (page.content == PAGE_CODES || !column.stored_bytes) {
      u32 number = runs.take(count, own, bad);
      own_bad |= is_present && number >= (column.stored_bytes ? column.dictionary_count : 2);
      if (is_present && !bad && !own_bad)
        value = !column.stored_bytes || column.flags & PAGE_KEEPS_CODES ? number
                : column.flags & PAGE_TEXT ? ((const u128*)column.dictionary)[number]
                                           : (u128)number_in_page(column, column.dictionary + number * column.stored_bytes);
    } else if (column.flags & PAGE_TEXT) {
      Cursor text = {};
#pragma unroll 1
      for (u32 i = 0; i < count; i++) {
        Cursor next = body.counted(bad);
        if (i == own) text = next;
      }
      if (is_present && !bad) value = text_in_page(text, column.heap), own_bad |= !is_utf8(text.at, text.left);
    } else {
      const u8* start = body.skip(count * column.stored_bytes, bad);
      if (is_present && !bad) value = number_in_page(column, start + own * column.stored_bytes);
    }

    if (lane() >= rows) continue;
    u64 row = page.first_row + first + lane(), key = store_value(column, row, value);
    if (column.valid) column.valid[row] = is_present;
    if (is_present) greatest = key > greatest ? key : greatest, not_least = ~key > not_least ? ~key : not_least;
    has_null |= !is_present;
  }

#pragma unroll
  for (u32 distance = WARP_THREADS / 2; distance; distance /= 2) {
    greatest = ~min_u64(~greatest, ~__shfl_xor_sync(ALL_LANES, greatest, distance));
    not_least = ~min_u64(~not_least, ~__shfl_xor_sync(ALL_LANES, not_least, distance));
  }
  has_null = __any_sync(ALL_LANES, has_null);
  if (!lane()) atomicMax(column.found, greatest), atomicMax(column.found + 1, not_least);
  if (!lane() && has_null) atomicOr(column.found + 2, 1ULL);
  return bad || own_bad || (has_null && !column.valid);
}

extern "C" __global__ void LAUNCH_BOUNDS decode_pages(const __grid_constant__ Args args) {
  bool bad = *args.array<const u64>(ARG_DAMAGED_BEFORE);
  if (!bad)
#pragma unroll 1
    for (u64 job = warp_number(); job < args[ARG_JOB_COUNT]; job += thread_count() / WARP_THREADS) {
      const Page& page = args.array<const Page>(ARG_JOBS)[job];
      PagedColumn column = args.array<const PagedColumn>(ARG_COLUMNS)[page.column];
      bad |= decode_page(page, column);
    }
  if (bad) atomicOr(args.array<u64>(ARG_DAMAGED), 1ULL);
}
