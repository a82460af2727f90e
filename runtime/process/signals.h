/* signals.h: the operating system's signals, as calls or as values on channels. */
#ifndef GMPRT_SIGNALS_H
#define GMPRT_SIGNALS_H

#include "chan/chan.h"
#include "platform/signal.h"

/* Starts as zero, apart from `notify`. The rest belongs to signals.c. */
typedef struct gmprt_signal_listener {
  /* Called on an ordinary thread, not in a handler. Must not block, or change any listener. */
  void (*notify)(struct gmprt_signal_listener *listener, int signal);
  gmprt_link link;
  gmprt_signal_set wanted;
} gmprt_signal_listener;

/* From now on, notifies `listener` of exactly the signals in `set`. Any number may share a signal.
 * After the empty set it may be freed. Returns false if no thread could be started. */
bool gmprt_signals_listen(gmprt_signal_listener *listener, gmprt_signal_set set);

/* Makes the value that stands for a signal, on any thread. Its kind is NONE when out of memory. */
typedef gmprt_value (*gmprt_signal_describer)(int signal);

/* Sends the signals in `set` on `chan`, a shared channel of unlimited capacity, until it is stopped
 * or its runtime closes. Returns OK, NOMEM, EXHAUSTED or FORKED. */
gmprt_status gmprt_signals_start(gmprt_chan *chan, gmprt_signal_set set,
                                 gmprt_signal_describer describe);

/* Sends no more on `chan`. A signal that nobody else wants gets its earlier handler back.
 * Returns false if it had been stopped already. */
bool gmprt_signals_stop(gmprt_chan *chan);

#endif
