// The simulator's settings, its log, and its way of stopping.
#include <cstdio>

#include "sim.h"

size_t setting(const char* name, size_t otherwise) {
  const char* text = getenv(name);
  return text ? strtoull(text, nullptr, 10) : otherwise;
}

Mode mode() {
  static const Mode chosen = setting("CUDA_SIM_RACES", 0)   ? Mode::RACES
                             : setting("CUDA_SIM_COUNT", 0) ? Mode::COUNT
                             : setting("CUDA_SIM_TSAN", 0)  ? Mode::TSAN
                                                            : Mode::PLAIN;
  return chosen;
}

void misuse(const std::string& what) {
  fprintf(stderr, "cuda-sim: %s\n", what.c_str());
  abort();
}

bool is_logging() {
  static const bool is_set = getenv("CUDA_SIM_LOG");
  return is_set;
}

void log(const std::string& event, int device, const std::string& detail) {
  FILE* file = is_logging() ? fopen(getenv("CUDA_SIM_LOG"), "ae") : nullptr;
  if (file) fprintf(file, "%s %d %s\n", event.c_str(), device, detail.c_str()), fclose(file);
}

void log(const std::string& event, int device, size_t count) {
  if (is_logging()) log(event, device, std::to_string(count));
}
