// CUDA's execution model on one host thread. Blocks run one after another. Each thread of a block is a fiber, which
// runs until a barrier or, now and then, an atomic. Fibers resume in shuffled order.
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "sim.h"

namespace {
const size_t STACK_BYTES = 128 << 10;
// A switch at every atomic would find the same faults, several times slower.
const unsigned ATOMICS_PER_SWITCH = 4;

enum State { RUNNABLE, AT_BARRIER, DONE };
struct Fiber {
  ucontext_t context;
  State state;
  std::unique_ptr<char[]> stack{new char[STACK_BYTES]};
};

auto& fibers = *new std::vector<Fiber>;
ucontext_t scheduler;
std::minstd_rand dice(1);
sim::Machine machine;
sim::Entry entry;
void** arguments;

void pause(State state) {
  Fiber& fiber = fibers[machine.thread.x];
  fiber.state = state;
  swapcontext(&fiber.context, &scheduler);
}

void start(Fiber& fiber) {
  getcontext(&fiber.context);
  fiber.context.uc_stack.ss_sp = fiber.stack.get();
  fiber.context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&fiber.context, [] { entry(&machine, arguments), pause(DONE); }, 0);
  fiber.state = RUNNABLE;
}

void run_block(unsigned threads) {
  std::for_each_n(fibers.begin(), threads, start);
  std::vector<unsigned> order(threads);
  std::iota(order.begin(), order.end(), 0);
  auto count = [&](State state) {
    return (unsigned)std::count_if(order.begin(), order.end(), [&](unsigned i) { return fibers[i].state == state; });
  };
  while (count(DONE) < threads) {
    std::shuffle(order.begin(), order.end(), dice);
    for (unsigned thread : order)
      if (fibers[thread].state == RUNNABLE) machine.thread.x = thread, swapcontext(&scheduler, &fibers[thread].context);
    if (count(RUNNABLE) || !count(AT_BARRIER)) continue;
    if (count(DONE)) misuse("some threads of a block ended while others wait at a barrier");
    for (unsigned thread : order) fibers[thread].state = RUNNABLE;
  }
}
}  // namespace

void run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, void** params) {
  if (fibers.size() < threads) fibers.resize(threads);
  entry = kernel.entry, arguments = params;
  machine = {{0}, {0}, {threads}, {blocks}, [] { pause(AT_BARRIER); }, [] {
    if (dice() % (2 * ATOMICS_PER_SWITCH) == 0) pause(RUNNABLE);
  }};
  for (; machine.block.x < blocks; machine.block.x++) kernel.spoil_shared(), run_block(threads);
}
