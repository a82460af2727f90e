/* stream.c: what a queue asks of JetStream's management, on a thread that may block. */
#include "queue.h"

#define DEFAULT_ACK_WAIT (30 * GMPRT_SECOND)
#define ATTEMPT_TIME (2 * GMPRT_SECOND)
#define PAUSE_TIME (100 * GMPRT_MILLISECOND)

enum { CLUSTER_REPLICAS = 3, MOST_WAITING_FETCHES = 1 << 16, MOST_UNACKED = 1 << 30 };
enum { MOST_PASSES = 8 }; /* Of upgrade_stream, which needs four if nothing fails. */

/* Error codes of nats-server 2.11, which older releases of nats.c do not name. */
enum { DUPLICATE_IN_PROCESS = 10158, TOO_MANY_REQUESTS = 10167 };

static void replace_with_tildes(char *text, const char *characters) {
  while ((text = strpbrk(text, characters)))
    *text = '~';
}

static uint64_t fnv1a(const char *text) {
  uint64_t hash = 0xCBF29CE484222325;
  for (; *text; text++)
    hash = (hash ^ (unsigned char)*text) * 0x100000001B3;
  return hash;
}

/* A stream's name may have no dot, and a queue's no tilde. Nor may it have a percent sign, as the
 * server uses it in a format string. The hash tells those names apart; no other has "~~". */
gmprt_nats_names gmprt_nats_names_of(const char *queue, const char *suffix) {
  gmprt_nats_names names;
  (void)snprintf(names.queue, sizeof names.queue, "%.*s%s", GMPRT_NATS_MAX_NAME, queue, suffix);
  (void)snprintf(names.subject, sizeof names.subject, "gmp.queue.%s", names.queue);
  (void)snprintf(names.stream, sizeof names.stream,
                 strchr(queue, '%') ? "gmp-%s~~%016" PRIx64 : "gmp-%s", names.queue,
                 fnv1a(names.queue));
  replace_with_tildes(names.stream, ".%");
  return names;
}

/* Stores a copy of `message` in a queue. `id` may be NULL. */
static natsStatus store(gmprt_nats_attempt *self, const gmprt_nats_names *names,
                        const natsMsg *message, const char *id) {
  jsPubAck *answer = NULL;
  jsPubOptions options = {.MsgId = id};
  natsStatus status = js_Publish(&answer, self->jetstream, names->subject, natsMsg_GetData(message),
                                 natsMsg_GetDataLength(message), &options, &self->code);
  /* The library blames a lack of JetStream, but the stream only lacks a leader. */
  if (status == NATS_NO_RESPONDERS)
    self->code = 0;
  if (status == NATS_OK && !gmprt_nats_is_stored(answer))
    status = NATS_TIMEOUT;
  jsPubAck_Destroy(answer);
  return status;
}

/* A full stream refuses new messages, where by default it would drop old ones. */
static natsStatus add_stream(gmprt_nats_attempt *self, const gmprt_nats_names *names, int replicas,
                             jsStreamInfo **info) {
  jsStreamConfig config;
  jsStreamConfig_Init(&config);
  config.Name = names->stream;
  config.Subjects = (const char *[]){names->subject};
  config.SubjectsLen = 1;
  config.Retention = js_WorkQueuePolicy;
  config.Discard = js_DiscardNew;
  config.Storage = js_FileStorage;
  config.Replicas = replicas;
  return js_AddStream(info, self->jetstream, &config, &self->options, &self->code);
}

/* A stream that exists is left as it is, so that an operator can tune it. */
static natsStatus find_or_add_stream(gmprt_nats_attempt *self, const gmprt_nats_names *names) {
  jsStreamInfo *info = NULL;
  int replicas = self->settings->replicas;
  natsStatus status =
      js_GetStreamInfo(&info, self->jetstream, names->stream, &self->options, &self->code);
  if (status == NATS_NOT_FOUND)
    status = add_stream(self, names, replicas ? replicas : CLUSTER_REPLICAS, &info);
  if (status != NATS_OK && self->code == JSStreamReplicasNotSupportedErr && !replicas)
    status = add_stream(self, names, 1, &info);
  if (status == NATS_OK)
    self->settings->replicas = (int)info->Config->Replicas;
  jsStreamInfo_Destroy(info);
  return status;
}

/* Version 1 of the stored format kept percent signs in a stream's name, so its consumer cannot
 * work. Its messages are moved without one. Each step may be repeated, or be taken by two processes
 * at once. */

static natsStatus move_message(gmprt_nats_attempt *self, const gmprt_nats_names *names,
                               const jsStreamInfo *old, uint64_t sequence) {
  natsMsg *message = NULL;
  char id[48];
  (void)snprintf(id, sizeof id, "%" PRId64 ".%" PRIu64, old->Created, sequence);
  const char *from = old->Config->Name;
  natsStatus status =
      js_GetMsg(&message, self->jetstream, from, sequence, &self->options, &self->code);
  if (status == NATS_OK)
    status = store(self, names, message, id);
  if (status == NATS_MAX_PAYLOAD) /* Another service's message may leave no room for a header. */
    status = store(self, names, message, NULL);
  /* This fails if another process was first. A message that stays is found by the next pass. */
  if (status == NATS_OK)
    js_DeleteMsg(self->jetstream, from, sequence, &self->options, NULL);
  natsMsg_Destroy(message);
  return status == NATS_NOT_FOUND ? NATS_OK : status;
}

static natsStatus inherit_settings(gmprt_nats_attempt *self, const jsStreamConfig *old) {
  jsConsumerInfo *info = NULL;
  natsStatus status = js_GetConsumerInfo(&info, self->jetstream, old->Name, GMPRT_NATS_CONSUMER,
                                         &self->options, &self->code);
  if (status == NATS_OK && !self->settings->ack_wait)
    self->settings->ack_wait = info->Config->AckWait;
  self->settings->replicas = (int)old->Replicas;
  jsConsumerInfo_Destroy(info);
  return status == NATS_NOT_FOUND ? NATS_OK : status;
}

/* One pass. The old stream is deleted only if it was seen empty after it had lost its subject. */
static natsStatus move_messages(gmprt_nats_attempt *self, const gmprt_nats_names *names,
                                const jsStreamInfo *old) {
  jsStreamConfig config = *old->Config;
  if (config.SubjectsLen != 1 || strcmp(config.Subjects[0], config.Name) != 0) {
    config.Subjects = &config.Name; /* An unused one: two streams cannot have the same subject. */
    config.SubjectsLen = 1;
    return js_UpdateStream(NULL, self->jetstream, &config, &self->options, &self->code);
  }
  natsStatus status = inherit_settings(self, &config);
  if (status == NATS_OK)
    status = find_or_add_stream(self, names);
  if (status == NATS_OK && old->State.Msgs == 0)
    return js_DeleteStream(self->jetstream, config.Name, &self->options, &self->code);
  for (uint64_t at = old->State.FirstSeq; status == NATS_OK && at <= old->State.LastSeq; at++)
    status = move_message(self, names, old, at);
  return status;
}

static natsStatus upgrade_stream(gmprt_nats_attempt *self, const gmprt_nats_names *names) {
  char old_name[sizeof names->stream];
  (void)snprintf(old_name, sizeof old_name, "gmp-%s", names->queue);
  replace_with_tildes(old_name, ".");
  natsStatus status = NATS_OK;
  for (int pass = 0; status == NATS_OK && pass < MOST_PASSES; pass++) {
    jsStreamInfo *old = NULL;
    status = js_GetStreamInfo(&old, self->jetstream, old_name, &self->options, &self->code);
    if (status == NATS_OK)
      status = move_messages(self, names, old);
    jsStreamInfo_Destroy(old);
  }
  return status == NATS_NOT_FOUND ? NATS_OK : status == NATS_OK ? NATS_TIMEOUT : status;
}

static natsStatus ensure_stream(gmprt_nats_attempt *self, const gmprt_nats_names *names) {
  natsStatus status = strchr(names->queue, '%') ? upgrade_stream(self, names) : NATS_OK;
  status = status == NATS_OK ? find_or_add_stream(self, names) : status;
  if (strchr(names->queue, '%') && self->code == JSStreamSubjectOverlapErr)
    self->code = JSStreamNameExistErr; /* Transient: a cluster's nodes see the move one by one. */
  return status;
}

/* Each fetcher bounds its own share of the open messages. Under the server's default of 1,000 for
 * all, that many delayed retries would stop the queue. 0 asks for that or the operator's limit. */
static natsStatus add_consumer(gmprt_nats_attempt *self, int most_unacked, jsConsumerInfo **info) {
  jsConsumerConfig config;
  jsConsumerConfig_Init(&config);
  config.Durable = GMPRT_NATS_CONSUMER;
  config.DeliverPolicy = js_DeliverAll;
  config.AckPolicy = js_AckExplicit;
  config.ReplayPolicy = js_ReplayInstant;
  config.AckWait = self->settings->ack_wait ? self->settings->ack_wait : DEFAULT_ACK_WAIT;
  config.MaxAckPending = most_unacked;
  config.MaxWaiting = MOST_WAITING_FETCHES;
  return js_AddConsumer(info, self->jetstream, self->settings->names.stream, &config,
                        &self->options, &self->code);
}

/* With `sets_ack_wait`, the settings' ack_wait replaces the consumer's; or the reverse, if it is 0.
 */
static natsStatus ensure_consumer(gmprt_nats_attempt *self, bool sets_ack_wait) {
  gmprt_nats_settings *settings = self->settings;
  jsConsumerInfo *info = NULL;
  natsStatus status = js_GetConsumerInfo(&info, self->jetstream, settings->names.stream,
                                         GMPRT_NATS_CONSUMER, &self->options, &self->code);
  self->result = status == NATS_NOT_FOUND;
  if (status == NATS_NOT_FOUND)
    status = add_consumer(self, MOST_UNACKED, &info);
  if (status != NATS_OK && self->code == JSConsumerMaxPendingAckExcessErr)
    status = add_consumer(self, 0, &info);
  if (status != NATS_OK)
    return status;
  settings->max_batch = info->Config->MaxRequestBatch;
  settings->max_expires = info->Config->MaxRequestExpires;
  if (sets_ack_wait && !settings->ack_wait)
    settings->ack_wait = info->Config->AckWait;
  if (sets_ack_wait && settings->ack_wait != info->Config->AckWait) {
    info->Config->AckWait = settings->ack_wait;
    status = js_UpdateConsumer(NULL, self->jetstream, settings->names.stream, info->Config,
                               &self->options, &self->code);
  }
  jsConsumerInfo_Destroy(info);
  return status;
}

natsStatus gmprt_nats_create(gmprt_nats_attempt *self) {
  natsStatus status = ensure_stream(self, &self->settings->names);
  return status == NATS_OK ? ensure_consumer(self, true) : status;
}

natsStatus gmprt_nats_count(gmprt_nats_attempt *self) {
  jsStreamInfo *info = NULL;
  natsStatus status = js_GetStreamInfo(&info, self->jetstream, self->settings->names.stream,
                                       &self->options, &self->code);
  if (status == NATS_OK)
    self->result = (int64_t)info->State.Msgs;
  jsStreamInfo_Destroy(info);
  return status;
}

natsStatus gmprt_nats_check_consumer(gmprt_nats_attempt *self) {
  natsStatus status = gmprt_nats_count(self);
  return status == NATS_OK ? ensure_consumer(self, false) : status;
}

natsStatus gmprt_nats_delete(gmprt_nats_attempt *self) {
  natsStatus status =
      js_DeleteStream(self->jetstream, self->settings->names.stream, &self->options, &self->code);
  return status == NATS_NOT_FOUND ? NATS_OK : status;
}

natsStatus gmprt_nats_set_aside(gmprt_nats_attempt *self) {
  gmprt_nats_names names = gmprt_nats_names_of(self->settings->names.queue, ".rejected");
  natsStatus status = ensure_stream(self, &names);
  return status == NATS_OK ? store(self, &names, self->message, NULL) : status;
}

/* These come while a cluster is busy or chooses a leader, or two processes create one queue. */
bool gmprt_nats_is_transient(natsStatus status, jsErrCode code) {
  switch ((int)code) {
  case DUPLICATE_IN_PROCESS:
  case TOO_MANY_REQUESTS:
  case JSClusterNotAvailErr:
  case JSClusterNotLeaderErr:
  case JSClusterNotAssignedErr:
  case JSClusterNoPeersErr:
  case JSInsufficientResourcesErr:
  case JSStreamOfflineErr:
  case JSConsumerOfflineErr:
  case JSStreamNameExistErr:
  case JSConsumerNameExistErr:
    return true;
  case JSStreamNotFoundErr:
    /* A node that is asked for a consumer may have yet to hear of the stream. */
    return status != NATS_NOT_FOUND;
  default:
    return status == NATS_TIMEOUT || status == NATS_NO_RESPONDERS || status == NATS_IO_ERROR ||
           status == NATS_CONNECTION_DISCONNECTED || status == NATS_CONNECTION_CLOSED;
  }
}

natsStatus gmprt_nats_retry(gmprt_nats_operation *operation, gmprt_nats_attempt *attempt,
                            gmprt_time timeout) {
  gmprt_nats_connection *connection = attempt->connection;
  gmprt_time deadline = gmprt_nats_after(timeout);
  for (;; nats_Sleep(PAUSE_TIME / GMPRT_MILLISECOND)) {
    gmprt_time wait = gmprt_earlier(deadline - gmprt_clock(), ATTEMPT_TIME);
    attempt->options = (jsOptions){.Wait = gmprt_nats_milliseconds(wait)};
    attempt->code = 0;
    gmprt_thread_lock(&connection->library.lock);
    natsStatus status =
        natsConnection_JetStream(&attempt->jetstream, connection->library.client, NULL);
    gmprt_thread_unlock(&connection->library.lock);
    if (status != NATS_OK)
      return status;
    status = operation(attempt);
    jsCtx_Destroy(attempt->jetstream);
    if (status == NATS_OK || attempt->code == JSNotEnabledErr ||
        !gmprt_nats_is_transient(status, attempt->code) || connection->is_closing ||
        gmprt_clock() > deadline - 2 * PAUSE_TIME)
      return status;
  }
}
