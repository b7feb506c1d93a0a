#include "block.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>

namespace {
const size_t STACK_BYTES = 128 << 10, CACHE_LINE = 64;
// A switch at every atomic would find the same faults, several times slower.
const unsigned ATOMICS_PER_SWITCH = 4;
// A warp that can go on mostly does, while its stacks are in the cache.
const unsigned TURNS_PER_WARP = 8;

// Unlike swapcontext, these make no system call, and ThreadSanitizer does not intercept them.
__attribute__((noipa)) void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noipa)) void switch_stacks(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}
__attribute__((noipa)) void start_stack(void** from, ucontext_t* context) {
  if (!__builtin_setjmp(from)) setcontext(context);
}

// The first bit that is set, going round from `start`.
unsigned next_bit(uint32_t bits, unsigned start, bool descends) {
  uint32_t rotated = bits >> start | bits << (-start % 32);
  return (start + (descends ? 31 - __builtin_clz(rotated) : __builtin_ctz(rotated))) % 32;
}

Block& block_of(sim::Machine* machine) { return *static_cast<Block*>(machine); }
}  // namespace

Block::Block(decltype(observe) observer) : sim::Machine{} {
  observe = observer;
  barrier = [](sim::Machine* machine, int predicate) { return block_of(machine).wait_at_barrier(predicate); };
  collect = [](sim::Machine* machine, sim::Intrinsic intrinsic, unsigned mask, unsigned long long value, unsigned lane,
               unsigned width) -> unsigned long long {
    return block_of(machine).wait_for_warp({intrinsic, mask, value, lane, width});
  };
  sleep = [](sim::Machine* machine) { block_of(machine).yield(); };
  interleave = [](sim::Machine* machine) {
    if (block_of(machine).dice() % (2 * ATOMICS_PER_SWITCH) == 0) block_of(machine).yield();
  };
}

void Block::run(const Kernel& to_run, Grid grid, unsigned index, void** its_params, Watcher& its_watcher) {
  while (fiber_count < grid.threads) add_fiber();
  kernel = &to_run, params = its_params, watcher = &its_watcher;
  block = {index}, blocks = {grid.blocks}, threads = {grid.threads};
  memset(kernel->shared.start, GARBAGE, kernel->shared.end - kernel->shared.start);
  for (unsigned first = 0; first < grid.threads; first += WARP) {
    warps[first / WARP].start(first_lanes(grid.threads - first));
    runnable_warps |= 1u << first / WARP;
  }
  watcher->begin_block();
  warp = dice() % ((grid.threads + WARP - 1) / WARP);
  thread.x = warp * WARP + dice() % __builtin_popcount(warps[warp].runnable);
  turn = warps[warp].runnable & ~lane_bit(thread.x);
  watcher->resume(thread.x);
  switch_stacks(host, fibers[thread.x]);
  watcher->end_block();
}

// A fiber runs a thread each time that it is resumed after the last one's end.
void Block::add_fiber() {
  static thread_local Block* starting;
  starting = this;
  ucontext_t context;
  getcontext(&context);
  char* stack = (char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, PAGE, PROT_NONE)) misuse("there is no memory for a thread's stack");
  context.uc_stack.ss_sp = stack;
  // Stacks that all began at the end of a page would compete for the same lines of the cache.
  context.uc_stack.ss_size = STACK_BYTES - fiber_count * 7 * CACHE_LINE % PAGE;
  context.uc_link = nullptr;
  makecontext(&context, [] {
    Block& block = *starting;
    switch_stacks(block.fibers[block.fiber_count++], block.host);
    for (;;) block.kernel->entry(&block, block.params), block.stop(&Warp::ended);
  }, 0);
  start_stack(host, &context);
}

// Goes straight to the next fiber, or back to the host when all have ended.
void Block::pause() {
  void** paused = fibers[thread.x];
  if (!turn && !choose_warp()) return switch_stacks(paused, host);
  thread.x = warp * WARP + next_bit(turn, first_lane, descends);
  turn &= ~lane_bit(thread.x);
  watcher->resume(thread.x);
  switch_stacks(paused, fibers[thread.x]);
}

void Block::yield() { yielded = true, pause(); }

void Block::stop(Lanes Warp::*reason) {
  warps[warp].runnable &= ~lane_bit(thread.x);
  warps[warp].*reason |= lane_bit(thread.x);
  pause();
}

bool Block::choose_warp() {
  watcher->end_turn(warp, warps[warp].runnable);
  if (!warps[warp].runnable) {
    if (warps[warp].collecting) misuse("in " + kernel->name + ", " + warps[warp].why_stuck());
    runnable_warps &= ~(1u << warp);
    if (!runnable_warps && !pass_barrier()) return false;
  }
  unsigned random = dice();
  if (yielded || !warps[warp].runnable || random % TURNS_PER_WARP == 0)
    warp = next_bit(runnable_warps, dice() % (32 - __builtin_clz(runnable_warps)), false);
  first_lane = (random >> 8) % WARP, descends = random >> 16 & 1;
  turn = warps[warp].runnable, yielded = false;
  return true;
}

// No thread is runnable. False if that is because all have ended.
bool Block::pass_barrier() {
  Lanes waiting = 0, ended = 0;
  for (unsigned each = 0; each * WARP < threads.x; each++) {
    waiting |= warps[each].at_barrier, ended |= warps[each].ended;
    warps[each].runnable = std::exchange(warps[each].at_barrier, 0);
    runnable_warps |= uint32_t(warps[each].runnable != 0) << each;
  }
  if (!waiting) return false;
  if (ended) misuse("in " + kernel->name + ", some threads of a block ended while others wait at a barrier");
  any = std::exchange(any_so_far, false);
  watcher->block_barrier();
  warp = dice() % ((threads.x + WARP - 1) / WARP);
  return true;
}

int Block::wait_at_barrier(int predicate) {
  any_so_far |= predicate != 0;
  stop(&Warp::at_barrier);
  return any;
}

uint64_t Block::wait_for_warp(const Request& request) {
  Warp& own = warps[warp];
  unsigned lane = thread.x % WARP;
  if (!is_valid(request, lane)) misuse("in " + kernel->name + ", " + why_invalid(request, lane));
  if (own.arrive(lane, request)) {
    if (request.intrinsic == sim::SYNC_WARP) watcher->warp_barrier(warp, request.mask);
    if (request.mask == first_lanes(WARP)) watcher->converge(warp);
  }
  pause();
  return own.results[lane];
}
