/* keeper.c: the thread that looks after the sockets on which nobody is receiving.
 *
 * A server that only sends must still answer pings, and notice that its peer has gone. A goroutine
 * for each socket would double an idle one's memory, and keep its heap from ending.
 *
 * Invariants:
 *   - The thread runs only while there are open sockets, and never waits for one.
 *   - It holds the lock while it is at a socket, so a socket that has been forgotten may be freed.
 */
#include "socket.h"

#define LONGEST_PERIOD GMPRT_SECOND
#define SHORTEST_PERIOD (10 * GMPRT_MILLISECOND)

/* The lock guards the rest. */
static struct {
  gmprt_thread_mutex lock;
  gmprt_thread_cond changed;
  gmprt_link sockets, unseen; /* Each is in one of these. A round moves the second to the first. */
  gmprt_time next_round;
  bool is_running, knows_of_forks;
} keeper = {GMPRT_THREAD_MUTEX_INIT,
            GMPRT_THREAD_COND_INIT,
            {&keeper.sockets, &keeper.sockets},
            {&keeper.unseen, &keeper.unseen}};

static void lock(void) { gmprt_thread_lock(&keeper.lock); }
static void unlock(void) { gmprt_thread_unlock(&keeper.lock); }

/* Returns whether the next round had to be brought forward for this socket. */
static bool plan_round(const gmprt_ws *ws, gmprt_time now) {
  gmprt_time period =
      gmprt_earlier(gmprt_earlier(ws->ping_interval, ws->close_time) / 4, LONGEST_PERIOD);
  gmprt_time when = now + (period > SHORTEST_PERIOD ? period : SHORTEST_PERIOD);
  bool is_sooner = when < keeper.next_round;
  if (is_sooner)
    keeper.next_round = when;
  return is_sooner;
}

static void move_first(gmprt_link *from, gmprt_link *to) {
  gmprt_link *link = from->next;
  gmprt_list_remove(link);
  if (to)
    gmprt_list_append(to, link);
}

/* Others get the lock between one socket and the next. */
static void make_round(gmprt_time now) {
  keeper.next_round = GMPRT_NEVER;
  gmprt_list_insert_after(&keeper.sockets, &keeper.unseen);
  gmprt_list_remove(&keeper.sockets);
  gmprt_list_init(&keeper.sockets);
  while (!gmprt_list_is_empty(&keeper.unseen)) {
    gmprt_ws *ws = gmprt_container_of(keeper.unseen.next, gmprt_ws, link);
    bool is_open = gmprt_ws_look_after(ws);
    move_first(&keeper.unseen, is_open ? &keeper.sockets : NULL);
    if (is_open)
      plan_round(ws, now);
    unlock();
    lock();
  }
}

static void *run(void *unused) {
  lock();
  while (!gmprt_list_is_empty(&keeper.sockets)) {
    gmprt_time now = gmprt_clock();
    if (now >= keeper.next_round)
      make_round(now);
    else
      gmprt_thread_wait(&keeper.changed, &keeper.lock, keeper.next_round);
  }
  keeper.is_running = false;
  unlock();
  return unused;
}

/* The sockets are the parent's. */
static void leave_parent(void) {
  while (!gmprt_list_is_empty(&keeper.sockets))
    move_first(&keeper.sockets, NULL);
  while (!gmprt_list_is_empty(&keeper.unseen))
    move_first(&keeper.unseen, NULL);
  keeper.changed = (gmprt_thread_cond)GMPRT_THREAD_COND_INIT;
  keeper.is_running = false;
  unlock();
}

bool gmprt_ws_keep(gmprt_ws *ws) {
  lock();
  if (!keeper.knows_of_forks)
    keeper.knows_of_forks = gmprt_at_fork(lock, unlock, leave_parent);
  if (!keeper.is_running) {
    keeper.next_round = GMPRT_NEVER;
    keeper.is_running = gmprt_thread_start(NULL, 0, run, NULL);
  }
  bool is_kept = keeper.is_running;
  if (is_kept)
    gmprt_list_append(&keeper.sockets, &ws->link);
  if (is_kept && plan_round(ws, gmprt_clock()))
    gmprt_thread_signal(&keeper.changed);
  unlock();
  return is_kept;
}

void gmprt_ws_forget(gmprt_ws *ws) {
  lock();
  if (gmprt_is_linked(&ws->link))
    gmprt_list_remove(&ws->link);
  unlock();
}
