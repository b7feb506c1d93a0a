// A pipeline that only marks the rows of a join's build side.

INLINE void pipeline(const Args& args, Place place, u32& fault);

extern "C" __global__ void LAUNCH_BOUNDS visit(const __grid_constant__ Args args) {
  u32 fault = 0;
  each_row<1>(args, fault, [&](Place place) { pipeline(args, place, fault); });
  report_fault(args, fault);
}
