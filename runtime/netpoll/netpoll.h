/* netpoll.h: the netpoller, as the scheduler sees it.
 *
 * The main heap's thread sleeps in one, so that its sockets never cost a hop between threads and a
 * host can watch a single descriptor. The Ms serve the others: see sched/pollers.c.
 *
 * Invariants:
 *   - At most one thread is inside gmprt_poller_poll for a given poller; the scheduler sees to it.
 *   - Every other function may be called from any thread.
 */
#ifndef GMPRT_NETPOLL_NETPOLL_H
#define GMPRT_NETPOLL_NETPOLL_H

#include "platform/system.h"
#include "sched/wait.h"

typedef struct gmprt_poller gmprt_poller;

/* Returns NULL when out of memory or descriptors. */
gmprt_poller *gmprt_poller_new(void);

/* Called once the runtime's last shared object is gone. */
void gmprt_poller_free(gmprt_poller *poller);

/* Waits for events until `deadline` on the real clock (GMPRT_NOWAIT: not at all), an interrupt or a
 * signal. Claims the goroutines whose descriptors are ready, and adds them to `ready`. */
void gmprt_poller_poll(gmprt_poller *poller, gmprt_time deadline, gmprt_batch *ready);

/* Makes the present or the next blocking poll return. A poll that does not wait may consume it. */
void gmprt_poller_interrupt(gmprt_poller *poller);

/* For gmprt_pollset_fd and its alarm. */
struct gmprt_pollset *gmprt_poller_set(gmprt_poller *poller);

/* Whether any goroutine waits for one of this poller's descriptors. One atomic load. A spawned heap
 * counts the waits in its own poller for itself, and they are not among these. */
bool gmprt_poller_has_waiters(const gmprt_poller *poller);

/* Whether, besides, a poll would return something. A hint; false if the system cannot tell. */
bool gmprt_poller_has_events(gmprt_poller *poller);

/* Provided by the scheduler: the poller that suits `g` best. Any is polled whenever it has
 * waiters. Returns NULL when the Ms are needed and cannot be started. */
gmprt_poller *gmprt_poller_for(gmprt_runtime *rt, const gmprt_g *g);

#endif
