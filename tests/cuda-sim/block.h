// CUDA's execution model for one block at a time, on one host thread. Each thread of the block is a fiber, which runs
// until a barrier, a warp intrinsic, a sleep or, now and then, an atomic. Warps take turns in random order, and so do
// the lanes of a warp.
#pragma once

#include <cstdint>
#include <random>

#include "warp.h"

const unsigned MAX_THREADS = 1024;

// Is told what the threads of a block do.
struct Watcher {
  virtual ~Watcher() = default;
  virtual void begin_block() {}
  virtual void end_block() {}
  // `__syncthreads` or `__syncwarp` lets its threads go.
  virtual void block_barrier() {}
  virtual void warp_barrier(unsigned /* warp */, Lanes) {}
  // All 32 lanes have met in an intrinsic.
  virtual void converge(unsigned /* warp */) {}
  virtual void resume(unsigned /* thread */) {}
  // Each lane of the warp has had a turn. Those in `runnable` wait for nothing.
  virtual void end_turn(unsigned /* warp */, Lanes /* runnable */) {}
};

class Block : public sim::Machine {
 public:
  explicit Block(decltype(observe) observer);
  // Runs block `index` of a grid to its end.
  void run(const Kernel& kernel, Grid grid, unsigned index, void** params, Watcher& watcher);
  // Lets other threads run before the running one goes on.
  void yield();

 private:
  // The buffer of `__builtin_setjmp`.
  typedef void* Paused[5];

  void add_fiber();
  void pause();
  void stop(Lanes Warp::*reason);
  bool choose_warp();
  bool pass_barrier();
  int wait_at_barrier(int predicate);
  uint64_t wait_for_warp(const Request& request);

  const Kernel* kernel = nullptr;
  void** params = nullptr;
  Watcher* watcher = nullptr;
  Paused host, fibers[MAX_THREADS];
  unsigned fiber_count = 0;
  Warp warps[MAX_THREADS / WARP];
  // One bit for each warp that has a runnable lane.
  uint32_t runnable_warps = 0;
  // The warp whose turn it is, the lanes that are still to run in it, and their order.
  unsigned warp = 0, first_lane = 0;
  Lanes turn = 0;
  bool descends = false, yielded = false;
  // For `__syncthreads_or`: what the threads at the barrier have given, and what the last barrier gave.
  bool any_so_far = false, any = false;
  std::minstd_rand dice{1};
};
