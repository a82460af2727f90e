/* text.c: between UTF-8 and the system's UTF-16. */
#include <wchar.h>

#include "platform/windows/win32.h"

/* From this length on, a folder's path needs the prefix that lifts the limit. */
enum { LONG_PATH = MAX_PATH - 12 };

gmprt_status gmprt_widen(const char *text, int size, wchar_t **out) {
  int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, size, NULL, 0);
  *out = length > 0 ? malloc((size_t)length * sizeof **out) : NULL;
  if (!*out)
    return length > 0 ? GMPRT_NOMEM : gmprt_system_status(EILSEQ);
  MultiByteToWideChar(CP_UTF8, 0, text, size, *out, length);
  return GMPRT_OK;
}

/* The system takes a path with the prefix as it is, so it must be absolute and have no "..". */
static gmprt_status add_prefix(wchar_t **path, DWORD room) {
  static const wchar_t for_drive[] = L"\\\\?\\", for_share[] = L"\\\\?\\UNC";
  enum { SPARE = sizeof for_share / sizeof *for_share };
  wchar_t *whole = malloc((SPARE + room) * sizeof *whole);
  if (!whole)
    return GMPRT_NOMEM;
  wchar_t *full = whole + SPARE;
  DWORD length = GetFullPathNameW(*path, room, full, NULL);
  if (length == 0 || length >= room) { /* Another thread has changed the current folder. */
    free(whole);
    return gmprt_system_status(ENAMETOOLONG);
  }
  bool is_share = full[0] == L'\\', has_prefix = is_share && wcschr(L"?.", full[2]);
  const wchar_t *prefix = has_prefix ? L"" : is_share ? for_share : for_drive;
  size_t skipped = is_share && !has_prefix;
  wmemmove(wcscpy(whole, prefix) + wcslen(prefix), full + skipped, length + 1 - skipped);
  free(*path);
  *path = whole;
  return GMPRT_OK;
}

gmprt_status gmprt_widen_path(const char *path, wchar_t **out) {
  gmprt_status status = gmprt_widen(path, -1, out);
  DWORD room = status == GMPRT_OK ? GetFullPathNameW(*out, 0, NULL, NULL) : 0;
  if (room >= LONG_PATH && (status = add_prefix(out, room)) != GMPRT_OK) {
    free(*out);
    *out = NULL;
  }
  return status;
}

gmprt_status gmprt_widen_short_path(const char *path, wchar_t **out) {
  enum { ROOM = MAX_PATH - 1 }; /* The system adds a backslash to a current folder. */
  wchar_t *given, full[ROOM];
  *out = NULL;
  gmprt_status status = gmprt_widen(path, -1, &given);
  if (status != GMPRT_OK)
    return status;
  DWORD length = GetFullPathNameW(given, ROOM, full, NULL);
  free(given);
  if (length == 0 || length >= ROOM)
    return gmprt_system_status(ENAMETOOLONG);
  return (*out = _wcsdup(full)) ? GMPRT_OK : GMPRT_NOMEM;
}

gmprt_status gmprt_add_narrowed(gmprt_buffer *out, const wchar_t *text, size_t length) {
  size_t most = 3 * length + 1;
  if (!gmprt_buffer_reserve(out, most, SIZE_MAX))
    return GMPRT_NOMEM;
  out->end += (size_t)WideCharToMultiByte(CP_UTF8, 0, text, (int)length, out->bytes + out->end,
                                          (int)most, NULL, NULL);
  out->bytes[out->end++] = '\0';
  return GMPRT_OK;
}
