// What watches a launch that runs in this process.
#pragma once

#include <memory>

#include "block.h"

struct AccessWatcher : Watcher {
  // Kernels report each atomic access, and in some modes each plain one too.
  virtual void access(const char* /* at */, size_t /* bytes */, unsigned /* flags */) {}
  // With CUDA_SIM_COUNT, they also report where they are.
  virtual void enter_function() {}
  virtual void enter_basic_block(const void* /* code */) {}
  virtual void leave_function() {}
  virtual void end_launch() {}
};

std::unique_ptr<AccessWatcher> watch_for_races(const Kernel& kernel, const Block& block);
std::unique_ptr<AccessWatcher> count_traffic(const Kernel& kernel, Block& block);

// That of the launch that this thread is running, or null.
extern __thread __attribute__((tls_model("initial-exec"))) AccessWatcher* watcher;
