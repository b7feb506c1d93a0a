// The driver's side of `runner.h`.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "runner.h"

namespace {
struct Runner {
  pid_t process;
  int socket;
};

Runner start_runner() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) misuse("cannot make a socket for the runner");
  std::string path = build_runner(), socket = std::to_string(ends[1]), file = std::to_string(memory_file());
  char* argv[] = {path.data(), socket.data(), file.data(), nullptr};
  // To duplicate a descriptor as itself keeps it open in the child.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int kept : {ends[1], memory_file()}) posix_spawn_file_actions_adddup2(&actions, kept, kept);
  pid_t process;
  if (posix_spawn(&process, argv[0], &actions, nullptr, argv, environ)) misuse("cannot start " + path);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  return {process, ends[0]};
}

std::string how_it_ended(pid_t process) {
  int status = 0;
  waitpid(process, &status, 0);
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see its report above";
}
}  // namespace

AtomicCounts run_in_runner(const Kernel& kernel, Grid grid, const Params& params) {
  static const Runner runner = start_runner();
  LaunchHeader header = {grid, params.size()};
  bool alive = send_bytes(runner.socket, &header, sizeof header) && send_items(runner.socket, kernel.library) &&
               send_items(runner.socket, kernel.name);
  for (const std::string& param : params) alive = alive && send_items(runner.socket, param);
  AtomicCounts counts;
  if (alive && send_items(runner.socket, pages_of(kernel.device)) && receive_bytes(runner.socket, &counts, sizeof counts))
    return counts;
  misuse(kernel.name + " stopped under ThreadSanitizer: " + how_it_ended(runner.process));
}
