// Text functions that not every module needs. The first ones give a part of their argument, and the rest make new text.

// The character at byte `at`, which is moved past it.
INLINE u32 next_character(u128 text, u32& at) {
  u32 character = text_byte(text, at++);
  if (character < 0x80) return character;
  character &= character < 0xE0 ? 0x1F : character < 0xF0 ? 0x0F : 0x07;
#pragma unroll 1
  while (at < text_bytes(text) && continues_character(text_byte(text, at))) character = character << 6 | text_byte(text, at++) % 64;
  return character;
}

// The position of the character that ends at byte `at`.
INLINE u32 character_before(u128 text, u32 at) {
  do at--;
  while (at && continues_character(text_byte(text, at)));
  return at;
}

// Counted from 1, and 0 if there is none.
INLINE u32 strpos(u128 text, u128 part) {
  u32 at = find_text(text, 0, part);
  return at == NOWHERE ? 0 : characters(text_part(text, 0, at)) + 1;
}

// A negative count leaves out that many characters from the other end.
INLINE u128 left(u128 text, i64 count) {
  return text_part(text, 0, advance(text, 0, count < 0 ? (i128)characters(text) + count : count));
}

INLINE u128 right(u128 text, i64 count) {
  return text_part(text, advance(text, 0, count < 0 ? -(i128)count : (i128)characters(text) - count), text_bytes(text));
}

template <bool START, bool END> INLINE u128 trim(u128 text, u128 unwanted) {
  u32 from = 0, to = text_bytes(text);
#pragma unroll 1
  for (u32 next; START && from < to && contains(unwanted, text_part(text, from, next = advance(text, from, 1)));) from = next;
#pragma unroll 1
  for (u32 last; END && from < to && contains(unwanted, text_part(text, last = character_before(text, to), to));) to = last;
  return text_part(text, from, to);
}

// The last position at which `part` starts and is over by `end`.
INLINE u32 find_last_text(u128 text, u32 end, u128 part) {
#pragma unroll 1
  for (; end >= text_bytes(part); end--)
    if (matches_at(text, end - text_bytes(part), part)) return end - text_bytes(part);
  return NOWHERE;
}

// Fields are counted from 1, or back from -1.
INLINE u128 split_part(u128 text, u128 separator, i64 field, bool& bad) {
  bad |= !field;
  if (!text_bytes(separator)) return field == 1 || field == -1 ? text : 0;
  u32 from = 0, to = text_bytes(text);
#pragma unroll 1
  for (; field; field += field < 0 ? 1 : -1) {
    u32 at = field > 0 ? find_text(text, from, separator) : find_last_text(text, to, separator);
    if (at == NOWHERE) return field == 1 || field == -1 ? text_part(text, from, to) : 0;
    if (field == 1 || field < -1) to = at; else from = at + text_bytes(separator);
    if (field == 1 || field == -1) break;
  }
  return text_part(text, from, to);
}

// A *case table* lists characters in order, each with the up to three that it becomes. Its two words are where it starts
// among the literals, and its length.
struct alignas(16) CaseEntry {
  u32 from, to[3];
};

INLINE CaseEntry change_case(const Args& args, int at, u32 character, bool to_upper) {
  if (character < 0x80) return {character, {character - (to_upper ? 'a' : 'A') < 26 ? character ^ 32 : character}};
  const CaseEntry* table = (const CaseEntry*)(args[ARG_LITERALS] + args[at]);
#pragma unroll 1
  for (u32 low = 0, high = (u32)args[at + 1]; low < high;) {
    u32 middle = (low + high) / 2;
    if (table[middle].from == character) return table[middle];
    if (table[middle].from < character) low = middle + 1; else high = middle;
  }
  return {character, {character}};
}

// As `like`, but by characters, each of which is first folded by the case table at `at`.
INLINE bool ilike(const Args& args, int table, u128 text, u128 pattern) {
  u32 at = 0, wanted = 0, retry_at = 0, retry_wanted = 0, end = text_bytes(pattern);
#pragma unroll 1
  while (at < text_bytes(text)) {
    if (wanted < end) {
      u32 symbol = next_character(pattern, wanted);
      if (symbol == '%') {
        if (wanted == end) return true;
        retry_at = at, retry_wanted = wanted;
        continue;
      }
      u32 found = next_character(text, at);
      if (symbol == '_') continue;
      if (symbol == '\\' && wanted < end) symbol = next_character(pattern, wanted);
      if (change_case(args, table, symbol, true).to[0] == change_case(args, table, found, true).to[0]) continue;
    }
    if (!retry_wanted) return false;
    at = retry_at = advance(text, retry_at, 1), wanted = retry_wanted;
  }
  while (wanted < end && text_byte(pattern, wanted) == '%') wanted++;
  return wanted == end;
}

// Takes the bytes of new text. With no `to`, it only counts them and keeps the first twelve.
struct TextWriter {
  u64* to;
  u64 bytes, pending;
  u128 first;

  INLINE void byte(u8 byte) {
    if (bytes < 12) first |= (u128)byte << (32 + 8 * bytes);
    pending |= (u64)byte << bytes % 8 * 8;
    if (++bytes % 8 == 0) flush();
  }

  INLINE void flush() {
    if (to) *to++ = pending;
    pending = 0;
  }

  INLINE void part(u128 text, u32 from, u32 end) {
    if (!to && bytes >= 12) return (void)(bytes += end - from);
#pragma unroll 1
    for (; from < end; from++) byte(text_byte(text, from));
  }

  INLINE void text(u128 text) { part(text, 0, text_bytes(text)); }

  INLINE void character(u32 character) {
    u32 tails = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    byte(tails ? (u8)(0xFF80 >> tails) | character >> 6 * tails : character);
#pragma unroll 1
    while (tails--) byte(0x80 | (character >> 6 * tails) % 64);
  }

  // At least `least` digits, with a point before the last `places` of them.
  INLINE void number(i128 number, u32 least, u32 places) {
    if (number < 0) byte('-');
    u128 rest = magnitude(number), unit = 1;
    u32 digits = 1;
#pragma unroll 1
    for (; digits < 39 && (digits < least || unit * 10 <= rest); digits++) unit *= 10;
#pragma unroll 1
    for (; digits; digits--) {
      if (digits == places) byte('.');
      u8 digit = '0';
#pragma unroll 1
      for (; rest >= unit; rest -= unit) digit++;
      byte(digit), unit = unit >> 64 ? unit / 10 : (u64)unit / 10;
    }
  }
};

// The text that `write` gives. If it is long, it goes in the launch's *arena*, whose first word counts the bytes that have
// been asked for. A full arena sets `bad`.
template <class Write> INLINE u128 new_text(const Args& args, bool is_wanted, bool& bad, Write write) {
  if (!is_wanted) return 0;
  TextWriter counted = {};
  write(counted);
  if (counted.bytes <= 12) return counted.first | counted.bytes;
  u64 padded = (counted.bytes + 7) / 8 * 8, start = 8 + atomicAdd(args.array<u64>(ARG_ARENA), padded);
  if (start + padded > args[ARG_ARENA_BYTES] || counted.bytes >> 31) return bad = true, 0;
  TextWriter writer = {(u64*)(args[ARG_ARENA] + start)};
  write(writer);
  if (writer.bytes % 8) writer.flush();
  return wide((u64)counted.first | counted.bytes, args[ARG_ARENA] + start);
}

INLINE void write_replaced(TextWriter& out, u128 text, u128 old, u128 replacement) {
  u32 from = 0;
#pragma unroll 1
  for (u32 at; text_bytes(old) && (at = find_text(text, from, old)) != NOWHERE; from = at + text_bytes(old))
    out.part(text, from, at), out.text(replacement);
  out.part(text, from, text_bytes(text));
}

// The lower case of a Greek sigma depends on the letters around it, so that is left to the CPU.
INLINE void write_in_case(TextWriter& out, const Args& args, int table, u128 text, bool to_upper, bool& bad) {
#pragma unroll 1
  for (u32 at = 0; at < text_bytes(text);) {
    CaseEntry entry = change_case(args, table, next_character(text, at), to_upper);
    bad |= !to_upper && entry.from == 0x3A3;
    out.character(entry.to[0]);
    if (entry.to[1]) out.character(entry.to[1]);
    if (entry.to[2]) out.character(entry.to[2]);
  }
}

INLINE void write_date(TextWriter& out, i32 days, bool& bad) {
  Date date = date_of(calendar_day(days, bad));
  bad |= date.year < 0 || date.year > 9999;
  out.number(date.year, 4, 0), out.byte('-'), out.number(date.month, 2, 0), out.byte('-'), out.number(date.day, 2, 0);
}

INLINE void write_boolean(TextWriter& out, bool value) {
#pragma unroll 1
  for (const char* letter = value ? "true" : "false"; *letter; letter++) out.byte(*letter);
}
