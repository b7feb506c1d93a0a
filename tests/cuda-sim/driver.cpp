// Stands in for libcuda: devices, contexts, streams and launches.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "sim.h"

std::mutex device_lock;

size_t setting(const char* name, size_t otherwise) {
  const char* text = getenv(name);
  return text ? strtoull(text, nullptr, 10) : otherwise;
}

void misuse(const std::string& what) {
  fprintf(stderr, "cuda-sim: %s\n", what.c_str());
  abort();
}

namespace {
typedef std::vector<std::function<void()>> Queue;
auto& queues = *new std::map<void*, Queue>;
thread_local void* current_context;
size_t launches, streams;
// As on a real device, a failed launch spoils the context for good.
int sticky_error;

int devices() { return setting("CUDA_SIM_DEVICES", 1); }

int drain(void* stream) {
  DeviceAccess access;
  for (auto& work : queues[stream]) work();
  queues.erase(stream);
  return sticky_error;
}
}  // namespace

int enqueue(void* stream, std::function<void()> work) {
  if (!current_context) return INVALID_CONTEXT;
  queues[stream].push_back(std::move(work));
  return SUCCESS;
}

extern "C" {
int cuInit(unsigned) { return devices() ? SUCCESS : NO_DEVICE; }
int cuDriverGetVersion(int* version) { return *version = 12000, SUCCESS; }
int cuGetErrorString(int, const char** text) { return *text = "a simulated error", SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = devices(), SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, ordinal < devices() ? SUCCESS : INVALID_DEVICE; }
int cuDeviceGetName(char* name, int size, int) { return snprintf(name, size, "Swathe simulator"), SUCCESS; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = memory_size(), SUCCESS; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  enum { MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MEMORY_POOLS = 115 };
  switch (attribute) {
    case MULTIPROCESSORS: return *value = 1, SUCCESS;
    case CAPABILITY_MAJOR: return *value = 9, SUCCESS;
    case CAPABILITY_MINOR: return *value = 0, SUCCESS;
    case MEMORY_POOLS: return *value = 1, SUCCESS;
    default: misuse("attribute " + std::to_string(attribute) + " is not simulated");
  }
}

int cuDevicePrimaryCtxRetain(size_t* context, int device) { return *context = device + 1, SUCCESS; }
int cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
int cuCtxGetCurrent(void** context) { return *context = current_context, SUCCESS; }
int cuCtxSetCurrent(void* context) { return current_context = context, SUCCESS; }

int cuStreamCreate(size_t* stream, unsigned) {
  std::lock_guard lock(device_lock);
  *stream = 16 + streams++;
  return current_context ? sticky_error : INVALID_CONTEXT;
}

int cuStreamSynchronize(void* stream) {
  std::lock_guard lock(device_lock);
  return drain(stream);
}

int cuStreamDestroy_v2(void* stream) { return cuStreamSynchronize(stream); }

int cuLaunchKernel(Kernel* kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                   unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void* stream, void** params, void**) {
  if (!blocks || !threads || threads > 1024) return INVALID_VALUE;
  if (blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes)
    misuse("only one dimension and static shared memory are simulated");
  std::vector<std::string> copies;
  for (const unsigned* size = kernel->sizes(); *size; size++) copies.emplace_back((char*)params[copies.size()], *size);

  std::lock_guard lock(device_lock);
  bool fails = ++launches == setting("CUDA_SIM_FAIL_LAUNCH", 0);
  return enqueue(stream, [=]() mutable {
    if (fails) sticky_error = LAUNCH_FAILED;
    if (sticky_error) return;
    std::vector<void*> pointers;
    for (std::string& copy : copies) pointers.push_back(copy.data());
    run_grid(*kernel, blocks, threads, pointers.data());
  });
}
}
