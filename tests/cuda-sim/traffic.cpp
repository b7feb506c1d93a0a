// Counts the requests that a launch's warps would make of device memory.
//
// Lanes run one at a time here, so each leaves a trace of its basic blocks and accesses, and the traces of a warp are
// then stepped through together. At each step the lanes that are deepest in calls, and then earliest in the code, go
// on. So lanes that have branched apart meet again after the branch or the loop, as a compiler makes them. The accesses
// of one step are one request. No cache is modelled: a sector counts once for each request that touches it.
#include <algorithm>

#include "watchers.h"

namespace {
const size_t SECTOR = 32, WIDEST = 16;
// A lane lets the others catch up after this many steps, which keeps the traces short.
const size_t STEPS_PER_TURN = 512;
const size_t STEPS_AT_ONCE = 32;

// The lower of two places goes first. The high half falls with each call, and the low half rises through the code.
typedef uint64_t Place;
const Place ONE_CALL = Place{1} << 32, END_OF_FUNCTION = ONE_CALL - 1, OUTERMOST = Place{1} << 48, NOWHERE = ~Place{0};

struct Step {
  Place place;
  // Of an access. Another step has no bytes.
  uint64_t address : 48, bytes : 8, flags : 8;
};

struct Trace {
  std::vector<Step> steps;
  // How many of the steps have been counted.
  size_t done = 0;
  Place place = OUTERMOST;
  std::vector<Place> callers;

  const Step* rest() const { return steps.data() + done; }
  Place next() const { return done < steps.size() ? steps[done].place : NOWHERE; }
};

class Traffic : public AccessWatcher {
 public:
  Traffic(const Kernel& kernel, Block& block) : kernel(kernel), block(block) {}

  void resume(unsigned thread) override { running = &traces[thread]; }

  void enter_function() override { running->callers.push_back(running->place), running->place -= ONE_CALL; }

  void enter_basic_block(const void* code) override {
    // A module's code lies below its shared memory, and within 4 GB of it.
    running->place = (running->place & ~END_OF_FUNCTION) | uint32_t((const char*)code - kernel.shared.start);
    record({running->place, 0, 0, 0});
  }

  void leave_function() override {
    record({running->place | END_OF_FUNCTION, 0, 0, 0});
    running->place = running->callers.back(), running->callers.pop_back();
  }

  void access(const char* at, size_t bytes, unsigned flags) override {
    // One pointer may lead some lanes to device memory and others not, so each access moves the place on.
    running->place++;
    if (is_device_memory(at)) record({running->place, uint64_t(at), bytes, flags});
  }

  void end_turn(unsigned warp, Lanes runnable) override {
    Trace* lanes = &traces[warp * WARP];
    while (advance(lanes, runnable)) {}
    for (Trace* lane = lanes; lane < lanes + WARP; lane++)
      if (2 * lane->done >= lane->steps.size())
        lane->steps.erase(lane->steps.begin(), lane->steps.begin() + std::exchange(lane->done, 0));
  }

  void converge(unsigned warp) override { end_turn(warp, 0); }

  void end_launch() override {
    log("sectors_loaded", kernel.device, sectors_loaded);
    log("sectors_stored", kernel.device, sectors_stored);
    for (size_t width = 1; width <= WIDEST; width *= 2)
      log("bytes_loaded_by_" + std::to_string(width), kernel.device, bytes_loaded[width]);
    log("requests", kernel.device, requests);
    log("active_lanes", kernel.device, active_lanes);
  }

 private:
  void record(Step step) {
    running->steps.push_back(step);
    if (running->steps.size() % STEPS_PER_TURN == 0) block.yield();
  }

  // Steps the lanes that go first, for as long as they stay together and ahead of the rest. False if all is counted, or
  // if it cannot be known yet where a lane goes next.
  bool advance(Trace* lanes, Lanes runnable) {
    Place first = NOWHERE, second = NOWHERE;
    Lanes active = 0;
    for (unsigned lane = 0; lane < WARP; lane++) {
      Place next = lanes[lane].next();
      if (next == NOWHERE && runnable & lane_bit(lane)) return false;
      if (next < first) second = std::exchange(first, next), active = 0;
      if (next == first) active |= lane_bit(lane);
      else second = std::min(second, next);
    }
    if (first == NOWHERE) return false;
    const Step* leader = lanes[__builtin_ctz(active)].rest();
    size_t together = STEPS_AT_ONCE;
    FOR_LANES(lane, active) {
      const Step* own = lanes[lane].rest();
      size_t most = std::min(together, lanes[lane].steps.size() - lanes[lane].done);
      for (together = 1; together < most && own[together].place == leader[together].place && own[together].place < second;) together++;
    }
    for (size_t step = 0; step < together; step++)
      if (leader[step].bytes) count(lanes, active, step);
    FOR_LANES(lane, active) lanes[lane].done += together;
    return true;
  }

  // An atomic that reads and writes is done beside the memory, so it loads and stores no sector.
  void count(const Trace* lanes, Lanes active, size_t step) {
    size_t touched[2 * WARP], *end = touched;
    Step access = {};
    FOR_LANES(lane, active) {
      access = lanes[lane].rest()[step];
      for (size_t sector = access.address / SECTOR; sector * SECTOR < size_t(access.address) + access.bytes; sector++)
        if (end == touched || end[-1] != sector) *end++ = sector;
    }
    std::sort(touched, end);
    size_t sectors = std::unique(touched, end) - touched, taking_part = __builtin_popcount(active);
    requests++, active_lanes += taking_part;
    if (!(access.flags & sim::WRITES)) sectors_loaded += sectors, bytes_loaded[access.bytes] += taking_part * access.bytes;
    if (!(access.flags & sim::READS)) sectors_stored += sectors;
  }

  const Kernel& kernel;
  Block& block;
  Trace traces[MAX_THREADS], *running = nullptr;
  size_t sectors_loaded = 0, sectors_stored = 0, bytes_loaded[WIDEST + 1] = {}, requests = 0, active_lanes = 0;
};
}  // namespace

std::unique_ptr<AccessWatcher> count_traffic(const Kernel& kernel, Block& block) {
  return std::make_unique<Traffic>(kernel, block);
}
