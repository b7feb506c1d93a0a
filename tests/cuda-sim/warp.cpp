#include "warp.h"

#include <cstdio>

namespace {
const char* const NAMES[] = {"__syncwarp",     "__ballot_sync",    "__any_sync",     "__all_sync", "__match_any_sync",
                             "__shfl_sync", "__shfl_up_sync", "__shfl_down_sync", "__shfl_xor_sync"};

std::string describe(const Request& request) {
  char mask[16];
  snprintf(mask, sizeof mask, "0x%08x", request.mask);
  return std::string(NAMES[request.intrinsic]) + " with mask " + mask;
}

bool meet(const Request& a, const Request& b) { return a.intrinsic == b.intrinsic && a.mask == b.mask; }

// As PTX defines `shfl.sync`. A lane whose source is out of range reads its own value.
unsigned source_lane(const Request& request, int lane) {
  int operand = request.operand % WARP, first = lane & -request.width, last = first + request.width - 1;
  switch (request.intrinsic) {
    case sim::SHUFFLE_UP: return lane - operand >= first ? lane - operand : lane;
    case sim::SHUFFLE_DOWN: return lane + operand <= last ? lane + operand : lane;
    case sim::SHUFFLE_XOR: return (lane ^ operand) <= last ? lane ^ operand : lane;
    default: return first + (operand & (request.width - 1));
  }
}

Lanes lanes_with(const Request* requests, Lanes among, uint64_t value) {
  Lanes found = 0;
  FOR_LANES(lane, among) found |= Lanes(requests[lane].value == value) << lane;
  return found;
}

void answer(const Request* requests, sim::Intrinsic intrinsic, Lanes mask, uint64_t* results) {
  if (intrinsic == sim::MATCH_ANY) {
    for (Lanes left = mask, same; left; left &= ~same) {
      same = lanes_with(requests, left, requests[__builtin_ctz(left)].value);
      FOR_LANES(lane, same) results[lane] = same;
    }
  } else if (intrinsic >= sim::SHUFFLE) {
    // What is read from a lane outside the mask is undefined, but a kernel may read it and not use it.
    FOR_LANES(lane, mask) {
      unsigned source = source_lane(requests[lane], lane);
      results[lane] = mask & lane_bit(source) ? requests[source].value : 0x0101010101010101u * uint8_t(GARBAGE);
    }
  } else {
    Lanes votes = lanes_with(requests, mask, 1);
    FOR_LANES(lane, mask) results[lane] = intrinsic == sim::ANY ? votes != 0 : intrinsic == sim::ALL ? votes == mask : votes;
  }
}
}  // namespace

std::string why_invalid(const Request& request, unsigned lane) {
  std::string call = "lane " + std::to_string(lane) + " calls " + describe(request);
  if (!(request.mask & lane_bit(lane))) return call + ", and is not in its own mask";
  return call + ", and a width of " + std::to_string(request.width) + ", which is not a power of two up to 32";
}

bool Warp::arrive(unsigned lane, const Request& request) {
  requests[lane] = request;
  runnable &= ~lane_bit(lane), collecting |= lane_bit(lane);
  if (request.mask & ~collecting) return false;
  // A lane of the mask may be in another intrinsic, and come to this one afterwards.
  FOR_LANES(other, request.mask) if (!meet(requests[other], request)) return false;
  answer(requests, request.intrinsic, request.mask, results);
  runnable |= request.mask, collecting &= ~request.mask;
  return true;
}

std::string Warp::why_stuck() const {
  unsigned lane = __builtin_ctz(collecting);
  std::string start = "lane " + std::to_string(lane) + " waits for ever in " + describe(requests[lane]) + ": lane ";
  FOR_LANES(other, requests[lane].mask) {
    std::string both = start + std::to_string(other);
    if (ended & lane_bit(other)) return both + " has ended";
    if (at_barrier & lane_bit(other)) return both + " waits in __syncthreads";
    if (!(collecting & lane_bit(other))) return both + " is beyond the end of the block";
    if (!meet(requests[other], requests[lane])) return both + " waits in " + describe(requests[other]);
  }
  misuse("a warp is stuck for no reason");
}
