// Looks for data races with vector clocks. Unlike ThreadSanitizer, it tells every block from every other, and knows
// the scope of an acquire or a release.
//
// Each byte remembers its last write. An access races with that write if it is by another thread, if one of the two is
// not atomic, and if no barrier and no pair of a release and an acquire lies between them. A write is not compared with
// earlier reads, but threads run in shuffled order, so such a pair soon occurs the other way round.
#include <algorithm>
#include <array>
#include <unordered_map>

#include "watchers.h"

namespace {
// For each thread of the grid, the last of its steps that is known to have happened.
typedef std::vector<uint32_t> Clock;

// A step of 0 means that the byte has not been written in this launch.
struct Write {
  uint32_t thread, step;
  bool atomic;
};

struct Release {
  Clock clock;
  unsigned block;
  bool block_scope;
};

struct History {
  std::unordered_map<size_t, std::array<Write, PAGE>> writes;
  std::unordered_map<const void*, Release> releases;
};

void join(Clock& into, const Clock& from) {
  std::transform(into.begin(), into.end(), from.begin(), into.begin(), [](auto a, auto b) { return std::max(a, b); });
}

class Races : public AccessWatcher {
 public:
  Races(const Kernel& kernel, const sim::Machine& machine) : kernel(kernel), machine(machine) {}

  void begin_block() override {
    shared = {};
    clocks.assign(machine.threads.x, Clock(machine.blocks.x * machine.threads.x));
    for (unsigned thread = 0; thread < clocks.size(); thread++) clocks[thread][grid_thread(thread)] = 1;
  }

  void block_barrier() override {
    Clock all = clocks[0];
    for (const Clock& clock : clocks) join(all, clock);
    for (unsigned thread = 0; thread < clocks.size(); thread++) (clocks[thread] = all)[grid_thread(thread)]++;
  }

  void warp_barrier(unsigned warp, Lanes lanes) override {
    Clock all(clocks[0].size());
    FOR_LANES(lane, lanes) join(all, clocks[warp * WARP + lane]);
    FOR_LANES(lane, lanes) (clocks[warp * WARP + lane] = all)[grid_thread(warp * WARP + lane)]++;
  }

  void access(const char* at, size_t bytes, unsigned flags) override {
    if (at >= kernel.shared.start && at < kernel.shared.end) look_for_race(shared, at, bytes, flags);
    if (is_device_memory(at)) look_for_race(device, at, bytes, flags);
  }

 private:
  unsigned grid_thread(unsigned thread) const { return machine.block.x * machine.threads.x + thread; }

  void look_for_race(History& history, const char* at, size_t bytes, unsigned flags) {
    unsigned thread = grid_thread(machine.thread.x), block = machine.block.x;
    Clock& clock = clocks[machine.thread.x];
    bool atomic = flags & sim::ATOMIC, block_scope = flags & sim::BLOCK_SCOPE;
    if (auto found = history.releases.find(at); flags & sim::ACQUIRES && found != history.releases.end()) {
      const Release& release = found->second;
      if (release.block == block || !(block_scope || release.block_scope)) join(clock, release.clock);
    }
    for (size_t byte = (size_t)at; byte < (size_t)at + bytes; byte++) {
      Write& last = history.writes[byte / PAGE][byte % PAGE];
      if (last.step > clock[last.thread] && !(atomic && last.atomic))
        misuse("a data race in " + kernel.name + ": thread " + std::to_string(thread) +
               (flags & sim::WRITES ? " writes" : " reads") + " what thread " + std::to_string(last.thread) + " wrote");
      if (flags & sim::WRITES) last = {thread, clock[thread], atomic};
    }
    if (flags & sim::RELEASES) history.releases[at] = {clock, block, block_scope}, clock[thread]++;
  }

  const Kernel& kernel;
  const sim::Machine& machine;
  History device, shared;
  // One for each thread of the running block.
  std::vector<Clock> clocks;
};
}  // namespace

std::unique_ptr<AccessWatcher> watch_for_races(const Kernel& kernel, const Block& block) {
  return std::make_unique<Races>(kernel, block);
}
