/* watch.h: the netpoller, as a descriptor sees it. Private to this folder. */
#ifndef GMPRT_NETPOLL_WATCH_H
#define GMPRT_NETPOLL_WATCH_H

#include "netpoll/descriptor.h"
#include "netpoll/netpoll.h"

/* One descriptor's registration with one poller. */
struct gmprt_watch {
  gmprt_registration registration; /* First, so that an event leads to the watch. */
  gmprt_descriptor *descriptor;    /* The poller's lock. NULL once the watch is retired. */
  union {
    gmprt_poller *poller; /* Constant until it is retired. */
    gmprt_watch *next;    /* The poller's lock. Links the retired watches. */
  };
};

/* Returns NULL when out of memory. */
gmprt_watch *gmprt_watch_new(gmprt_poller *poller, gmprt_descriptor *descriptor);

/* Asks for an event. The caller holds the descriptor's lock. */
gmprt_status gmprt_watch_arm(gmprt_watch *watch, gmprt_direction direction);

/* Frees the watch; no event reaches its descriptor afterwards. The caller holds no lock. */
void gmprt_watch_retire(gmprt_watch *watch);

/* Counts a goroutine in (1) as its wait begins, and out (-1) once it runs again. So the count is
 * never zero while a woken goroutine is on its way to a run queue. */
void gmprt_poller_count_waiter(gmprt_poller *poller, int change);

/* Provided by descriptor.c: records an event, and claims those who wait for it. */
void gmprt_descriptor_notify(gmprt_descriptor *descriptor, const gmprt_event *event,
                             gmprt_batch *ready);

#endif
