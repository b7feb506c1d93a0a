#include "atomics.h"

#include <algorithm>

void AtomicCounts::log(int device) const {
  ::log("atomics", device, busiest_global);
  ::log("global_atomics", device, global);
  ::log("busiest_shared_atomics", device, busiest_shared);
  ::log("shared_atomics", device, shared);
}

void Atomics::observe(const void* at, unsigned flags) {
  if (is_logging() && flags & sim::READS && flags & sim::WRITES) (is_device_memory(at) ? global : in_block)[at]++;
}

void Atomics::end_block() {
  for (auto [_, count] : in_block) shared += count, busiest_shared = std::max(busiest_shared, count);
  in_block.clear();
}

void Atomics::add(const Atomics& other) {
  for (auto [at, count] : other.global) global[at] += count;
  shared += other.shared, busiest_shared = std::max(busiest_shared, other.busiest_shared);
}

AtomicCounts Atomics::counts() const {
  AtomicCounts counts = {0, 0, shared, busiest_shared};
  for (auto [_, count] : global) counts.global += count, counts.busiest_global = std::max(counts.busiest_global, count);
  return counts;
}
