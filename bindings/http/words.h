/* words.h: HTTP's words, whose case does not matter. No locale affects them. */
#ifndef GMPRT_HTTP_WORDS_H
#define GMPRT_HTTP_WORDS_H

#include <stdbool.h>
#include <string.h>

static inline char gmprt_http_lower(char c) {
  return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

/* Whether the text is `word`, which is in lower case, in any case. */
static inline bool gmprt_http_is(const char *text, size_t size, const char *word) {
  if (size != strlen(word))
    return false;
  for (size_t i = 0; i < size; i++)
    if (gmprt_http_lower(text[i]) != word[i])
      return false;
  return true;
}

#endif
