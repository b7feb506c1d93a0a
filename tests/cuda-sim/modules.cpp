// Stands in for the module loader. Loading a simulated cubin compiles its source with g++.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>

#include "sim.h"

namespace {
struct Module {
  std::string name, path;
  void* library;
  int device;
  std::map<std::string, Kernel> kernels;
};

// CUDA_SIM_BREAK and CUDA_SIM_BREAK_WITH plant a fault in every kernel, for the tests of the simulator itself.
std::string with_planted_fault(std::string source) {
  const char *text = getenv("CUDA_SIM_BREAK"), *with = getenv("CUDA_SIM_BREAK_WITH");
  for (size_t at = 0; text && with && (at = source.find(text, at)) != source.npos; at += strlen(with))
    source.replace(at, strlen(text), with);
  return source;
}

void keep(const std::string& folder, const std::string& name, const std::string& source) {
  std::string path = folder + "/" + name + ".cu", partial = path + "." + std::to_string(gettid());
  std::ofstream(partial) << source;
  if (rename(partial.c_str(), path.c_str())) misuse("cannot write " + path);
}
}  // namespace

extern "C" {
int cuModuleLoadData(Module** module, const char* image) {
  calls++;
  if (strncmp(image, CUBIN_START, strlen(CUBIN_START))) return INVALID_IMAGE;
  if (current_device() < 0) return INVALID_CONTEXT;
  std::string source = with_planted_fault(image), name = std::to_string(std::hash<std::string>{}(source));
  if (const char* folder = getenv("CUDA_SIM_KERNELS")) keep(folder, name, source);
  std::string path = build_module(name, source);
  // Under ThreadSanitizer this process only looks the kernels up, so it leaves that library's functions unbound.
  *module = new Module{name, path, dlopen(path.c_str(), mode() == Mode::TSAN ? RTLD_LAZY : RTLD_NOW), current_device(), {}};
  return (*module)->library ? SUCCESS : INVALID_IMAGE;
}

// A launch that is still queued then finds its kernel gone.
int cuModuleUnload(Module* module) {
  LockedCall call;
  for (auto& [_, kernel] : module->kernels) kernel.entry = nullptr;
  return SUCCESS;
}

int cuModuleGetFunction(Kernel** kernel, Module* module, const char* name) {
  LockedCall call;
  Kernel& found = module->kernels[name] = find_kernel(module->library, name);
  found.module = module->name, found.library = module->path, found.device = module->device;
  return *kernel = &found, found.entry ? SUCCESS : NOT_FOUND;
}
}
