/* broker.h: what the C programs of the NATS workloads share. Their message is the map
 * {id = N, kind = "move"}, which they write and read with msgpack-c. */
#ifndef BENCH_BROKER_H
#define BENCH_BROKER_H

#include <msgpack.h>
#include <nats/nats.h>
#include <string.h>

#include "measure.h"

static inline natsConnection *broker_connect(void) {
  natsConnection *connection = NULL;
  const char *url = getenv("BENCH_NATS_URL");
  check(url && natsConnection_ConnectTo(&connection, url) == NATS_OK);
  return connection;
}

static inline void broker_pack(msgpack_sbuffer *buffer, long id) {
  msgpack_packer packer = {buffer, msgpack_sbuffer_write};
  msgpack_sbuffer_clear(buffer);
  msgpack_pack_map(&packer, 2);
  msgpack_pack_str_with_body(&packer, "id", 2);
  msgpack_pack_int64(&packer, id);
  msgpack_pack_str_with_body(&packer, "kind", 4);
  msgpack_pack_str_with_body(&packer, "move", 4);
}

static inline long broker_id_of(msgpack_zone *zone, const natsMsg *message) {
  msgpack_object map;
  msgpack_zone_clear(zone);
  check(msgpack_unpack(natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message), NULL, zone,
                       &map) == MSGPACK_UNPACK_SUCCESS);
  for (uint32_t i = 0; i < map.via.map.size; i++) {
    msgpack_object_kv *pair = &map.via.map.ptr[i];
    if (pair->key.via.str.size == 2 && memcmp(pair->key.via.str.ptr, "id", 2) == 0)
      return (long)pair->val.via.i64;
  }
  return 0;
}

#endif
