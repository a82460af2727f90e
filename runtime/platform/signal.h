/* signal.h: naming, sending and catching signals. A system without them gives its nearest events
 * the same names, such as "INT" for Ctrl-C. */
#ifndef GMPRT_PLATFORM_SIGNAL_H
#define GMPRT_PLATFORM_SIGNAL_H

#include "platform/system.h"

#define GMPRT_SIGKILL 9

/* Bit n stands for signal n. */
typedef uint64_t gmprt_signal_set;
#define GMPRT_SIGNAL_LIMIT 64

static inline bool gmprt_signal_set_has(gmprt_signal_set set, int signal) {
  return set >> signal & 1;
}

bool gmprt_signal_exists(int64_t signal);

/* Such as "TERM", or NULL for a signal that has only a number. */
const char *gmprt_signal_name(int signal);

/* The signal with such a name as "TERM" or "sigterm", or 0. */
int gmprt_signal_number(const char *name, size_t length);

/* Why a script may not catch the signal, as the end of a sentence about it; or NULL. */
const char *gmprt_signal_why_uncatchable(int signal);

gmprt_status gmprt_signal_send(int process_id, int signal);

/* Catching. Handlers belong to the process, so process/signals.c is the only caller. */

/* Makes what gmprt_signal_wait needs. Returns false if descriptors have run out. */
bool gmprt_signal_open(void);

/* Frees that, if it is open, once nothing waits. `is_forked` says that the other threads are gone.
 */
void gmprt_signal_close(bool is_forked);

/* Catches exactly these signals from now on, gives the others their earlier handlers back, and ends
 * the present or the next gmprt_signal_wait. Calls come one at a time. */
void gmprt_signal_catch(gmprt_signal_set set);

/* Sleeps until a signal may have been caught. `set` is the one that is being caught. For a thread
 * that does nothing else. */
void gmprt_signal_wait(gmprt_signal_set set);

/* How many times the signal has been caught since the last call. */
unsigned gmprt_signal_take(int signal);

#endif
