// Watches the memory accesses of one launch. It counts atomics, and with CUDA_SIM_RACES it looks for data races.
//
// Races are found with vector clocks. Each byte remembers its last write. An access races with that write if it is by
// another thread, if one of the two is not atomic, and if no barrier and no pair of a release and an acquire lies
// between them. A write is not compared with earlier reads, but threads run in shuffled order, so such a pair soon
// occurs the other way round.
#include <algorithm>
#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "warp.h"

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

struct Launch {
  const Kernel* kernel;
  const sim::Machine* machine;
  bool counts, finds_races;
  std::unordered_map<const void*, size_t> atomics;
  History device, shared;
  // One for each thread of the running block.
  std::vector<Clock> clocks;
};
auto& launch = *new Launch;

unsigned grid_thread(unsigned thread) { return launch.machine->block.x * launch.machine->threads.x + thread; }

void join(Clock& into, const Clock& from) {
  std::transform(into.begin(), into.end(), from.begin(), into.begin(), [](auto a, auto b) { return std::max(a, b); });
}

void look_for_race(History& history, const char* at, size_t bytes, unsigned flags) {
  unsigned thread = grid_thread(launch.machine->thread.x), block = launch.machine->block.x;
  Clock& clock = launch.clocks[launch.machine->thread.x];
  bool atomic = flags & sim::ATOMIC, block_scope = flags & sim::BLOCK_SCOPE;
  if (auto found = history.releases.find(at); flags & sim::ACQUIRES && found != history.releases.end()) {
    const Release& release = found->second;
    if (release.block == block || !(block_scope || release.block_scope)) join(clock, release.clock);
  }
  for (size_t byte = (size_t)at; byte < (size_t)at + bytes; byte++) {
    Write& last = history.writes[byte / PAGE][byte % PAGE];
    if (last.step > clock[last.thread] && !(atomic && last.atomic))
      misuse("a data race in " + launch.kernel->name + ": thread " + std::to_string(thread) +
             (flags & sim::WRITES ? " writes" : " reads") + " what thread " + std::to_string(last.thread) + " wrote");
    if (flags & sim::WRITES) last = {thread, clock[thread], atomic};
  }
  if (flags & sim::RELEASES) history.releases[at] = {clock, block, block_scope}, clock[thread]++;
}
}  // namespace

void watch_launch(const Kernel& kernel, const sim::Machine& machine) {
  launch = {&kernel, &machine, getenv("CUDA_SIM_LOG") != nullptr, setting("CUDA_SIM_RACES", 0) != 0, {}, {}, {}, {}};
}

void watch_block() {
  if (!launch.finds_races) return;
  unsigned threads = launch.machine->threads.x;
  launch.shared = {};
  launch.clocks.assign(threads, Clock(launch.machine->blocks.x * threads));
  for (unsigned thread = 0; thread < threads; thread++) launch.clocks[thread][grid_thread(thread)] = 1;
}

void watch_barrier() {
  if (!launch.finds_races) return;
  Clock all = launch.clocks[0];
  for (const Clock& clock : launch.clocks) join(all, clock);
  for (unsigned thread = 0; thread < launch.clocks.size(); thread++) (launch.clocks[thread] = all)[grid_thread(thread)]++;
}

void watch_warp_barrier(unsigned warp, Lanes lanes) {
  if (!launch.finds_races) return;
  Clock all(launch.clocks[0].size());
  FOR_LANES(lane, lanes) join(all, launch.clocks[warp * WARP + lane]);
  FOR_LANES(lane, lanes) (launch.clocks[warp * WARP + lane] = all)[grid_thread(warp * WARP + lane)]++;
}

void watch_access(const void* address, unsigned long bytes, unsigned flags) {
  const char* at = (const char*)address;
  bool shared = at >= launch.kernel->shared.start && at < launch.kernel->shared.end;
  if (launch.counts && !shared && flags & sim::ATOMIC && flags & sim::READS && flags & sim::WRITES) launch.atomics[at]++;
  if (launch.finds_races && (shared || is_device_memory(at)))
    look_for_race(shared ? launch.shared : launch.device, at, bytes, flags);
}

void end_watch() {
  size_t most = 0;
  for (auto [_, count] : launch.atomics) most = std::max(most, count);
  log("atomics", launch.kernel->device, std::to_string(most));
}
