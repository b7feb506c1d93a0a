// Runs a launch, and logs its counts. In this process, blocks run one after another.
#include "atomics.h"
#include "runner.h"
#include "watchers.h"

__thread __attribute__((tls_model("initial-exec"))) AccessWatcher* watcher;

namespace {
Atomics* atomics;

void observe_atomic(sim::Machine*, const void* at, unsigned long bytes, unsigned flags) {
  atomics->observe(at, flags);
  watcher->access((const char*)at, bytes, flags);
}

AtomicCounts run_here(const Kernel& kernel, Grid grid, Params& params) {
  static Block& block = *new Block(observe_atomic);
  std::vector<void*> pointers;
  for (std::string& param : params) pointers.push_back(param.data());
  auto watching = mode() == Mode::RACES   ? watch_for_races(kernel, block)
                  : mode() == Mode::COUNT ? count_traffic(kernel, block)
                                          : std::make_unique<AccessWatcher>();
  Atomics counted;
  watcher = watching.get(), atomics = &counted;
  for (unsigned index = 0; index < grid.blocks; index++)
    block.run(kernel, grid, index, pointers.data(), *watcher), counted.end_block();
  std::exchange(watcher, nullptr)->end_launch();
  return counted.counts();
}
}  // namespace

void run_grid(const Kernel& kernel, Grid grid, Params& params) {
  if (!kernel.entry) misuse("a module was unloaded too early");
  log("run", kernel.device, kernel.name + " " + kernel.module);
  (mode() == Mode::TSAN ? run_in_runner(kernel, grid, params) : run_here(kernel, grid, params)).log(kernel.device);
}
