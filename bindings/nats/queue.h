/* queue.h: durable work queues.
 *
 * A queue is a JetStream stream with work-queue retention, and one pull consumer that all receivers
 * share. Their names are part of the stored format.
 */
#ifndef GMPRT_NATS_QUEUE_H
#define GMPRT_NATS_QUEUE_H

#include "client.h"

#define GMPRT_NATS_CONSUMER "workers"
#define GMPRT_NATS_MAX_NAME 128

typedef struct gmprt_nats_names {
  char queue[GMPRT_NATS_MAX_NAME + 16];
  char stream[GMPRT_NATS_MAX_NAME + 48], subject[GMPRT_NATS_MAX_NAME + 32];
} gmprt_nats_names;

typedef struct gmprt_nats_settings {
  gmprt_nats_names names;
  gmprt_nats_format format;
  gmprt_time ack_wait, timeout;
  int replicas; /* 0: three in a cluster, and one on a lone server. */
  size_t prefetch;
  /* The consumer's limits on one fetch, or 0. A fetcher's thread updates its own copy. */
  int64_t max_batch, max_expires;
} gmprt_nats_settings;

/* stream.c. These block their thread. */

gmprt_nats_names gmprt_nats_names_of(const char *queue, const char *suffix);

/* One try at something that JetStream may be unable to do just now. */
typedef struct gmprt_nats_attempt {
  gmprt_nats_connection *connection;
  gmprt_nats_settings *settings;
  jsCtx *jetstream;
  jsOptions options;
  jsErrCode code;
  natsMsg *message; /* For gmprt_nats_set_aside. */
  int64_t result;
} gmprt_nats_attempt;

typedef natsStatus gmprt_nats_operation(gmprt_nats_attempt *attempt);

/* Creates what is missing, and fills in the settings' ack_wait, if 0, replicas and limits. */
gmprt_nats_operation gmprt_nats_create, gmprt_nats_count, gmprt_nats_delete;

/* Reads the consumer's limits again. If it is missing, creates it and sets `result`. Returns
 * NATS_NOT_FOUND if the stream is missing. */
gmprt_nats_operation gmprt_nats_check_consumer;

/* Copies a message to the queue NAME.rejected. */
gmprt_nats_operation gmprt_nats_set_aside;

/* From 2.10.14 on, a leader calls a message a duplicate, with the sequence 0, while the first copy
 * still waits for a quorum that may never come. */
static inline bool gmprt_nats_is_stored(const jsPubAck *answer) { return answer->Sequence > 0; }

bool gmprt_nats_is_transient(natsStatus status, jsErrCode code);

/* Repeats an operation while its failures are transient, for up to `timeout`. */
natsStatus gmprt_nats_retry(gmprt_nats_operation *operation, gmprt_nats_attempt *attempt,
                            gmprt_time timeout);

/* fetcher.c */

/* Pushes a channel of deliveries, and returns it. Nothing is fetched until it has been started. */
gmprt_chan *gmprt_nats_push_fetcher(lua_State *L, gmprt_nats_connection *connection,
                                    const gmprt_nats_settings *settings);

/* Returns false, with the channel closed, if there is no thread for it. */
bool gmprt_nats_start_fetcher(gmprt_chan *chan);

static inline gmprt_nats_source *gmprt_nats_source_of(gmprt_chan *chan) {
  return *(gmprt_nats_source **)gmprt_lua_chan_data(chan);
}

#endif
