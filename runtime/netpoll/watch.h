/* watch.h: the netpoller, as a descriptor sees it. */
#ifndef GMPRT_WATCH_H
#define GMPRT_WATCH_H

#include "netpoll/descriptor.h"
#include "netpoll/netpoll.h"

/* Returns NULL when out of memory. */
gmprt_watch *gmprt_watch_new(gmprt_poller *poller, gmprt_descriptor *descriptor);

/* Asks for an event. Returns 0 or an errno. The caller holds the descriptor's lock. */
int gmprt_watch_arm(gmprt_watch *watch, gmprt_direction direction);

/* Frees the watch; no event reaches its descriptor afterwards. The caller holds no lock. */
void gmprt_watch_retire(gmprt_watch *watch);

/* Counts a goroutine in (1) as its wait begins, and out (-1) once it runs again. So the count is
 * never zero while a woken goroutine is on its way to a run queue. */
void gmprt_poller_count_waiter(gmprt_poller *poller, int change);

/* Provided by descriptor.c: records an event, and claims those who wait for it. */
void gmprt_descriptor_notify(gmprt_descriptor *descriptor, const gmprt_event *event,
                             gmprt_batch *ready);

#endif
