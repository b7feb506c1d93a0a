// Runs a grid in this process, one block after another.
#include "block.h"

namespace {
struct Watch : Watcher {
  void begin_block() override { watch_block(); }
  void block_barrier() override { watch_barrier(); }
  void warp_barrier(unsigned warp, Lanes lanes) override { watch_warp_barrier(warp, lanes); }
};
}  // namespace

void run_grid(const Kernel& kernel, Grid grid, void** params) {
  static Block& block = *new Block(watch_access);
  Watch watch;
  watch_launch(kernel, block);
  for (unsigned index = 0; index < grid.blocks; index++) block.run(kernel, grid, index, params, watch);
  end_watch();
}
