/* self.c: the parts of platform/ that are about this process and its own streams, on Windows. */
#include <wchar.h>

#include "platform/process.h"
#include "platform/thread.h"
#include "platform/windows/win32.h"

#include <bcrypt.h>

int gmprt_process_id(void) { return (int)GetCurrentProcessId(); }

int gmprt_usable_cpus(void) {
  DWORD_PTR allowed = 0, all;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  /* The mask is 0 if the process spans several groups of processors. */
  return allowed ? __builtin_popcountll(allowed)
                 : (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

gmprt_status gmprt_entropy(void *bytes, size_t size) {
  return BCryptGenRandom(NULL, bytes, (ULONG)size, BCRYPT_USE_SYSTEM_PREFERRED_RNG) == 0
             ? GMPRT_OK
             : GMPRT_EIO;
}

size_t gmprt_environment(char *out, size_t room) {
  wchar_t *strings = GetEnvironmentStringsW(), *end = strings;
  if (!strings)
    return 0;
  while (*end)
    end += wcslen(end) + 1;
  int length = (int)(end - strings);
  int size = WideCharToMultiByte(CP_UTF8, 0, strings, length, NULL, 0, NULL, NULL);
  if ((size_t)size <= room)
    WideCharToMultiByte(CP_UTF8, 0, strings, length, out, size, NULL, NULL);
  FreeEnvironmentStringsW(strings);
  return (size_t)size;
}

void gmprt_keep_loaded(const void *address) {
  HMODULE module;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     address, &module);
}

/* What `-z nodelete` does elsewhere: a thread may still be in this code after its runtime closes.
 */
__attribute__((constructor)) static void keep_self_loaded(void) {
  static const char in_this_module = 0;
  gmprt_keep_loaded(&in_this_module);
}

/* There are no copies of a process to share with. */
void *gmprt_map_shared(size_t size) {
  (void)size;
  return NULL;
}

void gmprt_unmap_shared(void *memory, size_t size) { (void)memory, (void)size; }

void gmprt_stream_lock(FILE *stream) { _lock_file(stream); }
void gmprt_stream_unlock(FILE *stream) { _unlock_file(stream); }
