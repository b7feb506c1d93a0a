// Device memory. It starts as garbage, ends at a guard page, and is closed to the host outside copies and kernels.
#include <sys/mman.h>

#include <cstring>
#include <map>

#include "sim.h"

namespace {
const size_t PAGE = 4096;

struct Allocation {
  char* pages;
  size_t mapped, bytes;
};
auto& allocations = *new std::map<char*, Allocation>;
size_t used;

void protect(int access) {
  for (auto& [_, allocation] : allocations) mprotect(allocation.pages, allocation.mapped, access);
}

void check(char* at, size_t bytes) {
  auto after = allocations.upper_bound(at);
  if (after == allocations.begin() || at + bytes > std::prev(after)->first + std::prev(after)->second.bytes)
    misuse("a copy reaches outside its allocation");
}
}  // namespace

DeviceAccess::DeviceAccess() { protect(PROT_READ | PROT_WRITE); }
DeviceAccess::~DeviceAccess() { protect(PROT_NONE); }

size_t memory_size() { return setting("CUDA_SIM_MEMORY", size_t{1} << 30); }

extern "C" {
int cuMemAllocAsync(char** out, size_t bytes, void*) {
  std::lock_guard lock(device_lock);
  if (!bytes) return INVALID_VALUE;
  if (used + bytes > memory_size()) return OUT_OF_MEMORY;
  size_t mapped = (bytes + PAGE - 1) / PAGE * PAGE;
  char* pages = (char*)mmap(nullptr, mapped + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(pages, 0xA5, mapped);
  mprotect(pages, mapped + PAGE, PROT_NONE);
  // An array's size is a multiple of its alignment, so it can end exactly at the guard.
  *out = pages + mapped - bytes;
  allocations[*out] = {pages, mapped, bytes};
  used += bytes;
  return SUCCESS;
}

int cuMemFreeAsync(char* at, void* stream) {
  std::lock_guard lock(device_lock);
  return enqueue(stream, [=] {
    auto found = allocations.find(at);
    if (found == allocations.end()) misuse("memory is freed that was not allocated");
    munmap(found->second.pages, found->second.mapped + PAGE);
    used -= found->second.bytes;
    allocations.erase(found);
  });
}

int cuMemsetD8Async(char* at, unsigned char value, size_t bytes, void* stream) {
  std::lock_guard lock(device_lock);
  return enqueue(stream, [=] { check(at, bytes), memset(at, value, bytes); });
}

// Pageable memory is staged before the call returns.
int cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes, void* stream) {
  std::lock_guard lock(device_lock);
  return enqueue(stream, [=, staged = std::string(from, bytes)] { check(to, bytes), memcpy(to, staged.data(), bytes); });
}

int cuMemcpyDtoHAsync_v2(char* to, char* from, size_t bytes, void* stream) {
  std::lock_guard lock(device_lock);
  return enqueue(stream, [=] { check(from, bytes), memcpy(to, from, bytes); });
}
}
