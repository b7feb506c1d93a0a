// Stands in for libcuda: devices, contexts, streams, events and launches.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "sim.h"

std::atomic<size_t> calls;
std::mutex device_lock;

namespace {
struct Stream {
  int device;
  std::vector<std::function<void()>> queue;
};
// Milliseconds, or below zero until it has happened.
typedef std::shared_ptr<double> Event;

auto& streams = *new std::map<void*, Stream>;
// As on a real device, a failed launch spoils the context for good.
auto& sticky_errors = *new std::map<int, int>;
// A device's number plus one.
thread_local size_t current_context;
size_t launches, streams_made;

int devices() { return setting("CUDA_SIM_DEVICES", 1); }

Stream& find(void* stream) {
  auto found = streams.find(stream);
  if (found == streams.end()) misuse("a stream is used that does not exist");
  return found->second;
}

int drain(Stream& stream) {
  if (!stream.queue.empty()) {
    DeviceAccess access(stream.device);
    for (auto& work : stream.queue) work();
    stream.queue.clear();
  }
  return sticky_errors[stream.device];
}
}  // namespace

int device_of(void* stream) {
  if (find(stream).device != int(current_context) - 1) misuse("a stream is used outside its context");
  return find(stream).device;
}

bool is_idle(void* stream) { return find(stream).queue.empty(); }

int enqueue(void* stream, std::function<void()> work) {
  if (int error = sticky_errors[device_of(stream)]) return error;
  if (!is_replaying()) find(stream).queue.push_back(std::move(work));
  return SUCCESS;
}

extern "C" {
int cuInit(unsigned) { return calls++, devices() ? SUCCESS : NO_DEVICE; }
int cuDriverGetVersion(int* version) { return calls++, *version = 1000 * setting("CUDA_SIM_DRIVER", 12), SUCCESS; }
// Real NVRTC asks a driver for its private functions, and does without them.
int cuGetExportTable(const void**, const void*) { return NOT_FOUND; }
int cuDeviceGetCount(int* count) { return calls++, *count = devices(), SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return calls++, *device = ordinal, ordinal < devices() ? SUCCESS : INVALID_DEVICE; }
int cuDeviceGetName(char* name, int size, int) { return calls++, snprintf(name, size, "Swathe simulator"), SUCCESS; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return calls++, *bytes = memory_size(), SUCCESS; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  calls++;
  enum { MULTIPROCESSORS = 16, MEMORY_CLOCK = 36, BUS_WIDTH = 37, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MEMORY_POOLS = 115 };
  switch (attribute) {
    case MULTIPROCESSORS: return *value = setting("CUDA_SIM_MULTIPROCESSORS", 1), SUCCESS;
    case CAPABILITY_MAJOR: return *value = setting("CUDA_SIM_CAPABILITY", 90) / 10, SUCCESS;
    case CAPABILITY_MINOR: return *value = setting("CUDA_SIM_CAPABILITY", 90) % 10, SUCCESS;
    case MEMORY_CLOCK: case BUS_WIDTH: return *value = 0, SUCCESS;
    case MEMORY_POOLS: return *value = 1, SUCCESS;
    default: misuse("attribute " + std::to_string(attribute) + " is not simulated");
  }
}

int cuDevicePrimaryCtxRetain(size_t* context, int device) { return calls++, *context = device + 1, SUCCESS; }
int cuDevicePrimaryCtxRelease_v2(int) { return calls++, SUCCESS; }
int cuCtxSetCurrent(size_t context) { return calls++, current_context = context, SUCCESS; }

int cuStreamCreate(void** stream, unsigned) {
  LockedCall call;
  if (!current_context) return INVALID_CONTEXT;
  streams[*stream = (void*)(16 + streams_made++)].device = current_context - 1;
  return sticky_errors[current_context - 1];
}

int cuStreamSynchronize(void* stream) {
  LockedCall call;
  log("wait", find(stream).device, calls.exchange(0));
  int outcome = getenv("CUDA_SIM_SKIP_SYNC") ? SUCCESS : drain(find(stream));
  return shrink_pools_to_thresholds(), outcome;
}

int cuStreamDestroy_v2(void* stream) {
  LockedCall call;
  if (!getenv("CUDA_SIM_SKIP_SYNC")) drain(find(stream));
  return streams.erase(stream), SUCCESS;
}

int cuEventCreate(Event** event, unsigned) { return calls++, *event = new Event(new double(-1)), SUCCESS; }
int cuEventDestroy_v2(Event* event) { return calls++, delete event, SUCCESS; }

int cuEventRecord(Event* event, void* stream) {
  LockedCall call;
  auto happen = [time = *event] {
    *time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  if (is_replaying()) happen();
  return enqueue(stream, happen);
}

int cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  calls++;
  if (**start < 0 || **end < 0) return getenv("CUDA_SIM_SKIP_SYNC") ? SUCCESS : NOT_READY;
  return *milliseconds = **end - **start, SUCCESS;
}

int cuLaunchKernel(Kernel* kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                   unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void* stream, void** params, void**) {
  if (!blocks || !threads || threads > 1024) return INVALID_VALUE;
  if (blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes)
    misuse("only one dimension and static shared memory are simulated");
  Params copies;
  for (const unsigned* size = kernel->sizes(); *size; size++) copies.emplace_back((char*)params[copies.size()], *size);

  LockedCall call;
  int device = device_of(stream);
  if (kernel->device != device) misuse("a kernel is launched on a device that has not loaded it");
  log("launch", device, kernel->name);
  tape_launch(*kernel);
  if (is_replaying()) return sticky_errors[device];
  bool fails = ++launches == setting("CUDA_SIM_FAIL_LAUNCH", 0), hangs = launches == setting("CUDA_SIM_HANG_LAUNCH", 0);
  return enqueue(stream, [=]() mutable {
    while (hangs) pause();
    if (fails) sticky_errors[device] = LAUNCH_FAILED;
    if (!sticky_errors[device]) run_grid(*kernel, {blocks, threads}, copies);
  });
}
}

int current_device() { return int(current_context) - 1; }
