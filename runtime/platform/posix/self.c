/* self.c: the parts of platform/process.h, memory.h and file.h that are about this process and its
 * own streams. They open nothing, so a build without I/O has them too. */
#include "platform/process.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "platform/memory.h"
#include "platform/posix/native.h"

int gmprt_process_id(void) { return getpid(); }

size_t gmprt_environment(char *out, size_t room) {
  size_t total = 0;
  for (char **entry = gmprt_native_environment(); entry && *entry; entry++) {
    size_t size = strlen(*entry) + 1;
    if (total + size <= room)
      memcpy(out + total, *entry, size);
    total += size;
  }
  return total;
}

void gmprt_keep_loaded(const void *address) {
  Dl_info library;
  if (!dladdr(address, &library))
    return;
  void *handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  if (handle)
    dlclose(handle);
}

void *gmprt_map_shared(size_t size) {
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | GMPRT_MAP_SPARSE, -1, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

void gmprt_unmap_shared(void *memory, size_t size) { munmap(memory, size); }

void gmprt_trim_memory(void) { gmprt_native_trim(); }

void gmprt_stream_lock(FILE *stream) { flockfile(stream); }
void gmprt_stream_unlock(FILE *stream) { funlockfile(stream); }
