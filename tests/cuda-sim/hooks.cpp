// The functions that g++ calls from instrumented kernels. They take the place of the sanitizers' libraries.
#include "watchers.h"

#define HOOKS(bytes) \
  void __tsan_read##bytes(const char* at) { watcher->access(at, bytes, sim::READS); } \
  void __tsan_write##bytes(const char* at) { watcher->access(at, bytes, sim::WRITES); }

namespace {
// g++ reports a copy as a range if it is not one aligned word. How it is aligned is not known, so it is taken for words
// of at most 8 bytes.
void access_range(const char* at, size_t bytes, unsigned flags) {
  size_t word = std::min<size_t>(bytes & -bytes, 8);
  for (size_t offset = 0; offset < bytes; offset += word) watcher->access(at + offset, word, flags);
}
}  // namespace

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(const char* at, size_t bytes) { access_range(at, bytes, sim::READS); }
void __tsan_write_range(const char* at, size_t bytes) { access_range(at, bytes, sim::WRITES); }
// A module's constructor calls these too, outside any launch.
void __tsan_func_entry(void*) { if (watcher) watcher->enter_function(); }
void __tsan_func_exit() { if (watcher) watcher->leave_function(); }
void __sanitizer_cov_trace_pc() { if (watcher) watcher->enter_basic_block(__builtin_return_address(0)); }
}
