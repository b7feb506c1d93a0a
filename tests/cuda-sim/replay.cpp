// A driver that does nothing, against which the host's own time can be measured.
//
// The host sizes its later steps by what it downloads, so downloads have to be true. They are recorded while a
// statement runs for real, and given back in the same order when it runs again. The first byte of the file in
// CUDA_SIM_REPLAY says what to do, and is changed in place, between statements:
//
//   r   run for real, and start a new recording
//   p   run nothing, and play the recording, as many times as the statement is repeated
//
// With any other byte the driver is as usual.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <deque>

#include "sim.h"

namespace {
const char RECORD = 'r', PLAY = 'p';

// A launch, or else a download. Queued downloads hold on to `bytes`.
struct Step {
  const Kernel* kernel;
  std::string bytes;
};

auto& tape = *new std::deque<Step>;
size_t position;

const volatile char* map_control() {
  const char* path = getenv("CUDA_SIM_REPLAY");
  if (!path) return "";
  int file = open(path, O_RDONLY | O_CLOEXEC);
  void* mapped = file >= 0 && lseek(file, 0, SEEK_END) > 0 ? mmap(nullptr, 1, PROT_READ, MAP_SHARED, file, 0) : MAP_FAILED;
  if (mapped == MAP_FAILED) misuse(std::string("CUDA_SIM_REPLAY has to name a file with a byte in it: ") + path);
  return close(file), (const char*)mapped;
}

char state() {
  static const volatile char* const control = map_control();
  static char last;
  char now = *control;
  if (now != last && position)
    misuse("a replay ended after " + std::to_string(position) + " of " + std::to_string(tape.size()) + " steps");
  if (now != last && now == RECORD) tape.clear();
  return last = now;
}

std::string describe(const Kernel* kernel, size_t bytes) {
  return kernel ? "a launch of " + kernel->name : "a download of " + std::to_string(bytes) + " bytes";
}

const Step& play(const Kernel* kernel, size_t bytes) {
  if (tape.empty()) misuse("there is no recording to replay");
  const Step& step = tape[position];
  if (step.kernel != kernel || step.bytes.size() != bytes)
    misuse("step " + std::to_string(position + 1) + " of a replay is " + describe(kernel, bytes) +
           ", but the recording has " + describe(step.kernel, step.bytes.size()));
  position = (position + 1) % tape.size();
  return step;
}
}  // namespace

bool is_replaying() { return state() == PLAY; }

void tape_launch(const Kernel& kernel) {
  if (state() == PLAY) play(&kernel, 0);
  if (state() == RECORD) tape.push_back({&kernel, ""});
}

char* tape_download(char* to, size_t bytes) {
  if (state() == PLAY) memcpy(to, play(nullptr, bytes).bytes.data(), bytes);
  return state() == RECORD ? tape.emplace_back(Step{nullptr, std::string(bytes, GARBAGE)}).bytes.data() : nullptr;
}
