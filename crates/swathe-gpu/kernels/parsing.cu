// Casts from text, which accept what Arrow's do. Each sets `bad` where the text is no such value, and `unsure` for a rare
// spelling that is left to the CPU.

// The part of a text that is still to be read.
struct Scanner {
  u128 text;
  u32 at, end;

  INLINE u8 peek() const { return at < end ? text_byte(text, at) : 0; }
  INLINE bool is_digit() const { return (u32)peek() - '0' < 10; }
  INLINE bool accept(u8 byte) { return at < end && peek() == byte && ++at; }
  INLINE bool accept_minus() { return !accept('+') && accept('-'); }

  // Appends up to `most` digits to `number`, and says how many there were.
  template <class T> INLINE u32 digits(T& number, u32 most) {
    u32 count = 0;
#pragma unroll 1
    for (; count < most && is_digit(); count++) number = number * 10 + (text_byte(text, at++) - '0');
    return count;
  }

  INLINE i32 exactly(u32 count, bool& bad) {
    i32 number = 0;
    bad |= digits(number, count) != count;
    return number;
  }

  // Whether the rest, in any letter case, is the first `least` or more letters of `word`.
  INLINE bool spells(const char* word, u32 least) const {
#pragma unroll 1
    for (u32 i = 0; at + i < end; i++) {
      u8 byte = text_byte(text, at + i);
      if (!word[i] || ((u32)byte - 'A' < 26 ? byte + 32 : byte) != word[i]) return false;
    }
    return end - at >= least;
  }
};

INLINE bool is_ascii_space(u32 c) { return c == ' ' || c == '\t' || c == '\n' || c == '\f' || c == '\r'; }

INLINE bool is_space(u32 c) {
  return is_ascii_space(c) || c == 0x0B || c == 0x85 || c == 0xA0 || c == 0x1680 || c - 0x2000 <= 10 || c == 0x2028 ||
         c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

template <bool UNICODE> INLINE Scanner without_spaces(u128 text) {
  Scanner rest = {text, 0, text_bytes(text)};
  auto is_skipped = [&](u32 at) { return UNICODE ? is_space(next_character(text, at)) : is_ascii_space(text_byte(text, at)); };
#pragma unroll 1
  while (rest.at < rest.end && is_skipped(rest.at)) rest.at = advance(text, rest.at, 1);
#pragma unroll 1
  while (rest.at < rest.end && is_skipped(character_before(text, rest.end))) rest.end = character_before(text, rest.end);
  return rest;
}

INLINE bool parse_boolean(u128 text, bool& bad, bool&) {
  Scanner word = without_spaces<true>(text);
  bool yes = word.spells("true", 1) || word.spells("yes", 1) || word.spells("on", 2) || word.spells("1", 1);
  bad |= !(yes || word.spells("false", 1) || word.spells("no", 1) || word.spells("off", 2) || word.spells("0", 1));
  return yes;
}

template <class T> INLINE T parse_integer(u128 text, bool& bad, bool&) {
  Scanner rest = without_spaces<false>(text);
  bool is_negative = rest.accept_minus();
  bad |= !rest.is_digit();
  while (rest.accept('0'));
  i128 size = 0;
  rest.digits(size, 21);
  bad |= rest.at < rest.end;
  return narrow<T>(is_negative ? -size : size, bad);
}

// Halves round away from zero. `bound` is ten to the power of the precision.
INLINE i128 parse_decimal(u128 text, u32 scale, i128 bound, bool& bad, bool& unsure) {
  Scanner rest = without_spaces<true>(text);
  bool is_negative = rest.accept_minus(), has_digit = rest.is_digit();
  while (rest.accept('0'));
  u128 size = 0;
  u32 dropped = 0, places = 0;
  rest.digits(size, 38 - scale);
  if (rest.accept('.')) {
    has_digit |= rest.is_digit(), places = rest.digits(size, scale), rest.digits(dropped, 1);
    while (rest.is_digit()) rest.at++;
  }
  for (; places < scale; places++) size *= 10;
  // Arrow parses a number of over 38 characters in pieces, and its arithmetic may wrap.
  unsure |= rest.end > 38 && has_digit && (rest.at < rest.end || rest.end > 70);
  bad |= rest.at < rest.end || !has_digit;
  size += dropped >= 5;
  return below(is_negative ? -(i128)size : (i128)size, bound, bad);
}

// Correctly rounded, for up to 19 significant digits and a power of ten from -27 to 19.
INLINE double parse_real(u128 text, bool& is_rounded, bool& bad, bool& unsure) {
  Scanner rest = without_spaces<false>(text);
  u64 sign = (u64)rest.accept_minus() << 63, digits = 0;
  if (rest.spells("nan", 3)) return as_double(sign | 0x7FF8ULL << 48);
  if (rest.spells("inf", 3) || rest.spells("infinity", 8)) return as_double(sign | 0x7FFULL << 52);
  bool has_digit = false, has_point = false, is_exact = true;
  i64 power = 0;
#pragma unroll 1
  for (; rest.is_digit() || (!has_point && rest.peek() == '.'); rest.at++) {
    bool has_room = digits < 1000000000000000000ULL;
    if (!rest.is_digit()) has_point = true;
    else if (has_room) digits = digits * 10 + (rest.peek() - '0'), power -= has_point, has_digit = true;
    else is_exact &= rest.peek() == '0', power += !has_point;
  }
  if (rest.accept('e') || rest.accept('E')) {
    bool is_negative = rest.accept_minus();
    i64 given = 0;
    bad |= !rest.digits(given, 18);
    unsure |= rest.is_digit();
    power += is_negative ? -given : given;
  }
  bad |= rest.at < rest.end || !has_digit;
  if (bad || !digits) return as_double(sign);
  if (!is_exact || power < -27 || power > 19) return unsure = true, 0;
  u64 fives = 1;
#pragma unroll 1
  for (i64 i = 0; i < (power < 0 ? -power : power); i++) fives *= 5;
  // A quotient has 62 bits or more, and its remainder survives as the lowest one.
  int shift = power < 0 ? 62 + __clzll((i64)digits) : 0;
  u128 scaled = (u128)digits << shift, whole = power < 0 ? scaled / fives | (scaled % fives != 0) : scaled * fives;
  // A double holds 53 bits, from the highest that is set to the lowest.
  is_rounded = (whole & 0 - whole) <= whole >> 53;
  return as_double(sign | (bits_of(to_double((i128)whole)) + ((u64)(power - shift) << 52)));
}

INLINE double parse_double(u128 text, bool& bad, bool& unsure) {
  bool is_rounded;
  return parse_real(text, is_rounded, bad, unsure);
}

// Rounding twice is wrong only where the first rounding ends midway between two floats.
INLINE float parse_float(u128 text, bool& bad, bool& unsure) {
  bool is_rounded = false;
  double value = parse_real(text, is_rounded, bad, unsure);
  unsure |= is_rounded && bits_of(value) % (1 << 29) == 1 << 28;
  return (float)value;
}

INLINE i32 checked_day(i32 year, i32 month, i32 day, bool& bad) {
  bad |= month < 1 || month > 12 || day < 1 || day > first_of_month(year, month + 1) - first_of_month(year, month);
  return (i32)first_of_month(year, month) + day - 1;
}

// Nanoseconds since 1970 in UTC. If `may_lack_seconds`, a time may end with its minutes.
INLINE i128 parse_moment(u128 text, bool may_lack_seconds, bool& bad, bool& unsure) {
  Scanner rest = {text, 0, text_bytes(text)};
  i32 year = rest.exactly(4, bad), month = (bad |= !rest.accept('-'), rest.exactly(2, bad));
  i32 day = (bad |= !rest.accept('-'), rest.exactly(2, bad));
  i64 seconds = 86400LL * checked_day(year, month, day, bad), nanos = 0;
  if (!bad && rest.at < rest.end) {
    bad |= !(rest.accept('T') || rest.accept('t') || rest.accept(' '));
    i32 hour = rest.exactly(2, bad), second = 0;
    if (bad) return 0;
    bool odd = !rest.accept(':');
    i32 minute = rest.exactly(2, odd);
    if (rest.accept(':')) {
      second = rest.exactly(2, odd);
      if (rest.accept('.')) {
        u32 places = rest.digits(nanos, 9);
        for (odd |= !places; places < 9; places++) nanos *= 10;
      }
    } else {
      odd |= !may_lack_seconds;
    }
    seconds += 3600 * hour + 60 * minute + second;
    if (rest.peek() == '+' || rest.peek() == '-') {
      i32 sign = rest.accept_minus() ? -1 : 1, hours = rest.exactly(2, odd);
      i32 minutes = rest.accept(':') || rest.is_digit() ? rest.exactly(2, odd) : 0;
      seconds -= sign * (3600 * hours + 60 * minutes), odd |= hours > 23 || minutes > 59;
    } else {
      rest.accept('Z');
    }
    unsure |= odd || rest.at < rest.end || hour > 23 || minute > 59 || second > 59;
  }
  return (i128)seconds * 1000000000 + nanos;
}

INLINE i128 rounded_down(i128 x, i64 unit) { return x / unit - (x % unit < 0); }

INLINE i64 parse_timestamp(u128 text, i64 tick, bool may_lack_seconds, bool& bad, bool& unsure) {
  i128 nanos = parse_moment(text, may_lack_seconds, bad, unsure);
  return bad ? 0 : narrow<i64>(rounded_down(nanos, tick), unsure);
}

INLINE i32 parse_date(u128 text, bool& bad, bool& unsure) {
  Scanner rest = {text, 0, text_bytes(text)};
  if (rest.accept('+') || rest.accept('-')) return unsure |= rest.end >= 9 && find_byte(text, 1, '-') < rest.end, bad = true, 0;
  if (rest.end > 10) return (i32)rounded_down(parse_moment(text, false, bad, unsure), 86400000000000LL);
  i32 year = rest.exactly(4, bad), month = 0, day = 0;
  if (rest.accept('-')) {
    bad |= !rest.digits(month, 2) || !rest.accept('-') || !rest.digits(day, 2);
    // Arrow passes over what follows a short date.
    unsure |= !bad && rest.at < rest.end;
  } else {
    month = rest.exactly(2, bad), day = rest.exactly(2, bad), bad |= rest.at < rest.end;
  }
  return checked_day(year, month, day, bad);
}
