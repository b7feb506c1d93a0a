// The lanes of a warp, and the intrinsics through which they meet.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "sim.h"

const unsigned WARP = 32;

// One bit for each lane.
typedef uint32_t Lanes;
inline Lanes lane_bit(unsigned thread) { return 1u << thread % WARP; }
inline Lanes first_lanes(unsigned count) { return count < WARP ? (1u << count) - 1 : ~0u; }
#define FOR_LANES(lane, lanes) \
  for (Lanes rest = (lanes), lane = 0; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

// One lane's call of an intrinsic. `operand` and `width` say which lane a shuffle reads.
struct Request {
  sim::Intrinsic intrinsic;
  Lanes mask;
  uint64_t value;
  unsigned operand, width;
};

inline bool is_valid(const Request& request, unsigned lane) {
  return request.mask & lane_bit(lane) && request.width - 1 < WARP && !(request.width & (request.width - 1));
}
std::string why_invalid(const Request& request, unsigned lane);

struct Warp {
  // Each lane that exists is in one of these. Those that are `collecting` wait in an intrinsic.
  Lanes runnable, collecting, at_barrier, ended;
  Request requests[WARP];
  uint64_t results[WARP];

  void start(Lanes lanes) { runnable = lanes, collecting = at_barrier = ended = 0; }
  // True if the lane was the last of its mask. Then all of them are runnable, and have their results.
  bool arrive(unsigned lane, const Request& request);
  // For a warp in which some lanes are collecting and none is runnable.
  std::string why_stuck() const;
};
