// Builds with g++, and keeps what it has built in CUDA_SIM_HOME.
#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "sim.h"

namespace {
typedef std::vector<std::string> Words;

std::string home() {
  const char* folder = getenv("CUDA_SIM_HOME");
  if (!folder) misuse("start the command with tests/cuda-sim/run");
  return folder;
}

bool succeeds(Words command) {
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t child;
  int status;
  return !posix_spawnp(&child, argv[0], nullptr, nullptr, argv.data(), environ) && waitpid(child, &status, 0) == child && !status;
}

// Processes that need one target at the same time wait for one build. `prepare` gives its command.
std::string build_once(const std::string& target, const std::function<Words()>& prepare) {
  if (!access(target.c_str(), F_OK)) return target;
  int lock = open((target + ".lock").c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0666);
  flock(lock, LOCK_EX);
  if (access(target.c_str(), F_OK)) {
    // A compiler may outlive a process that was killed, and still be writing.
    std::string partial = target + "." + std::to_string(gettid());
    Words command = prepare();
    command.insert(command.end(), {"-o", partial});
    if (!succeeds(command) || rename(partial.c_str(), target.c_str())) misuse("g++ refused to build " + target);
  }
  close(lock);
  return target;
}

// The functions through which the driver calls each kernel of `source`.
std::string entry_points(const std::string& source) {
  const std::string before = "__global__ void LAUNCH_BOUNDS ";
  std::string text;
  for (size_t at = 0; (at = source.find(before, at)) != source.npos;) {
    at += before.size();
    std::string name = source.substr(at, source.find('(', at) - at);
    text += "\nextern \"C\" UNCHECKED void sim_enter_" + name + "(sim::Machine* m, void** p) { sim::enter(" + name + ", m, p); }"
            "\nextern \"C\" UNCHECKED const unsigned* sim_sizes_" + name + "() { return sim::sizes(" + name + "); }\n";
  }
  return text;
}

// The end of a module's name in this mode, and the flags that it adds. `-fsanitize=thread` makes g++ call a function
// before each load and store, which is in `hooks.cpp` or in ThreadSanitizer's library.
std::pair<std::string, Words> variant() {
  std::string hooks = home() + "/libcuda.so.1";
  switch (mode()) {
    case Mode::RACES: return {"-races", {"-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", hooks}};
    case Mode::COUNT:
      return {"-count", {"-DSIM_COUNT", "-fsanitize=thread", "-fsanitize-coverage=trace-pc", "-fno-reorder-blocks", "-fno-plt", hooks}};
    case Mode::TSAN: return {"-tsan", {"-DSIM_TSAN", "-fsanitize=thread", "-g1"}};
    default: return {};
  }
}
}  // namespace

// Undefined behaviour, such as a signed overflow or a misaligned load, stops the process. The tests compile far more
// kernels than they run for long, so the flags are chosen to compile quickly.
std::string build_module(const std::string& name, const std::string& source) {
  auto [suffix, flags] = variant();
  std::string stem = home() + "/modules/" + name + suffix;
  return build_once(stem + ".so", [&, &flags = flags] {
    std::ofstream(stem + ".cpp") << source << entry_points(source);
    Words command = {
        "g++", "-std=c++17", "-Og", "-pipe", "-shared", "-fPIC", "-fvisibility-inlines-hidden", "-fno-exceptions",
        "-fno-asynchronous-unwind-tables", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique",
        "-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error",
        // A wild pointer faults without these, which take a tenth of the time.
        "-fno-sanitize=null,pointer-overflow",
        "-include", home() + "/cuda.h", stem + ".cpp",
        // The process has the C and maths libraries loaded already.
        "-nostdlib", "-Wl,-Bsymbolic", "-lgcc"};
    command.insert(command.end(), flags.begin(), flags.end());
    return command;
  });
}

// Only this needs ThreadSanitizer's library, so it is linked when it is first asked for.
std::string build_runner() {
  return build_once(home() + "/runner", [] { return Words{"g++", "-fsanitize=thread", "-pthread", home() + "/runner.a", "-ldl"}; });
}
