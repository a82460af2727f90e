/* process.h: this process, and the programs that it starts. */
#ifndef GMPRT_PLATFORM_PROCESS_H
#define GMPRT_PLATFORM_PROCESS_H

#include "platform/system.h"

/* Keeps the shared library that holds `address` loaded until the process ends. */
void gmprt_keep_loaded(const void *address);

#endif
