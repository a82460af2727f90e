/* process.c: platform/process.h on POSIX. */
#include "platform/process.h"

#include <dlfcn.h>

void gmprt_keep_loaded(const void *address) {
  Dl_info library;
  if (!dladdr(address, &library))
    return;
  void *handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  if (handle)
    dlclose(handle);
}
