// Counts a launch's atomics: the operations that both read and write.
#pragma once

#include <unordered_map>

#include "sim.h"

// Each `busiest` is the most on one address. In shared memory, that is within one block.
struct AtomicCounts {
  size_t global, busiest_global, shared, busiest_shared;
  void log(int device) const;
};

class Atomics {
 public:
  void observe(const void* at, unsigned flags);
  void end_block();
  // Takes in those of other blocks of the same launch.
  void add(const Atomics& other);
  AtomicCounts counts() const;

 private:
  std::unordered_map<const void*, size_t> global, in_block;
  size_t shared = 0, busiest_shared = 0;
};
