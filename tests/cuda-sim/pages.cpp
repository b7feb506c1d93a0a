// The addresses and pages behind device memory. An address is used again as late as may be, so that a use of freed
// memory faults.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "sim.h"

namespace {
// The start and end of each range that is taken.
auto& taken = *new std::map<size_t, size_t>{{DEVICE_END, DEVICE_END}};
size_t next = DEVICE_START;
}  // namespace

Pages take_addresses(size_t bytes) {
  size_t rounded = (bytes + PAGE - 1) / PAGE * PAGE;
  for (int laps = 0; laps < 2;) {
    auto [start, end] = *taken.lower_bound(next);
    if (next + rounded + PAGE <= start) {
      Pages pages = {(char*)next, rounded};
      next = taken[next] = next + rounded + PAGE;
      return pages;
    }
    next = start == DEVICE_END ? (laps++, DEVICE_START) : end;
  }
  misuse("the addresses for device memory have run out");
}

void return_addresses(Pages pages) { taken.erase(size_t(pages.start)); }

int memory_file() {
  static const int file = [] {
    int made = memfd_create("cuda-sim", MFD_CLOEXEC);
    if (made < 0 || ftruncate(made, DEVICE_END - DEVICE_START)) misuse("cannot make a file for device memory");
    return made;
  }();
  return file;
}

void map(Pages pages) {
  bool shares = mode() == Mode::TSAN;
  int flags = MAP_FIXED_NOREPLACE | MAP_POPULATE | (shares ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS);
  size_t offset = shares ? size_t(pages.start) - DEVICE_START : 0;
  if (mmap(pages.start, pages.bytes, PROT_READ | PROT_WRITE, flags, shares ? memory_file() : -1, offset) != pages.start)
    misuse(std::string("cannot map device memory: ") + strerror(errno));
  memset(pages.start, GARBAGE, pages.bytes);
  mprotect(pages.start, pages.bytes, PROT_NONE);
}

void unmap(Pages pages) {
  if (mode() == Mode::TSAN) madvise(pages.start, pages.bytes, MADV_REMOVE);
  munmap(pages.start, pages.bytes);
}
