/* stream.c: what a queue asks of JetStream's management, from a job's or a feeder's thread. */
#include <string.h>

#include "queue.h"

#define DEFAULT_ACK_WAIT (30 * GMPRT_SECOND)
#define ATTEMPT_TIME (2 * GMPRT_SECOND)
#define PAUSE_TIME (100 * GMPRT_MILLISECOND)

enum { CLUSTER_REPLICAS = 3, MOST_WAITING_WORKERS = 1 << 16, MOST_OPEN_JOBS = 1 << 30 };

/* A stream's name may have no dot, and a queue's no tilde. */
gmprt_nats_names gmprt_nats_names_of(const char *queue, const char *suffix) {
  gmprt_nats_names names;
  (void)snprintf(names.queue, sizeof names.queue, "%.*s%s", GMPRT_NATS_MAX_NAME, queue, suffix);
  (void)snprintf(names.stream, sizeof names.stream, "gmp-%s", names.queue);
  (void)snprintf(names.subject, sizeof names.subject, "gmp.queue.%s", names.queue);
  for (char *dot; (dot = strchr(names.stream, '.'));)
    *dot = '~';
  return names;
}

/* A full stream refuses new jobs, where by default it would drop old ones. */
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
static natsStatus ensure_stream(gmprt_nats_attempt *self, const gmprt_nats_names *names) {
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

/* Each worker bounds its own share of the open jobs. Under the server's default of 1,000 for all,
 * that many delayed retries would stop the queue. 0 asks for the default, or the operator's limit.
 */
static natsStatus add_consumer(gmprt_nats_attempt *self, int most_open_jobs,
                               jsConsumerInfo **info) {
  jsConsumerConfig config;
  jsConsumerConfig_Init(&config);
  config.Durable = GMPRT_NATS_CONSUMER;
  config.DeliverPolicy = js_DeliverAll;
  config.AckPolicy = js_AckExplicit;
  config.ReplayPolicy = js_ReplayInstant;
  config.AckWait = self->settings->ack_wait ? self->settings->ack_wait : DEFAULT_ACK_WAIT;
  config.MaxAckPending = most_open_jobs;
  config.MaxWaiting = MOST_WAITING_WORKERS;
  return js_AddConsumer(info, self->jetstream, self->settings->names.stream, &config,
                        &self->options, &self->code);
}

static natsStatus ensure_consumer(gmprt_nats_attempt *self) {
  gmprt_nats_settings *settings = self->settings;
  jsConsumerInfo *info = NULL;
  natsStatus status = js_GetConsumerInfo(&info, self->jetstream, settings->names.stream,
                                         GMPRT_NATS_CONSUMER, &self->options, &self->code);
  if (status == NATS_NOT_FOUND)
    status = add_consumer(self, MOST_OPEN_JOBS, &info);
  if (status != NATS_OK && self->code == JSConsumerMaxPendingAckExcessErr)
    status = add_consumer(self, 0, &info);
  if (status == NATS_OK && settings->ack_wait && settings->ack_wait != info->Config->AckWait) {
    info->Config->AckWait = settings->ack_wait;
    status = js_UpdateConsumer(NULL, self->jetstream, settings->names.stream, info->Config,
                               &self->options, &self->code);
  }
  if (status == NATS_OK)
    settings->ack_wait = info->Config->AckWait;
  jsConsumerInfo_Destroy(info);
  return status;
}

natsStatus gmprt_nats_create(gmprt_nats_attempt *self) {
  natsStatus status = ensure_stream(self, &self->settings->names);
  return status == NATS_OK ? ensure_consumer(self) : status;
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

natsStatus gmprt_nats_delete(gmprt_nats_attempt *self) {
  natsStatus status =
      js_DeleteStream(self->jetstream, self->settings->names.stream, &self->options, &self->code);
  return status == NATS_NOT_FOUND ? NATS_OK : status;
}

natsStatus gmprt_nats_set_aside(gmprt_nats_attempt *self) {
  gmprt_nats_names names = gmprt_nats_names_of(self->settings->names.queue, ".rejected");
  natsStatus status = ensure_stream(self, &names);
  if (status != NATS_OK)
    return status;
  return js_Publish(NULL, self->jetstream, names.subject, natsMsg_GetData(self->message),
                    natsMsg_GetDataLength(self->message), NULL, &self->code);
}

/* These come while a cluster chooses a leader, or while two processes create the same queue. */
bool gmprt_nats_is_passing(natsStatus status, jsErrCode code) {
  switch (code) {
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
  case JSStreamNotFoundErr: /* Asked for a consumer, by a node that has yet to hear of the stream.
                             */
    return status != NATS_NOT_FOUND;
  default:
    return status == NATS_TIMEOUT || status == NATS_NO_RESPONDERS || status == NATS_IO_ERROR ||
           status == NATS_CONNECTION_DISCONNECTED;
  }
}

natsStatus gmprt_nats_persist(gmprt_nats_operation *operation, gmprt_nats_attempt *attempt,
                              gmprt_time timeout) {
  gmprt_time deadline = gmprt_nats_after(timeout);
  for (;; nats_Sleep(PAUSE_TIME / GMPRT_MILLISECOND)) {
    jsOptions_Init(&attempt->options);
    attempt->options.Wait =
        gmprt_nats_milliseconds(gmprt_nats_least(deadline - gmprt_nats_now(), ATTEMPT_TIME));
    attempt->code = 0;
    natsStatus status = operation(attempt);
    if (status == NATS_OK || attempt->code == JSNotEnabledErr ||
        !gmprt_nats_is_passing(status, attempt->code) ||
        gmprt_nats_now() > deadline - 2 * PAUSE_TIME)
      return status;
  }
}
