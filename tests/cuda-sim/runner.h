// How the driver hands a launch to the runner, a process of its own under ThreadSanitizer.
//
// ThreadSanitizer has to be in a process from its start, and has to see all of its synchronisation, which a program
// that was not built for it does not allow. So only kernels run there. Both processes map device memory at the same
// addresses, from one file. The driver sends a launch through a socket, and waits for the counts of its atomics.
#pragma once

#include <sys/socket.h>

#include <cerrno>

#include "atomics.h"

// It is followed by the library's path, the kernel's name, each parameter, and the device's pages, each with its size.
struct LaunchHeader {
  Grid grid;
  size_t params;
};

// These give false once the other process has gone.
inline bool send_bytes(int socket, const void* from, size_t bytes) {
  for (ssize_t sent; bytes; from = (const char*)from + sent, bytes -= sent)
    while ((sent = send(socket, from, bytes, MSG_NOSIGNAL)) < 0)
      if (errno != EINTR) return false;
  return true;
}

inline bool receive_bytes(int socket, void* to, size_t bytes) {
  for (ssize_t received; bytes; to = (char*)to + received, bytes -= received)
    while ((received = recv(socket, to, bytes, 0)) <= 0)
      if (!received || errno != EINTR) return false;
  return true;
}

// Of a string or a vector.
template <class Items> bool send_items(int socket, const Items& items) {
  size_t count = items.size();
  return send_bytes(socket, &count, sizeof count) && send_bytes(socket, items.data(), count * sizeof items[0]);
}

template <class Items> bool receive_items(int socket, Items& items) {
  size_t count;
  return receive_bytes(socket, &count, sizeof count) &&
         (items.resize(count), receive_bytes(socket, items.data(), count * sizeof items[0]));
}

// runner_link.cpp. It stops this process if the runner stops.
AtomicCounts run_in_runner(const Kernel& kernel, Grid grid, const Params& params);
