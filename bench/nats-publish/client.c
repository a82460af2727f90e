#include "broker.h"

static natsConnection *connection;

static void run(long count) {
  msgpack_sbuffer buffer = {0};
  for (long id = 1; id <= count; id++) {
    broker_pack(&buffer, id);
    check(natsConnection_Publish(connection, "bench", buffer.data, (int)buffer.size) == NATS_OK);
  }
  check(natsConnection_Flush(connection) == NATS_OK);
  msgpack_sbuffer_destroy(&buffer);
}

int main(void) {
  connection = broker_connect();
  measure_time_each(2000000, run);
}
