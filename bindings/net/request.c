/* request.c: notices that a cancellation has come between a request and its reply.
 *
 * Each write to a dialed connection records its goroutine and scope. If the same goroutine's read
 * is canceled, and the cancellation unwinds that scope too, nobody is left who expects the reply.
 * The next caller would take it for its own, so writes fail until something has been read.
 */
#include "net/bindings.h"

static gmprt_request *find_request(gmprt_requests *requests, uint64_t writer) {
  for (int i = 0; i < GMPRT_MAX_REQUESTS; i++)
    if (gmprt_load_relaxed(&requests->latest[i].writer) == writer)
      return &requests->latest[i];
  return NULL;
}

void gmprt_lua_note_request(gmprt_lua_heap *heap, gmprt_conn *conn) {
  gmprt_requests *requests = conn->requests;
  uint64_t writer = gmprt_lua_current(heap)->id;
  gmprt_request *request = find_request(requests, writer);
  if (!request)
    request = &requests->latest[requests->next++ % GMPRT_MAX_REQUESTS];
  gmprt_store_relaxed(&request->writer, writer);
  gmprt_store_relaxed(&request->scope, heap->timeouts_begun);
}

void gmprt_lua_note_canceled_read(gmprt_lua_heap *heap, gmprt_conn *conn) {
  gmprt_request *request = find_request(conn->requests, gmprt_lua_current(heap)->id);
  if (request && gmprt_lua_cancel_unwinds(heap, gmprt_load_relaxed(&request->scope)))
    gmprt_store_relaxed(&conn->has_unread_reply, true);
}
