// The Gregorian calendar, in days since 1970-01-01. It repeats every 400 years, and a year that is counted from March
// has its leap day last.

#define DAYS_IN_400_YEARS 146097
#define DAYS_FROM_MARCH_0000 719468

INLINE i64 floor_quotient(i64 x, i64 unit) { return x / unit - (x % unit < 0); }
INLINE i64 floor_modulo(i64 x, i64 unit) { return x % unit + (x % unit < 0 ? unit : 0); }

// The CPU's calendar ends some 262,000 years either way.
INLINE i32 calendar_day(i64 days, bool& bad) {
  bool outside = days < -90000000 || days > 90000000;
  bad |= outside;
  return outside ? 0 : (i32)days;
}

struct Date {
  i32 year, month, day;
};

INLINE i32 days_before_march(i32 years) { return 365 * years + years / 4 - years / 100 + years / 400; }

INLINE Date date_of(i32 days) {
  i32 cycle = (i32)floor_quotient(days + DAYS_FROM_MARCH_0000, DAYS_IN_400_YEARS);
  i32 in_cycle = days + DAYS_FROM_MARCH_0000 - cycle * DAYS_IN_400_YEARS;
  i32 year = in_cycle / 365;
  year -= days_before_march(year) > in_cycle;
  // From March on, every five months have 153 days.
  i32 in_year = in_cycle - days_before_march(year), month = (5 * in_year + 2) / 153;
  return {400 * cycle + year + (month >= 10), (month + 2) % 12 + 1, in_year - (153 * month + 2) / 5 + 1};
}

// `month` may lie outside 1 to 12.
INLINE i64 first_of_month(i64 year, i64 month) {
  i64 months = 12 * year + month - 3, cycle = floor_quotient(months, 4800);
  i32 in_cycle = (i32)(months - 4800 * cycle);
  return cycle * DAYS_IN_400_YEARS + days_before_march(in_cycle / 12) + (153 * (in_cycle % 12) + 2) / 5 - DAYS_FROM_MARCH_0000;
}

INLINE i32 days_since_monday(i32 days) { return (i32)floor_modulo(days + 3, 7); }
INLINE i32 day_of_year(i32 days) { return (i32)(days - first_of_month(date_of(days).year, 1)) + 1; }
// An ISO week belongs to the year of its Thursday.
INLINE i32 thursday_of(i32 days) { return days - days_since_monday(days) + 3; }

// The first day of the period of `months` months that holds `days`.
INLINE i64 period_start(i32 days, i32 months) {
  Date date = date_of(days);
  return first_of_month(date.year, date.month - (date.month - 1) % months);
}

// A day that the new month does not have becomes its last.
INLINE i64 add_months(i32 days, i64 months) {
  Date date = date_of(days);
  i64 same_day = first_of_month(date.year, date.month + months) + date.day - 1;
  i64 last = first_of_month(date.year, date.month + months + 1) - 1;
  return same_day < last ? same_day : last;
}

// The two words at `at` are where a zone's shifts start among the literals, and their number. Each is a second from which
// it holds, and then its seconds. The last only ends the list.
INLINE i64 shifted_in_zone(const Args& args, int at, i64 time, i64 per_second, bool& bad) {
  const i64* shifts = (const i64*)(args[ARG_LITERALS] + args[at]);
  i64 second = floor_quotient(time, per_second);
  u32 low = 0, high = (u32)args[at + 1] - 1;
  if (second < shifts[0] || second >= shifts[2 * high]) return bad = true, 0;
#pragma unroll 1
  while (high - low > 1) (shifts[(low + high) / 2 * 2] <= second ? low : high) = (low + high) / 2;
  return time + shifts[2 * low + 1] * per_second;
}
