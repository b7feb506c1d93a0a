// The runner's side of `runner.h`. Several blocks run at once, each on a thread with its own copy of the module, and so
// with its own shared memory.
//
// To ThreadSanitizer each GPU thread is a thread. Switches between them order nothing, and barriers do. This file and
// the scheduler are not instrumented, so it sees only the kernels' accesses. The blocks that one host thread runs in
// turn are ordered, which hides a race between those, so each launch deals the blocks out in another way.
#include <dlfcn.h>
#include <poll.h>
#include <sanitizer/tsan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <map>
#include <set>
#include <thread>

#include "block.h"
#include "runner.h"

extern "C" {
void AnnotateIgnoreWritesBegin(const char* file, int line);
void AnnotateIgnoreWritesEnd(const char* file, int line);
const char* __tsan_default_options() { return "halt_on_error=1 history_size=1 atexit_sleep_ms=0 report_thread_leaks=0"; }
}

namespace {
const unsigned BLOCKS_AT_ONCE = 4;

struct Launch {
  Grid grid;
  std::string library, name;
  Params params;
  std::vector<Pages> pages;
};

class Multiprocessor : Block, Watcher {
 public:
  Multiprocessor() : Block(observe_atomic) {}

  // The loader gives a file one set of variables, so each multiprocessor loads a copy.
  void prepare(const Launch& launch, unsigned number) {
    void*& library = libraries[launch.library];
    if (!library) {
      std::string copy = launch.library + "-" + std::to_string(number), partial = copy + "." + std::to_string(getpid());
      if (!std::filesystem::exists(copy)) std::filesystem::copy(launch.library, partial), std::filesystem::rename(partial, copy);
      if (!(library = dlopen(copy.c_str(), RTLD_NOW))) misuse(dlerror());
    }
    loaded = find_kernel(library, launch.name);
    atomics = {};
    while (identities.size() < launch.grid.threads) {
      identities.push_back(__tsan_create_fiber(0));
      __tsan_set_fiber_name(identities.back(), ("threadIdx.x = " + std::to_string(identities.size() - 1)).c_str());
    }
  }

  void run_block(Grid grid, unsigned index, void** params) {
    scheduler = __tsan_get_current_fiber();
    run(loaded, grid, index, params, *this);
    atomics.end_block();
  }

  Atomics atomics;

 private:
  static void observe_atomic(sim::Machine* machine, const void* at, unsigned long, unsigned flags) {
    if (!is_logging()) return;
    // The counts allocate memory, which ThreadSanitizer would take for the GPU thread's own writes.
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    static_cast<Multiprocessor*>(machine)->atomics.observe(at, flags);
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  }

  static void become(void* identity) { __tsan_switch_to_fiber(identity, __tsan_switch_to_fiber_no_sync); }

  void resume(unsigned thread) override { become(identities[thread]); }

  void begin_block() override { __tsan_release(&scheduler), for_each_thread(__tsan_acquire); }
  void block_barrier() override { for_each_thread(__tsan_release), for_each_thread(__tsan_acquire); }
  void end_block() override { for_each_thread(__tsan_release), become(scheduler), __tsan_acquire(&scheduler); }

  void for_each_thread(void (*synchronise)(void*)) {
    for (unsigned thread = 0; thread < threads.x; thread++) become(identities[thread]), synchronise(&scheduler);
  }

  // A switch with no flags orders what came before it. The first round gathers the lanes, and the second tells them.
  void warp_barrier(unsigned warp, Lanes lanes) override {
    for (int round = 0; round < 2; round++) FOR_LANES(lane, lanes) __tsan_switch_to_fiber(identities[warp * WARP + lane], 0);
  }

  std::map<std::string, void*> libraries;
  Kernel loaded;
  std::vector<void*> identities;
  void* scheduler = nullptr;
};

bool receive(int socket, Launch& launch) {
  LaunchHeader header;
  if (!receive_bytes(socket, &header, sizeof header)) return false;
  launch.grid = header.grid, launch.params.resize(header.params);
  bool alive = receive_items(socket, launch.library) && receive_items(socket, launch.name);
  for (std::string& param : launch.params) alive = alive && receive_items(socket, param);
  return alive && receive_items(socket, launch.pages);
}

// Leaves exactly these pages mapped, so that freed memory and another device's still fault.
void mirror(int file, const std::vector<Pages>& pages) {
  static std::set<std::pair<char*, size_t>> mapped;
  std::set<std::pair<char*, size_t>> wanted;
  for (auto [start, bytes] : pages) wanted.emplace(start, bytes);
  for (auto [start, bytes] : mapped)
    if (!wanted.count({start, bytes})) munmap(start, bytes);
  for (auto [start, bytes] : wanted)
    if (!mapped.count({start, bytes}) &&
        mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE, file, size_t(start) - DEVICE_START) != start)
      misuse("the runner cannot map device memory");
  mapped = std::move(wanted);
}

AtomicCounts run(Launch& launch) {
  static Multiprocessor* const multiprocessors = new Multiprocessor[BLOCKS_AT_ONCE];
  static unsigned launches;
  unsigned shift = launches++ % BLOCKS_AT_ONCE, used = std::min(BLOCKS_AT_ONCE, launch.grid.blocks);
  std::vector<void*> params;
  for (std::string& param : launch.params) params.push_back(param.data());
  for (unsigned number = 0; number < used; number++) multiprocessors[number].prepare(launch, number);
  std::vector<std::thread> threads;
  for (unsigned number = 0; number < used; number++)
    threads.emplace_back([&, number] {
      for (unsigned index = 0; index < launch.grid.blocks; index++)
        if ((index + index / used * shift) % used == number) multiprocessors[number].run_block(launch.grid, index, params.data());
    });
  Atomics all;
  for (unsigned number = 0; number < used; number++) threads[number].join(), all.add(multiprocessors[number].atomics);
  return all.counts();
}
}  // namespace

// The arguments are the descriptors of the socket and of the file of device memory.
int main(int, char** arguments) {
  int socket = atoi(arguments[1]), file = atoi(arguments[2]);
  // Ctrl-C is for the driver's process, and this one ends with that, even in a kernel that never does.
  signal(SIGINT, SIG_IGN);
  std::thread([socket] {
    for (pollfd closing = {socket, POLLRDHUP, 0}; poll(&closing, 1, -1) < 1;) {}
    _exit(0);
  }).detach();
  // Its first call would order that GPU thread before the others.
  is_logging();
  for (Launch launch; receive(socket, launch);) {
    mirror(file, launch.pages);
    AtomicCounts counts = run(launch);
    send_bytes(socket, &counts, sizeof counts);
  }
  _exit(0);
}
