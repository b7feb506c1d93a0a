// Filter and projection. `evaluate` is generated: it stores a row's computed columns at the row's own position, and
// says whether the row passes. The host then takes the rows that passed, which keeps their order.

extern "C" __global__ void project(const u64* args, u32 rows, u32* status, u8* passed) {
  u32 fault = 0;
  for (u32 row = first_row(); row < rows; row += row_stride()) passed[row] = evaluate(args, row, fault);
  if (fault) atomicOr(&status[STATUS_FAULT], fault);
}
