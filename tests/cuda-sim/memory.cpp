// Device memory. It starts as garbage, lies between a canary and a guard page, and is closed to everything but the
// copies and kernels of its own device. It comes from pools, which keep what is freed, as the driver's do.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <list>
#include <map>
#include <utility>

#include "sim.h"

namespace {
// `reserved` is what the pool has taken from the device, and `used` the part of it that is allocated.
struct Pool {
  int device;
  size_t threshold, reserved, used;
};

struct Allocation {
  Pages pages;
  size_t bytes;
  int device;
  Pool* pool;
  // What is allocated during a replay has no pages, unless it outlives that.
  bool is_mapped;
};
auto& pools = *new std::list<Pool>;
auto& allocations = *new std::map<char*, Allocation>;
auto& pinned = *new std::map<const char*, size_t>;
auto& used = *new std::map<int, size_t>;

size_t reserved(int device) {
  size_t bytes = 0;
  for (Pool& pool : pools) bytes += pool.device == device ? pool.reserved : 0;
  return bytes;
}

size_t free_memory(int device) { return memory_size() - setting("CUDA_SIM_TAKEN", 0) - reserved(device); }

void reserve(Pool& pool, size_t bytes) {
  if (bytes != pool.reserved) pool.reserved = bytes, log("reserved", pool.device, reserved(pool.device));
}

void shrink(Pool& pool, size_t keep) { reserve(pool, std::clamp(keep, pool.used, pool.reserved)); }

void protect(int device, int access) {
  for (auto& [_, allocation] : allocations) {
    if (allocation.device != device) continue;
    if (!std::exchange(allocation.is_mapped, true)) map(allocation.pages);
    mprotect(allocation.pages.start, allocation.pages.bytes, access);
  }
}

void check(char* at, size_t bytes, int device) {
  auto after = allocations.upper_bound(at);
  if (after == allocations.begin() || at + bytes > std::prev(after)->first + std::prev(after)->second.bytes)
    misuse("a copy reaches outside its allocation");
  if (std::prev(after)->second.device != device) misuse("a copy reaches into another device");
}

bool is_pinned(const char* at, size_t bytes) {
  auto after = pinned.upper_bound(at);
  return after != pinned.begin() && at + bytes <= std::prev(after)->first + std::prev(after)->second;
}

void release(char* at) {
  auto found = allocations.find(at);
  if (found == allocations.end()) misuse("memory is freed that was not allocated");
  auto [pages, bytes, device, pool, is_mapped] = found->second;
  if (is_mapped) {
    mprotect(pages.start, PAGE, PROT_READ);
    if (std::count(pages.start, at, GARBAGE) != at - pages.start) misuse("something was written before the start of an allocation");
    unmap(pages);
  }
  return_addresses(pages);
  allocations.erase(found);
  pool->used -= bytes;
  log("memory", device, used[device] -= bytes);
}

// The file holds how many allocations are to succeed, and how many are to fail after those. Each one counts itself off.
bool is_to_fail() {
  const char* path = getenv("CUDA_SIM_FAIL_ALLOCATIONS");
  size_t good = 0, bad = 0;
  if (!path || !(std::ifstream(path) >> good >> bad) || !bad) return false;
  std::ofstream(path) << (good ? good - 1 : 0) << " " << (good ? bad : bad - 1);
  return !good;
}
}  // namespace

DeviceAccess::DeviceAccess(int device) : device(device) { protect(device, PROT_READ | PROT_WRITE); }
DeviceAccess::~DeviceAccess() { protect(device, PROT_NONE); }

size_t memory_size() { return setting("CUDA_SIM_MEMORY", size_t{1} << 30); }

std::vector<Pages> pages_of(int device) {
  std::vector<Pages> pages;
  for (auto& [_, allocation] : allocations)
    if (allocation.device == device) pages.push_back(allocation.pages);
  return pages;
}

void shrink_pools_to_thresholds() {
  for (Pool& pool : pools) shrink(pool, pool.threshold);
}

extern "C" {
int cuMemGetInfo_v2(size_t* free, size_t* total) {
  LockedCall call;
  if (current_device() < 0) return INVALID_CONTEXT;
  return *free = free_memory(current_device()), *total = memory_size(), SUCCESS;
}

// `properties` starts with the allocation's type, the types of handle, the type of location, and the device.
int cuMemPoolCreate(Pool** pool, const int* properties) {
  enum { PINNED = 1, ON_A_DEVICE = 1 };
  if (properties[0] != PINNED || properties[1] || properties[2] != ON_A_DEVICE) return INVALID_VALUE;
  LockedCall call;
  return *pool = &pools.emplace_back(Pool{properties[3], 0, 0, 0}), SUCCESS;
}

int cuMemPoolDestroy(Pool* pool) {
  LockedCall call;
  return pool->threshold = 0, shrink(*pool, 0), SUCCESS;
}

int cuMemPoolSetAttribute(Pool* pool, int attribute, size_t* value) {
  if (attribute != 4) misuse("of a pool's attributes, only the release threshold can be set");
  LockedCall call;
  return pool->threshold = *value, SUCCESS;
}

int cuMemPoolGetAttribute(Pool* pool, int attribute, size_t* value) {
  if (attribute != 5) misuse("of a pool's attributes, only the reserved memory can be read");
  LockedCall call;
  return *value = pool->reserved, SUCCESS;
}

int cuMemPoolTrimTo(Pool* pool, size_t keep) {
  LockedCall call;
  return shrink(*pool, keep), SUCCESS;
}

int cuMemAllocFromPoolAsync(char** out, size_t bytes, Pool* pool, void* stream) {
  LockedCall call;
  int device = device_of(stream);
  if (!bytes) return INVALID_VALUE;
  if (pool->device != device) misuse("a pool is used on another device");
  if (is_to_fail() || pool->used + bytes > pool->reserved + free_memory(device)) return OUT_OF_MEMORY;
  Pages pages = take_addresses(bytes);
  bool is_mapped = !is_replaying();
  if (is_mapped) map(pages);
  // An array's size is a multiple of its alignment, so it can end exactly at the guard.
  *out = pages.start + pages.bytes - bytes;
  allocations[*out] = {pages, bytes, device, pool, is_mapped};
  pool->used += bytes;
  reserve(*pool, std::max(pool->reserved, pool->used));
  log("memory", device, used[device] += bytes);
  return SUCCESS;
}

// As early as the driver may, so that work on another stream that still needs the memory finds it gone.
int cuMemFreeAsync(char* at, void* stream) {
  LockedCall call;
  if (allocations.count(at) && allocations[at].device != device_of(stream)) misuse("memory is freed on another device");
  return is_idle(stream) || is_replaying() ? (release(at), SUCCESS) : enqueue(stream, [=] { release(at); });
}

int cuMemHostAlloc(char** out, size_t bytes, unsigned) {
  LockedCall call;
  if (current_device() < 0) return INVALID_CONTEXT;
  pinned[*out = (char*)malloc(bytes)] = bytes;
  return SUCCESS;
}

int cuMemFreeHost(char* at) {
  LockedCall call;
  if (!pinned.erase(at)) misuse("pinned memory is freed that was not allocated");
  return free(at), SUCCESS;
}

int cuMemsetD8Async(char* at, unsigned char value, size_t bytes, void* stream) {
  LockedCall call;
  return enqueue(stream, [=, device = device_of(stream)] { check(at, bytes, device), memset(at, value, bytes); });
}

// Pinned memory is read or written only when the copy happens. Swathe copies no other kind, which would not overlap.
int cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes, void* stream) {
  LockedCall call;
  return enqueue(stream, [=, device = device_of(stream)] {
    if (!is_pinned(from, bytes)) misuse("a copy is from memory that is not pinned");
    check(to, bytes, device), memcpy(to, from, bytes);
  });
}

int cuMemcpyDtoHAsync_v2(char* to, char* from, size_t bytes, void* stream) {
  LockedCall call;
  return enqueue(stream, [=, device = device_of(stream), recording = tape_download(to, bytes)] {
    if (!is_pinned(to, bytes)) misuse("a copy is to memory that is not pinned");
    check(from, bytes, device), memcpy(to, from, bytes);
    if (recording) memcpy(recording, from, bytes);
  });
}

int cuMemcpyDtoDAsync_v2(char* to, char* from, size_t bytes, void* stream) {
  LockedCall call;
  return enqueue(stream, [=, device = device_of(stream)] {
    check(to, bytes, device), check(from, bytes, device), memcpy(to, from, bytes);
  });
}

int cuMemcpyPeerAsync(char* to, size_t to_context, char* from, size_t from_context, size_t bytes, void* stream) {
  LockedCall call;
  if (device_of(stream) != int(to_context) - 1 || to_context == from_context)
    misuse("only a copy from another device to the stream's own is simulated");
  return enqueue(stream, [=] {
    DeviceAccess access(from_context - 1);
    check(to, bytes, to_context - 1), check(from, bytes, from_context - 1), memcpy(to, from, bytes);
  });
}
}
