/* heap_job.h: the part of a heap that the scheduler, channels and the netpoller may know. */
#ifndef GMPRT_HEAP_JOB_H
#define GMPRT_HEAP_JOB_H

#include "heap/heap.h"

#endif
