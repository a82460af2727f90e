/* tls.h: TLS on OpenSSL, as a layer under a connection. This folder is a library of its own,
 * gmp/openssl.so, so that the core needs no OpenSSL. lua/gmp/tls.lua joins the two. */
#ifndef GMPRT_TLS_H
#define GMPRT_TLS_H

#include <openssl/ssl.h>

#include "base/refcount.h"
#include "gmprt_layer.h"

#define GMPRT_TLS_MESSAGE_SIZE 512

/* What many connections share. A counted reference; constant once loaded. */
typedef struct gmprt_tls_context {
  gmprt_refcount references;
  char *cert, *key, *password, *cafile; /* NULL when not given. */
  char *alpn;                           /* In the wire's format: each name follows its length. */
  bool is_server;
  bool verify;       /* The peer's chain. */
  bool require_cert; /* Of a client. */
  int min_version;
  SSL_CTX *ssl;
  struct gmprt_tls_context *alternative; /* A list; each is released with the one before it. */
  char name[]; /* For an alternative: the server name, which may begin with "*.". */
} gmprt_tls_context;

void gmprt_tls_context_release(gmprt_tls_context *context);

/* Reads the files, the alternatives' too. Blocks. Returns false with `message` filled in. */
bool gmprt_tls_context_load(gmprt_tls_context *context, char message[GMPRT_TLS_MESSAGE_SIZE]);

/* Takes the oldest error from this thread's queue in OpenSSL, and empties the queue. */
const char *gmprt_tls_take_error(void);

/* `host`, for a client, is the name or address that the certificate must have, or NULL. The context
 * must be loaded before the handshake, by this layer's `prepare` or another's. Returns NULL when
 * out of memory. */
gmprt_layer *gmprt_tls_session_new(gmprt_tls_context *context, const char *host);

#endif
