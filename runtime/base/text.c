/* text.c: numbers and escapes. See text.h. */
#include "base/text.h"

void gmprt_text_add_number(gmprt_text *text, uint64_t number, int width) {
  char digits[20];
  char *first = digits + sizeof digits;
  do
    *--first = (char)('0' + number % 10);
  while ((number /= 10) > 0 || digits + sizeof digits - first < width);
  gmprt_text_add_bytes(text, first, (size_t)(digits + sizeof digits - first));
}

/* Not controls, surrogates, line separators, changes of direction, or the two that XML forbids. */
static bool is_printable(uint32_t code) {
  return (code >= 0x20 && code < 0x7F) || (code >= 0xA0 && code < 0x2028) ||
         (code > 0x202E && code < 0x2066) || (code > 0x2069 && code < 0xD800) ||
         (code > 0xDFFF && code < 0xFFFE) || (code > 0xFFFF && code <= 0x10FFFF);
}

/* The length of the printable character that `bytes` begins with, or 0. */
static size_t printable_length(const unsigned char *bytes, size_t available) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  if (bytes[0] < 0xC0 || bytes[0] >= 0xF8)
    return bytes[0] < 0x80 && is_printable(bytes[0]);
  size_t length = 2 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
  uint32_t code = bytes[0] & (0x7FU >> length);
  for (size_t i = 1; i < length; i++) {
    if (i == available || (bytes[i] & 0xC0) != 0x80)
      return 0;
    code = code << 6 | (bytes[i] & 0x3FU);
  }
  return code >= least[length] && is_printable(code) ? length : 0;
}

static void escape_byte(gmprt_text *text, unsigned char byte, gmprt_escaping how) {
  static const char plain[] = "\"\\\n\r\t", letters[] = "\"\\nrt", hex[] = "0123456789ABCDEF";
  const char *known = memchr(plain, byte, sizeof plain - 1);
  char numeric[] = {'\\', '\\', 'x', hex[byte >> 4], hex[byte & 15], '\0'};
  if (known)
    gmprt_text_add_bytes(text, (char[]){'\\', letters[known - plain]}, 2);
  else
    gmprt_text_add(text, numeric + (how != GMPRT_AS_JSON));
}

void gmprt_text_escape(gmprt_text *text, const char *bytes, size_t length, gmprt_escaping how) {
  for (const char *end = bytes + length; bytes < end;) {
    bool is_special = *bytes == '"' || *bytes == '\\' || (*bytes == ';' && how == GMPRT_AS_FRAME);
    size_t size =
        is_special ? 0 : printable_length((const unsigned char *)bytes, (size_t)(end - bytes));
    if (size > 0)
      gmprt_text_add_bytes(text, bytes, size);
    else
      escape_byte(text, (unsigned char)*bytes, how);
    bytes += size > 0 ? size : 1;
  }
}
