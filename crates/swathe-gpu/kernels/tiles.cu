// How a block walks its share of a pipeline's source: a run of *tiles*, which may lie in several pieces of a table.
//
//   1. `stage` copies the columns that every row needs into shared memory, in loads of 16 bytes.
//   2. Each `sieve` applies some filters and probes, and the rows that pass are moved together. So the next step has
//      full warps, however few rows are left.
//   3. `spread` finds each row's matches in the first join that may have several. Those are dealt out to the threads of
//      the block, so that a frequent key is not left to one.
//
// Those three are generated, and a pipeline may lack any. What remains is a *batch*, in the order of the source. Only
// row numbers pass from one step to the next. A later step computes again what it needs of an earlier one.

#if SPREADS
typedef u64 Item;
#else
typedef u32 Item;
#endif

#if SIEVES
__shared__ u16 survivors[TILE_ROWS], sifted[TILE_ROWS];
__shared__ u32 warp_survivors[BLOCK_WARPS];
#endif

struct Tile {
  const u64* piece;
  // The row at which its staged values start, which is a multiple of 16, and how many from there are not wanted.
  u32 start, skipped;
  u32 count;
  // How many of the launch's rows come before it.
  u64 position;

  template <bool SIFTED> INLINE Place at(u32 i) const {
#if SIEVES
    u32 staged = SIFTED ? survivors[i] : skipped + i;
#else
    u32 staged = skipped + i;
#endif
    return {piece, start + staged, staged, 0};
  }
};

#if SIEVES
// Each warp compacts its own stretch of the rows, and then the stretches are joined.
template <int SIEVE> INLINE void sift(const Args& args, Tile& tile, u32& fault) {
  u32 stretch = (tile.count + BLOCK_THREADS - 1) / BLOCK_THREADS * WARP_THREADS, first = warp() * stretch, kept = 0;
#pragma unroll 1
  for (u32 round = first; round < first + stretch && round < tile.count; round += WARP_THREADS) {
    bool is_kept = round + lane() < tile.count;
    Place place = {};
    if (is_kept) place = tile.at<(SIEVE > 0)>(round + lane()), is_kept = sieve<SIEVE>(args, place, fault);
    u32 lanes = __ballot_sync(ALL_LANES, is_kept);
    if (is_kept) sifted[first + kept + lanes_before(lanes)] = (u16)place.staged;
    kept += __popc(lanes);
  }
  if (!lane()) warp_survivors[warp()] = kept;
  __syncthreads();
  u32 before = tile.count = 0;
  for (u32 other = 0; other < BLOCK_WARPS; other++) {
    tile.count += warp_survivors[other];
    if (other < warp()) before += warp_survivors[other];
  }
  for (u32 i = lane(); i < kept; i += WARP_THREADS) survivors[before + i] = sifted[first + i];
  __syncthreads();
  if constexpr (SIEVE + 1 < SIEVES)
    if (tile.count) sift<SIEVE + 1>(args, tile, fault);
}
#endif

#if SPREADS
// For each row of a batch: how many matches the rows before it have, and where its own start.
__shared__ u64 matches_before[BLOCK_THREADS];
__shared__ u32 first_matches[BLOCK_THREADS];
#endif

struct Batch {
  Tile tile;
  u32 first;
  Item count;

  INLINE Place at(Item item) const {
#if SPREADS
    u32 row = 0;
#pragma unroll
    for (u32 step = BLOCK_THREADS / 2; step; step /= 2)
      if (matches_before[row + step] <= item) row += step;
    Place place = tile.at<true>(first + row);
    place.match = first_matches[row] + (u32)(item - matches_before[row]);
    return place;
#else
    return tile.at<true>(item);
#endif
  }
};

// The piece that a block is in. A source that kernels wrote is one piece, and its columns are among the arguments.
struct Piece {
  const u64* words;
  u32 end_tile;

#if PIECE_WORDS
  // All threads of the block must call it.
  INLINE void seek(const Args& args, u64 tile) {
    __shared__ const u64* found;
    const u64* pieces = args.array<const u64>(ARG_PIECES);
    __syncthreads();
    if (!threadIdx.x) {
      u64 low = 0;
      for (u64 high = args[ARG_PIECE_COUNT] - 1; low < high;) {
        u64 middle = (low + high) / 2;
        if (pieces[middle * PIECE_WORDS + PIECE_END_TILE] <= tile) low = middle + 1; else high = middle;
      }
      found = pieces + low * PIECE_WORDS;
    }
    __syncthreads();
#if PIECE_WORDS <= MAX_SHARED_PIECE_WORDS
    __shared__ u64 copy[PIECE_WORDS];
    for (u32 i = threadIdx.x; i < PIECE_WORDS; i += BLOCK_THREADS) copy[i] = found[i];
    __syncthreads();
    words = copy;
#else
    words = found;
#endif
    end_tile = (u32)words[PIECE_END_TILE];
  }

  INLINE u64 word(const Args&, int at) const { return words[at]; }
#else
  INLINE void seek(const Args& args, u64) { end_tile = (u32)args[ARG_TILES]; }
  INLINE u64 word(const Args& args, int at) const { return args[ARG_PIECE + at]; }
#endif

  INLINE Tile tile(const Args& args, u32 number) const {
    u32 first = (u32)word(args, PIECE_FIRST_ROW), end = (u32)word(args, PIECE_END_ROW);
    u32 start = (first & ~15U) + (number - (u32)word(args, PIECE_FIRST_TILE)) * TILE_ROWS;
    u32 skipped = start < first ? first - start : 0, rows = end - start < TILE_ROWS ? end - start : TILE_ROWS;
    return {words, start, skipped, rows - skipped, word(args, PIECE_POSITION) + (start + skipped - first)};
  }
};

// Calls `visit` with each of the block's batches. All threads call it together, so it may use barriers.
template <class Visit> INLINE void each_batch(const Args& args, u32& fault, Visit visit) {
  u32 first = (u32)(args[ARG_TILES] * blockIdx.x / gridDim.x), end = (u32)(args[ARG_TILES] * (blockIdx.x + 1) / gridDim.x);
  Piece piece = {};
#pragma unroll 1
  for (u32 number = first; number < end; number++) {
    if (number >= piece.end_tile) piece.seek(args, number);
    Tile tile = piece.tile(args, number);
    stage(tile.piece, tile.start, tile.skipped + tile.count);
#if SIEVES
    sift<0>(args, tile, fault);
#endif
#if SPREADS
#pragma unroll 1
    for (u32 row = 0; row < tile.count; row += BLOCK_THREADS) {
      Span span = {0, 0};
      if (row + threadIdx.x < tile.count) span = spread(args, tile.at<true>(row + threadIdx.x), fault);
      Sums sums = block_prefix_sum(span.count);
      matches_before[threadIdx.x] = sums.before, first_matches[threadIdx.x] = span.first;
      __syncthreads();
      visit(Batch{tile, row, sums.total});
    }
#else
    visit(Batch{tile, 0, tile.count});
#endif
  }
}

// Calls `visit` with each of this thread's rows. It takes ADJACENT in a row, and then strides on.
template <u32 ADJACENT, class Visit> INLINE void each_row(const Args& args, u32& fault, Visit visit) {
  each_batch(args, fault, [&](const Batch& batch) {
#pragma unroll 1
    for (Item item = threadIdx.x * ADJACENT; item < batch.count;) {
      visit(batch.at(item));
      item += (item + 1) % ADJACENT ? 1 : (BLOCK_THREADS - 1) * ADJACENT + 1;
    }
  });
}
