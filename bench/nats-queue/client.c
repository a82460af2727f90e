/* Up to BATCH puts wait to be stored at once, each with an id as gmp's have. */
#include "broker.h"

enum { BATCH = 250 };

static natsConnection *connection;
static jsCtx *jetstream;
static natsSubscription *subscription;

static void put_all(long count) {
  msgpack_sbuffer buffer = {0};
  char name[24];
  for (long id = 1; id <= count; id++) {
    jsPubOptions options = {.MsgId = name};
    snprintf(name, sizeof name, "%ld", id);
    broker_pack(&buffer, id);
    check(js_PublishAsync(jetstream, "bench", buffer.data, (int)buffer.size, &options) == NATS_OK);
  }
  check(js_PublishAsyncComplete(jetstream, NULL) == NATS_OK);
  msgpack_sbuffer_destroy(&buffer);
}

static void run(long count) {
  msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
  long sum = 0;
  put_all(count);
  for (long taken = 0; taken < count;) {
    natsMsgList list;
    check(natsSubscription_Fetch(&list, subscription, BATCH, 10000, NULL) == NATS_OK);
    for (int i = 0; i < list.Count; i++, taken++) {
      sum += broker_id_of(zone, list.Msgs[i]);
      check(natsMsg_Ack(list.Msgs[i], NULL) == NATS_OK);
    }
    natsMsgList_Destroy(&list);
  }
  check(natsConnection_Flush(connection) == NATS_OK && sum == count * (count + 1) / 2);
  msgpack_zone_free(zone);
}

int main(void) {
  jsOptions options;
  jsStreamConfig stream;
  jsOptions_Init(&options);
  options.PublishAsync.MaxPending = BATCH;
  options.PublishAsync.StallWait = 10000;
  jsStreamConfig_Init(&stream);
  stream.Name = "bench";
  stream.Retention = js_WorkQueuePolicy;
  connection = broker_connect();
  check(natsConnection_JetStream(&jetstream, connection, &options) == NATS_OK);
  check(js_AddStream(NULL, jetstream, &stream, NULL, NULL) == NATS_OK);
  check(js_PullSubscribe(&subscription, jetstream, "bench", "workers", NULL, NULL, NULL) ==
        NATS_OK);
  measure_time_each(50000, run);
}
