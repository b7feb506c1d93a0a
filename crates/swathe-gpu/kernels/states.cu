// The aggregate state of a group is a row of 64-bit words, which are all zero while the group is empty. Two states
// merge word by word, either in memory that only one thread uses (`Private`) or in memory that others update too
// (`Contended`).

template <int KEYS, int STATES> struct GroupRow {
  u64 key[KEYS];
  u64 state[STATES];
};

// Adds an integer of several limbs. Each addition propagates its own carry, so the total is exact in any order.
template <int WORDS, class Limb, class Add> INLINE void add_limbs(Limb* to, const u64* from, Add add) {
  const int EACH = sizeof(u64) / sizeof(Limb);
  Limb carry = 0;
#pragma unroll
  for (int limb = 0; limb < WORDS * EACH; limb++) {
    Limb addend = (Limb)(from[limb / EACH] >> limb % EACH * 32) + carry;
    Limb old = add(to + limb, addend);
    carry = addend < carry || (Limb)(old + addend) < old;
  }
}

struct Private {
  template <int WORDS> static INLINE void add(u64* to, const u64* from) {
    add_limbs<WORDS>(to, from, [](u64* at, u64 value) { return (*at += value) - value; });
  }
  static INLINE void add_float(u64* to, u64 value) { *to = bits_of(as_double(*to) + as_double(value)); }
  static INLINE void keep_larger(u64* to, u64 value) { *to = value > *to ? value : *to; }
  template <class Rule> static INLINE void combine(u64* to, const u64* from) {
    if (from[1]) Rule::combine(to + 1, from + 1);
  }
};

template <Scope SCOPE> struct Contended {
  // Shared memory has an atomic addition of 32 bits. One of 64 would be a loop.
  template <int WORDS> static INLINE void add(u64* to, const u64* from) {
    if (SCOPE == BLOCK) add_limbs<WORDS>((u32*)to, from, [](u32* at, u32 value) { return value ? atomicAdd(at, value) : 0; });
    if (SCOPE == DEVICE) add_limbs<WORDS>(to, from, [](u64* at, u64 value) { return value ? atomicAdd(at, value) : 0; });
  }
  static INLINE void add_float(u64* to, u64 value) { atomicAdd((double*)to, as_double(value)); }
  static INLINE void keep_larger(u64* to, u64 value) { atomicMax(to, value); }

  // For a state that no atomic can update. Its first word is a lock. Three words follow, of which the first is 0 while
  // the state is empty.
  template <class Rule> static INLINE void combine(u64* to, const u64* from) {
    if (!from[1]) return;
    u32* lock = (u32*)to;
    while (compare_and_swap_acquire<SCOPE>(lock, 0U, 1U)) __nanosleep(32);
    Rule::combine(to + 1, from + 1);
    store_release<SCOPE>(lock, 0U);
  }
};

template <int WORDS> INLINE void put_words(u64* to, i128 value) {
#pragma unroll
  for (int word = 0; word < WORDS; word++) to[word] = (u64)(value >> (word < 2 ? 64 * word : 127));
}

// The minimum or maximum of text or of a 128-bit decimal.
template <bool TEXT, bool LEAST> struct Extreme {
  static INLINE void combine(u64* to, const u64* from) {
    u128 kept = wide(to[1], to[2]), next = wide(from[1], from[2]);
    bool less = TEXT ? compare_text(next, kept) < 0 : (i128)next < (i128)kept;
    if (!to[0] || less == LEAST) to[0] = 1, to[1] = from[1], to[2] = from[2];
  }
};

// A count, a mean and the sum of squared distances from it. Unlike a sum of squares, this loses no digits to
// cancellation.
struct Moments {
  static INLINE void combine(u64* to, const u64* from) {
    if (!to[0]) {
      to[0] = from[0], to[1] = from[1], to[2] = from[2];
      return;
    }
    double step = as_double(from[1]) - as_double(to[1]), share = (double)from[0] / (double)(to[0] + from[0]);
    to[2] = bits_of(as_double(to[2]) + as_double(from[2]) + step * (step * share) * (double)to[0]);
    to[1] = bits_of(as_double(to[1]) + step * share);
    to[0] += from[0];
  }
};
