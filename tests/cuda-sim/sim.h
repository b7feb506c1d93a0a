// What the parts of the simulator share.
#pragma once
#define SIM_DRIVER

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <string>

#include "cuda.h"

// The values of CUresult that are used.
enum {
  SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201, NOT_FOUND = 500, NOT_READY = 600, LAUNCH_FAILED = 719,
};

// The first characters of what the simulated NVRTC gives as a cubin.
const char CUBIN_START[] = "// nvrtc";

const size_t PAGE = 4096;
// What memory holds before it is written.
const char GARBAGE = char(0xA5);

// Held by every call that touches memory or streams: one thing happens on the device at a time.
extern std::mutex device_lock;

// The number in an environment variable.
size_t setting(const char* name, size_t otherwise);
[[noreturn]] void misuse(const std::string& what);
// Appends a line to the file in CUDA_SIM_LOG, if there is one.
void log(const std::string& event, int device, const std::string& detail);

// driver.cpp. Work is queued, and happens only when its stream is synchronised.
int enqueue(void* stream, std::function<void()> work);
bool is_idle(void* stream);
// It must be the current one, which is -1 on a thread that has no context.
int device_of(void* stream);
int current_device();

// memory.cpp. The host can touch a device's memory only while this exists.
struct DeviceAccess {
  int device;
  explicit DeviceAccess(int device);
  ~DeviceAccess();
};
size_t memory_size();
bool is_device_memory(const char* at);
// The driver does this whenever a stream is synchronised.
void shrink_pools_to_thresholds();

// threads.cpp
struct Kernel {
  sim::Entry entry;
  sim::Sizes sizes;
  sim::Range shared;
  std::string name;
  int device;
};
struct Grid {
  unsigned blocks, threads;
};
void run_grid(const Kernel& kernel, Grid grid, void** params);

// accesses.cpp
void watch_launch(const Kernel& kernel, const sim::Machine& machine);
void watch_block();
void watch_barrier();
void watch_warp_barrier(unsigned warp, unsigned lanes);
void watch_access(const void* at, unsigned long bytes, unsigned flags);
void end_watch();
