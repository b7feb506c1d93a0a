// Finds how large an arena a pipeline needs for the text that it makes. Its rows go nowhere, and faults are ignored, since
// text that had no room is wrong.

struct Discard {
  template <class Row> INLINE bool take(const Args&, const Row&) { return true; }
};

INLINE void sized_row(const Args& args, Place place, u32& fault);

extern "C" __global__ void LAUNCH_BOUNDS size_text(const __grid_constant__ Args args) {
  u32 fault = 0;
  each_row<1>(args, fault, [&](Place place) { sized_row(args, place, fault); });
}
