// Kernels that are the same for every query. Each names its arguments first.

// Enters groups into an empty table of slots, as `aggregate.cu` describes it.
extern "C" __global__ void LAUNCH_BOUNDS enter_groups(const __grid_constant__ Args args) {
  u64 *groups = args.array<u64>(0), count = args[1], words = args[2], mask = args[4];
  u32* slots = args.array<u32>(3);
  for (u64 group = thread_number(); group < count; group += thread_count()) {
    u64 position = groups[group * words] >> 32;
    while (atomicCAS(&slots[position & mask], 0U, (u32)group + 1)) position++;
  }
}

// The work by which `auto` compares a device with one core: hashing each word, and looking that up in a table.
extern "C" __global__ void LAUNCH_BOUNDS look_up_words(const __grid_constant__ Args args) {
  u64 *total = args.array<u64>(0), *words = args.array<u64>(1), count = args[2], mask = args[3], own = 0;
  for (u64 i = thread_number(); i < count; i += thread_count()) own += words[mix(words[i], i) & mask];
  if (own) atomicAdd(total, own);
}

// The rest take counts, a heap, a number of rows and of columns, then each column's address and words per row.
template <class Visit> INLINE void each_long_text(const Args& args, Visit visit) {
  for (int column = 0; column < (int)args[3]; column++)
    for (u64 row = thread_number(); row < args[2]; row += thread_count()) {
      u64* text = args.array<u64>(4 + 2 * column) + row * args[5 + 2 * column];
      if (is_long(text[0])) visit(text_bytes(text[0]), text[1]);
    }
}

extern "C" __global__ void LAUNCH_BOUNDS measure_text(const __grid_constant__ Args args) {
  u64 total = 0;
  each_long_text(args, [&](u32 bytes, u64&) { total += bytes; });
  if (total) atomicAdd(args.array<u64>(0) + COUNT_ROWS, total);
}

// Copies the bytes into the heap. The columns then hold their addresses less `origin`.
INLINE void gather(const Args& args, u64 origin) {
  u64 total = 0;
  each_long_text(args, [&](u32 bytes, u64&) { total += bytes; });
  if (!total) return;
  u8* to = args.array<u8>(1) + atomicAdd(args.array<u64>(0) + COUNT_ROWS, total);
  each_long_text(args, [&](u32 bytes, u64& address) {
    for (u32 i = 0; i < bytes; i++) to[i] = ((const u8*)address)[i];
    address = (u64)to - origin, to += bytes;
  });
}

extern "C" __global__ void LAUNCH_BOUNDS gather_text(const __grid_constant__ Args args) { gather(args, 0); }

// For the host, which gets offsets into the heap.
extern "C" __global__ void LAUNCH_BOUNDS export_text(const __grid_constant__ Args args) { gather(args, args[1]); }

// Adjusts the addresses of text whose heap has been copied. The second argument is the distance that it moved.
extern "C" __global__ void LAUNCH_BOUNDS shift_text(const __grid_constant__ Args args) {
  each_long_text(args, [&](u32, u64& address) { address += args[1]; });
}
