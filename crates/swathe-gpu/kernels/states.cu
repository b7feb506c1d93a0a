// A group's running state is a row of 64-bit words, all zero when the group is empty. Two states merge word by
// word, in a thread's own registers (`Private`) or in memory that others update too (`Contended`).

struct Row {
  u64 key[KEY_WORDS];
  u64 state[STATE_WORDS];
};

struct Private {
  static INLINE u64 add(u64* to, u64 value) {
    u64 old = *to;
    *to = old + value;
    return old;
  }
  static INLINE void add_float(u64* to, u64 value) {
    *to = (u64)__double_as_longlong(__longlong_as_double((i64)*to) + __longlong_as_double((i64)value));
  }
  static INLINE void keep_larger(u64* to, u64 value) { *to = value > *to ? value : *to; }
};

struct Contended {
  static INLINE u64 add(u64* to, u64 value) { return value ? atomicAdd(to, value) : 0; }
  static INLINE void add_float(u64* to, u64 value) { atomicAdd((double*)to, __longlong_as_double((i64)value)); }
  static INLINE void keep_larger(u64* to, u64 value) { atomicMax(to, value); }
};

// Each addition hands on the carry that it caused itself, so the total is exact in whatever order they land.
template <class Memory, int WORDS> INLINE void add_words(u64* to, const u64* from) {
  u64 carry = 0;
#pragma unroll
  for (int word = 0; word < WORDS; word++) {
    u64 addend = from[word] + carry;
    u64 old = Memory::add(to + word, addend);
    carry = addend < carry || old + addend < old;
  }
}

template <int WORDS> INLINE void put_words(u64* to, i128 value) {
#pragma unroll
  for (int word = 0; word < WORDS; word++) to[word] = (u64)(value >> (word < 2 ? 64 * word : 127));
}
