#include "broker.h"

enum { WINDOW = 20000 };

static natsConnection *connection;
static natsSubscription *subscription;

static void run(long count) {
  msgpack_sbuffer buffer = {0};
  msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
  for (long id = 1; id <= count + WINDOW; id++) {
    natsMsg *message = NULL;
    if (id <= count) {
      broker_pack(&buffer, id);
      check(natsConnection_Publish(connection, "bench", buffer.data, (int)buffer.size) == NATS_OK);
    }
    if (id > WINDOW) {
      check(natsSubscription_NextMsg(&message, subscription, 10000) == NATS_OK);
      check(broker_id_of(zone, message) == id - WINDOW);
      natsMsg_Destroy(message);
    }
  }
  msgpack_zone_free(zone);
  msgpack_sbuffer_destroy(&buffer);
}

int main(void) {
  connection = broker_connect();
  check(natsConnection_SubscribeSync(&subscription, connection, "bench") == NATS_OK);
  check(natsConnection_Flush(connection) == NATS_OK);
  measure_time_each(1000000, run);
}
