// Types and scalar operations for every kernel. Each operation is defined for every input, NULL rows' garbage
// included. One that SQL may refuse sets `bad`; the kernel then reports a fault, and the CPU decides the batch.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef __int128 i128;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;

#define INLINE __device__ __forceinline__

// `args` holds the addresses of columns, and the query's literals.
template <class T> INLINE T load(const u64* args, int at, u32 row) { return ((const T*)args[at])[row]; }
template <class T> INLINE void store(const u64* args, int at, u32 row, T value) { ((T*)args[at])[row] = value; }
INLINE u128 wide(const u64* args, int at) { return (u128)args[at + 1] << 64 | args[at]; }

// An Arrow validity bitmap. A column with no NULL has none.
INLINE bool is_valid(const u64* args, int at, u32 row) {
  const u8* bits = (const u8*)args[at];
  return !bits || (bits[row >> 3] >> (row & 7) & 1);
}

INLINE u32 first_row() { return blockIdx.x * blockDim.x + threadIdx.x; }
INLINE u32 row_stride() { return gridDim.x * blockDim.x; }

// Integers

template <class T> INLINE bool is_minus_one(T x) { return (T)-1 < (T)0 && x == (T)-1; }

template <class T> INLINE T quotient(T a, T b, bool& bad) {
  T lowest = (T)((u128)1 << (8 * sizeof(T) - 1));
  bool undefined = b == 0 || (is_minus_one(b) && a == lowest);
  bad |= undefined;
  return undefined ? (T)0 : (T)(a / b);
}

template <class T> INLINE T modulo(T a, T b, bool& bad) {
  bad |= b == 0;
  return b == 0 || is_minus_one(b) ? (T)0 : (T)(a % b);
}

template <class T> INLINE T narrow(i128 x, bool& bad) {
  bad |= (i128)(T)x != x;
  return (T)x;
}

// Decimals, as scaled 128-bit integers

INLINE u128 magnitude(i128 x) { return x < 0 ? 0 - (u128)x : (u128)x; }

INLINE i128 plus(i128 a, i128 b, bool& bad) {
  i128 sum = (i128)((u128)a + (u128)b);
  bad |= ((a ^ sum) & (b ^ sum)) < 0;
  return sum;
}

INLINE i128 minus(i128 a, i128 b, bool& bad) {
  i128 difference = (i128)((u128)a - (u128)b);
  bad |= ((a ^ b) & (a ^ difference)) < 0;
  return difference;
}

INLINE i128 times(i128 a, i128 b, bool& bad) {
  u128 x = magnitude(a), y = magnitude(b);
  u64 x_high = (u64)(x >> 64), y_high = (u64)(y >> 64);
  u128 low = (u128)(u64)x * (u64)y;
  u128 cross = (u128)x_high * (u64)y + (u128)y_high * (u64)x;
  u128 product = low + (cross << 64);
  bad |= (x_high && y_high) || cross >> 64 || product < low || product >> 127;
  return (i128)((a < 0) != (b < 0) ? 0 - product : product);
}

// Halves round away from zero.
INLINE i128 rounded_quotient(i128 x, i128 power_of_ten) {
  i128 away = magnitude(x % power_of_ten) >= (u128)(power_of_ten / 2) ? (x < 0 ? -1 : 1) : 0;
  return x / power_of_ten + away;
}

INLINE i128 below(i128 x, i128 power_of_ten, bool& bad) {
  bad |= magnitude(x) >= (u128)power_of_ten;
  return x;
}

// Rounds once, to nearest: the bits that do not fit in 64 survive as the lowest one.
INLINE double to_double(i128 x) {
  u128 size = magnitude(x);
  int extra = size >> 64 ? 64 - __clzll((i64)(size >> 64)) : 0;
  u64 top = (u64)(size >> extra) | (u64)(extra && size << (128 - extra));
  double result = extra ? (double)top * (double)(1ULL << (extra - 1)) * 2.0 : (double)top;
  return x < 0 ? -result : result;
}

// Floats

// In two halves, each of which converts exactly.
INLINE i128 truncated(double x, bool& bad) {
  const double TWO_TO_64 = 18446744073709551616.0;
  double size = x < 0 ? -x : x;
  bool fits = size < TWO_TO_64 * TWO_TO_64 / 2;
  bad |= !fits;
  if (!fits) return 0;
  u64 high = (u64)(size / TWO_TO_64), low = (u64)(size - (double)high * TWO_TO_64);
  i128 whole = (i128)((u128)high << 64 | low);
  return x < 0 ? -whole : whole;
}

INLINE double float_key(double x) { return x != x ? __longlong_as_double(0x7FF8000000000000LL) : x == 0 ? 0.0 : x; }
INLINE float float_key(float x) { return x != x ? __uint_as_float(0x7FC00000U) : x == 0 ? 0.0f : x; }

// An unsigned integer that orders as the value does. Both zeros are equal, and NaN is above every number.
INLINE u64 float_rank(double x) {
  u64 bits = (u64)__double_as_longlong(float_key(x));
  return bits >> 63 ? ~bits : bits | 1ULL << 63;
}
INLINE u64 signed_rank(i64 x) { return (u64)x ^ 1ULL << 63; }

// Text, as an Arrow string view: a 32-bit length, then either up to 12 bytes or the first 4 of more.

INLINE bool is_long(u128 text) { return (u32)text > 12; }

INLINE bool same_text(u128 a, u128 b, bool& undecided) {
  undecided |= is_long(a) && (u64)a == (u64)b;
  return a == b;
}
