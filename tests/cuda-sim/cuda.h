// What a kernel sees of CUDA when g++ compiles it. It includes no header, because NVRTC has none either.
#pragma once

namespace sim {
struct Dim { unsigned x; };

// The flags of a memory access. One that is not ATOMIC is a plain load or store.
enum : unsigned { READS = 1, WRITES = 2, ATOMIC = 4, ACQUIRES = 8, RELEASES = 16, BLOCK_SCOPE = 32 };

enum Intrinsic { SYNC_WARP, BALLOT, ANY, ALL, MATCH_ANY, SHUFFLE, SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_XOR };

// The thread that is running, and the calls that let others run.
struct Machine {
  Dim thread, block, threads, blocks;
  int (*barrier)(Machine*, int predicate);
  unsigned long long (*collect)(Machine*, Intrinsic, unsigned mask, unsigned long long value, unsigned lane, unsigned width);
  void (*interleave)(Machine*);
  void (*sleep)(Machine*);
  // Told of every atomic access.
  void (*observe)(Machine*, const void* at, unsigned long bytes, unsigned flags);
};

// One parameter of a launch is read from each pointer.
typedef void (*Entry)(Machine*, void** params);
// Gives the size of each parameter, and then 0.
typedef const unsigned* (*Sizes)();
struct Range { char *start, *end; };
}  // namespace sim

#ifndef SIM_DRIVER

#define __global__
#define __device__
#define __grid_constant__
#ifdef SIM_COUNT
#define __forceinline__ inline __attribute__((always_inline))
#else
#define __forceinline__ inline
#endif
#define __launch_bounds__(...)
// Shared memory is all of a module's `.bss`, which the driver fills with garbage before each block. A section of its
// own would not do, because g++ ignores a section's name in a template.
#define __shared__ static
// Unlike the keyword, this may follow `static`.
#define alignas(bytes) __attribute__((aligned(bytes)))
#define __align__ alignas
// The simulator's own code is not searched for races or counted, and most is not checked for undefined behaviour.
#ifdef SIM_COUNT
#define UNWATCHED __attribute__((no_sanitize("thread"), no_sanitize_coverage))
#else
#define UNWATCHED __attribute__((no_sanitize("thread")))
#endif
#define UNCHECKED UNWATCHED __attribute__((no_sanitize("undefined")))

namespace sim {
static __attribute__((section(".data"))) Machine* machine;

template <class To, class From> To bits(From from) { return __builtin_bit_cast(To, from); }

template <class T> unsigned long long to_word(T value) {
  if constexpr (sizeof(T) == 4) return __builtin_bit_cast(unsigned, value);
  else return __builtin_bit_cast(unsigned long long, value);
}
template <class T> T from_word(unsigned long long word) {
  if constexpr (sizeof(T) == 4) return __builtin_bit_cast(T, (unsigned)word);
  else return __builtin_bit_cast(T, word);
}

// None of these changes while a thread runs.
#define POSITION(name) static inline UNWATCHED __attribute__((const)) Dim name() { return machine->name; }
POSITION(thread) POSITION(block) POSITION(threads) POSITION(blocks)
#undef POSITION

static inline UNCHECKED unsigned long long collect(Intrinsic intrinsic, unsigned mask, unsigned long long value, unsigned lane, unsigned width) {
  return machine->collect(machine, intrinsic, mask, value, lane, width);
}

static inline UNCHECKED void observe(const void* at, unsigned long bytes, unsigned flags) {
  machine->observe(machine, at, bytes, ATOMIC | flags);
}
// Other threads may run on either side of an atomic, which shows up a check that is not part of it.
static inline UNCHECKED void before_atomic(const void* at, unsigned long bytes, unsigned flags) {
  machine->interleave(machine), observe(at, bytes, flags);
}
static inline UNCHECKED void after_atomic() { machine->interleave(machine); }

// Only under ThreadSanitizer do blocks run at once. It knows no scopes, so there BLOCK is as good as DEVICE.
#ifdef SIM_TSAN
template <unsigned FLAGS, class T> T load(const T* at) {
  T value;
  return __atomic_load(at, &value, FLAGS & ACQUIRES ? __ATOMIC_ACQUIRE : __ATOMIC_RELAXED), value;
}
template <unsigned FLAGS, class T> void store(T* at, T value) {
  __atomic_store(at, &value, FLAGS & RELEASES ? __ATOMIC_RELEASE : __ATOMIC_RELAXED);
}
template <unsigned FLAGS, class T> bool replace(T* at, T old, T value) {
  return __atomic_compare_exchange(at, &old, &value, false, FLAGS & ACQUIRES ? __ATOMIC_ACQUIRE : __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}
#else
template <unsigned, class T> UNWATCHED T load(const T* at) { return *at; }
template <unsigned, class T> UNWATCHED void store(T* at, T value) { *at = value; }
template <unsigned, class T> UNWATCHED bool replace(T* at, T, T value) { return *at = value, true; }
#endif

template <unsigned... I> struct Indices {};
template <class... Params, unsigned... I> void call(void (*kernel)(Params...), void** params, Indices<I...>) {
  kernel(*static_cast<Params*>(params[I])...);
}
template <class... Params> UNCHECKED void enter(void (*kernel)(Params...), Machine* running, void** params) {
  machine = running;
  call(kernel, params, Indices<__integer_pack((unsigned)sizeof...(Params))...>{});
}
template <class... Params> UNCHECKED const unsigned* sizes(void (*)(Params...)) {
  static const unsigned each[] = {sizeof(Params)..., 0};
  return each;
}
}  // namespace sim

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];
extern "C" const sim::Range sim_shared_memory = {__bss_start, _end};

#ifdef __SANITIZE_THREAD__
// g++ calls this when a module is loaded. ThreadSanitizer has started by then, or is not in the process.
extern "C" UNCHECKED void __tsan_init() {}
#endif

#define threadIdx sim::thread()
#define blockIdx sim::block()
#define blockDim sim::threads()
#define gridDim sim::blocks()

inline UNCHECKED int __syncthreads_or(int predicate) { return sim::machine->barrier(sim::machine, predicate); }
inline void __syncthreads() { __syncthreads_or(0); }
inline UNCHECKED void __nanosleep(unsigned) { sim::machine->sleep(sim::machine); }

// Of the warp's intrinsics, only `__syncwarp` orders memory.
#define COLLECT(intrinsic, value, lane, width) sim::collect(sim::intrinsic, mask, value, lane, width)
inline void __syncwarp(unsigned mask = ~0u) { COLLECT(SYNC_WARP, 0, 0, 32); }
inline unsigned __ballot_sync(unsigned mask, int predicate) { return COLLECT(BALLOT, predicate != 0, 0, 32); }
inline int __any_sync(unsigned mask, int predicate) { return COLLECT(ANY, predicate != 0, 0, 32); }
inline int __all_sync(unsigned mask, int predicate) { return COLLECT(ALL, predicate != 0, 0, 32); }
// `+value` promotes a narrow integer, as CUDA's overloads do. No type has more than 64 bits.
template <class T> unsigned __match_any_sync(unsigned mask, T value) { return COLLECT(MATCH_ANY, sim::to_word(+value), 0, 32); }
#define SHUFFLE_FUNCTION(name, intrinsic) \
  template <class T> auto name(unsigned mask, T value, unsigned lane, int width = 32) { \
    return sim::from_word<decltype(+value)>(COLLECT(intrinsic, sim::to_word(+value), lane, width)); \
  }
SHUFFLE_FUNCTION(__shfl_sync, SHUFFLE)
SHUFFLE_FUNCTION(__shfl_up_sync, SHUFFLE_UP)
SHUFFLE_FUNCTION(__shfl_down_sync, SHUFFLE_DOWN)
SHUFFLE_FUNCTION(__shfl_xor_sync, SHUFFLE_XOR)
#undef COLLECT

#define UPDATE(flags, result) \
  sim::before_atomic(at, sizeof(T), sim::READS | sim::WRITES | (flags)); \
  T old; \
  do old = sim::load<0>(at); \
  while (!sim::replace<flags, T>(at, old, result)); \
  return sim::after_atomic(), old;
template <class T> T atomicExch(T* at, T value) { UPDATE(0, value) }
template <class T> T atomicAdd(T* at, T value) { UPDATE(0, old + value) }
template <class T> T atomicOr(T* at, T value) { UPDATE(0, old | value) }
template <class T> T atomicAnd(T* at, T value) { UPDATE(0, old & value) }
template <class T> T atomicMin(T* at, T value) { UPDATE(0, old < value ? old : value) }
template <class T> T atomicMax(T* at, T value) { UPDATE(0, old > value ? old : value) }
template <class T> T atomicCAS(T* at, T expected, T value) { UPDATE(0, old == expected ? value : old) }

// The functions that `kernels/ordering.cu` writes in PTX.
enum Scope { DEVICE = 0, BLOCK = sim::BLOCK_SCOPE };
template <class T> T load_relaxed(const T* at) {
  return sim::observe(at, sizeof(T), sim::READS), sim::load<0>(at);
}
template <class T> T load_cached(const T* at) { return load_relaxed(at); }
template <class T> void store_relaxed(T* at, T value) {
  sim::observe(at, sizeof(T), sim::WRITES), sim::store<0>(at, value);
}
template <Scope SCOPE, class T> T load_acquire(const T* at) {
  return sim::before_atomic(at, sizeof(T), sim::READS | sim::ACQUIRES | SCOPE), sim::load<sim::ACQUIRES>(at);
}
template <Scope SCOPE, class T> void store_release(T* at, T value) {
  sim::before_atomic(at, sizeof(T), sim::WRITES | sim::RELEASES | SCOPE), sim::store<sim::RELEASES>(at, value), sim::after_atomic();
}
template <Scope SCOPE, class T> T compare_and_swap_acquire(T* at, T expected, T value) {
  UPDATE(sim::ACQUIRES | SCOPE, old == expected ? value : old)
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline double __longlong_as_double(long long x) { return sim::bits<double>(x); }
inline long long __double_as_longlong(double x) { return sim::bits<long long>(x); }
inline float __uint_as_float(unsigned x) { return sim::bits<float>(x); }
inline unsigned __float_as_uint(float x) { return sim::bits<unsigned>(x); }

#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(fabs) UNARY(round) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(sqrt) UNARY(cbrt) UNARY(exp) UNARY(log) UNARY(log2)
UNARY(log10) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
BINARY(fmod) BINARY(pow) BINARY(atan2)

#endif
