// What the parts of the simulator share.
//
//   driver.cpp, memory.cpp, modules.cpp, nvrtc.cpp   the calls of libcuda and NVRTC
//   pages.cpp                                        the addresses and pages behind device memory
//   grid.cpp -> block.cpp -> warp.cpp                a launch, run in this process
//   atomics.cpp, races.cpp, traffic.cpp              what watches such a launch, told by hooks.cpp
//   runner_link.cpp -> runner.cpp -> block.cpp       a launch, run in another process under ThreadSanitizer
//   replay.cpp                                       the driver that does nothing
#pragma once
#define SIM_DRIVER

#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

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

// environment.cpp. The number in an environment variable.
size_t setting(const char* name, size_t otherwise);
[[noreturn]] void misuse(const std::string& what);
bool is_logging();
// Appends a line to the file in CUDA_SIM_LOG, if there is one.
void log(const std::string& event, int device, const std::string& detail);
void log(const std::string& event, int device, size_t count);

// How kernels are compiled and run. Where several variables are set, the first of these wins.
enum class Mode { RACES, COUNT, TSAN, PLAIN };
Mode mode();

// driver.cpp. Each call of the driver counts itself, and holds the lock if it touches memory or streams: one thing
// happens on the device at a time.
extern std::atomic<size_t> calls;
extern std::mutex device_lock;
struct LockedCall : std::lock_guard<std::mutex> {
  LockedCall() : lock_guard(device_lock) { calls++; }
};
// Work is queued, and happens only when its stream is synchronised.
int enqueue(void* stream, std::function<void()> work);
bool is_idle(void* stream);
// It must be the current one, which is -1 on a thread that has no context.
int device_of(void* stream);
int current_device();

// pages.cpp. Linux puts nothing at these addresses by itself, and on x86-64 ThreadSanitizer leaves them to programs.
const size_t DEVICE_START = size_t{64} << 30, DEVICE_END = size_t{320} << 30;
inline bool is_device_memory(const void* at) { return size_t(at) - DEVICE_START < DEVICE_END - DEVICE_START; }
struct Pages {
  char* start;
  size_t bytes;
};
// Addresses alone, with an unused page after them.
Pages take_addresses(size_t bytes);
void return_addresses(Pages pages);
// The pages are then full of garbage, and closed.
void map(Pages pages);
void unmap(Pages pages);
// Under ThreadSanitizer, the pages at DEVICE_START + n are those at n in this file.
int memory_file();

// memory.cpp. The host can touch a device's memory only while this exists.
struct DeviceAccess {
  int device;
  explicit DeviceAccess(int device);
  ~DeviceAccess();
};
size_t memory_size();
std::vector<Pages> pages_of(int device);
// The driver does this whenever a stream is synchronised.
void shrink_pools_to_thresholds();

struct Kernel {
  sim::Entry entry;
  sim::Sizes sizes;
  sim::Range shared;
  // Its module's name is that of the file in CUDA_SIM_KERNELS, and `library` is what g++ made of it.
  std::string name, module, library;
  int device;
};
// kernel.cpp. The entry is null if the library has no such kernel.
Kernel find_kernel(void* library, const std::string& name);

// compiler.cpp. Each gives the path of what it has built, or found built.
std::string build_module(const std::string& name, const std::string& source);
std::string build_runner();

struct Grid {
  unsigned blocks, threads;
};
// The bytes of each parameter.
typedef std::vector<std::string> Params;
// grid.cpp
void run_grid(const Kernel& kernel, Grid grid, Params& params);

// replay.cpp. While this is true, nothing is to be queued.
bool is_replaying();
// Each records a step, or checks it against the recording, or does nothing. A download is recorded in what
// `tape_download` gives, if that is not null, and is replayed into `to`.
void tape_launch(const Kernel& kernel);
char* tape_download(char* to, size_t bytes);
