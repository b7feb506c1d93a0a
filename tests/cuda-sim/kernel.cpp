// Finds a kernel in a compiled module, by the symbols that `cuda.h` and `compiler.cpp` give it.
#include <dlfcn.h>

#include "sim.h"

Kernel find_kernel(void* library, const std::string& name) {
  auto symbol = [&](const std::string& prefix) { return dlsym(library, (prefix + name).c_str()); };
  auto shared = *(const sim::Range*)dlsym(library, "sim_shared_memory");
  return {(sim::Entry)symbol("sim_enter_"), (sim::Sizes)symbol("sim_sizes_"), shared, name, "", "", 0};
}
