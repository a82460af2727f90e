/* session.c: one TLS connection, as a layer.
 *
 * OpenSSL wants a write that would block to be repeated with the same bytes, which a write that has
 * timed out cannot promise. So it writes into `outbox`, which never refuses, and we send from
 * there.
 *
 * Invariants:
 *   - The mutex guards every field that is not constant. It is never held while anyone waits.
 *   - Nothing new is sealed while the outbox holds anything, so it stays near BATCH_SIZE at most.
 *   - The first failure is kept: OpenSSL allows no further call after it.
 */
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "base/buffer.h"
#include "platform/thread.h"
#include "tls/tls.h"

#define RECORD_SIZE ((size_t)16384)
#define BATCH_SIZE (4 * RECORD_SIZE) /* Sealed for one system call. */
#define RECORD_OVERHEAD 512

typedef struct session {
  gmprt_layer layer;
  gmprt_tls_context *context; /* Constant. */
  char *host;                 /* Constant. It follows the session; or NULL. */
  gmprt_thread_mutex mutex;
  SSL *ssl;
  gmprt_wire *wire;         /* During a call. */
  gmprt_status wire_status; /* Why it last gave nothing. */
  gmprt_status failure;
  bool established, finished;
  bool owes_answer; /* The outbox holds something that a read put there. */
  gmprt_buffer outbox;
  char *message, *protocol, *subject; /* Each is set at most once. */
} session;

/* OpenSSL's view of the wire */

static int bio_read(BIO *bio, char *buffer, size_t size, size_t *count) {
  session *self = BIO_get_data(bio);
  BIO_clear_retry_flags(bio);
  self->wire_status = self->wire->receive(self->wire, buffer, size, count);
  if (self->wire_status == GMPRT_PENDING)
    BIO_set_retry_read(bio);
  return self->wire_status == GMPRT_OK;
}

static int bio_write(BIO *bio, const char *data, size_t size, size_t *count) {
  session *self = BIO_get_data(bio);
  /* Reading can call for replies. A peer that never reads them must not fill memory. */
  if (gmprt_buffer_length(&self->outbox) > 16 * BATCH_SIZE)
    return 0;
  /* With a ceiling of 0 the outbox grows by just what is asked for. */
  if (!gmprt_buffer_reserve(&self->outbox, size, 0) ||
      !gmprt_buffer_append(&self->outbox, data, size)) {
    self->wire_status = GMPRT_NOMEM;
    return 0;
  }
  *count = size;
  return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
  (void)bio, (void)number, (void)pointer;
  return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *wire_method;

static void make_wire_method(void) {
  wire_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "gmp");
  if (!wire_method)
    return;
  BIO_meth_set_read_ex(wire_method, bio_read);
  BIO_meth_set_write_ex(wire_method, bio_write);
  BIO_meth_set_ctrl(wire_method, bio_control);
}

static gmprt_status flush(session *self, gmprt_wire *wire) {
  gmprt_buffer *outbox = &self->outbox;
  while (gmprt_buffer_length(outbox) > 0) {
    size_t sent;
    gmprt_status status =
        wire->send(wire, outbox->bytes + outbox->start, gmprt_buffer_length(outbox), &sent);
    if (status != GMPRT_OK)
      return status;
    outbox->start += sent;
  }
  gmprt_buffer_free(outbox);
  self->owes_answer = false;
  return GMPRT_OK;
}

/* Failure */

static gmprt_status fail(session *self, const char *reason, const char *detail) {
  size_t size = sizeof "tls: : " + strlen(reason) + (detail ? strlen(detail) : 0);
  if (!self->message && (self->message = malloc(size)))
    (void)snprintf(self->message, size, "tls: %s%s%s", reason, detail ? ": " : "",
                   detail ? detail : "");
  return self->failure = self->message ? GMPRT_PROTOCOL : GMPRT_NOMEM;
}

/* What a call into OpenSSL that returned `result` without success means. */
static gmprt_status explain(session *self, int result) {
  int error = SSL_get_error(self->ssl, result);
  if (error == SSL_ERROR_WANT_READ)
    return GMPRT_PENDING;
  if (error == SSL_ERROR_ZERO_RETURN && self->established)
    return GMPRT_EOF;
  const char *reason = gmprt_tls_take_error();
  if (error == SSL_ERROR_ZERO_RETURN || self->wire_status == GMPRT_EOF)
    return fail(self, self->established ? "truncated stream" : "handshake failed",
                "the peer closed the connection early");
  if (self->wire_status < 0)
    return self->failure = self->wire_status;
  long verified = SSL_get_verify_result(self->ssl);
  bool is_untrusted = verified != X509_V_OK && self->context->verify;
  return fail(self, reason, is_untrusted ? X509_verify_cert_error_string(verified) : NULL);
}

/* Every operation lies between these two. */
static session *enter(gmprt_layer *layer, gmprt_wire *wire) {
  session *self = (session *)layer;
  gmprt_thread_lock(&self->mutex);
  self->wire = wire;
  self->wire_status = GMPRT_OK;
  if (ERR_peek_error())
    ERR_clear_error(); /* Another library's error on this thread would be taken for ours. */
  return self;
}

static gmprt_status leave(session *self, gmprt_status status) {
  self->wire = NULL;
  gmprt_thread_unlock(&self->mutex);
  return status;
}

/* The handshake */

/* gmp.tls has checked the host, so one of only digits and dots is an address. */
static bool expect_host(SSL *ssl, const char *host) {
  X509_VERIFY_PARAM *parameters = SSL_get0_param(ssl);
  if (strchr(host, ':') || host[strspn(host, "0123456789.")] == '\0')
    return X509_VERIFY_PARAM_set1_ip_asc(parameters, host);
  X509_VERIFY_PARAM_set_hostflags(parameters, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                                  X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  return X509_VERIFY_PARAM_set1_host(parameters, host, 0) && SSL_set_tlsext_host_name(ssl, host);
}

static gmprt_status begin(session *self) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_call_once(&once, make_wire_method);
  self->ssl = SSL_new(self->context->ssl);
  BIO *bio = self->ssl && wire_method ? BIO_new(wire_method) : NULL;
  if (!bio)
    return fail(self, gmprt_tls_take_error(), NULL);
  BIO_set_data(bio, self);
  SSL_set_bio(self->ssl, bio, bio);
  if (self->context->is_server)
    SSL_set_accept_state(self->ssl);
  else
    SSL_set_connect_state(self->ssl);
  return !self->host || expect_host(self->ssl, self->host)
             ? GMPRT_OK
             : fail(self, gmprt_tls_take_error(), self->host);
}

static gmprt_status shake_hands(session *self, gmprt_wire *wire) {
  if (self->failure || (!self->ssl && begin(self) != GMPRT_OK))
    return self->failure;
  int result = self->established ? 1 : SSL_do_handshake(self->ssl);
  self->established = result == 1;
  if (self->established) {
    /* A peer may send its data and close before our tickets reach it. That data is still to be
     * read, and the next write meets the failure again. */
    gmprt_status sent = flush(self, wire);
    return sent == wire->broken_pipe ? GMPRT_OK : sent;
  }
  gmprt_status status = explain(self, result);
  if (!self->outbox.bytes)
    return status;
  gmprt_status sent = flush(self, wire); /* After a failure, this is the alert. */
  if (status != GMPRT_PENDING || sent != GMPRT_OK)
    return status < 0 ? status : sent;
  /* The caller waits for whatever the wire was last asked to do, so end by receiving. */
  return shake_hands(self, wire);
}

static gmprt_status session_handshake(gmprt_layer *layer, gmprt_wire *wire) {
  session *self = enter(layer, wire);
  return leave(self, shake_hands(self, wire));
}

static gmprt_status session_prepare(gmprt_layer *layer) {
  session *self = (session *)layer;
  char message[GMPRT_TLS_MESSAGE_SIZE];
  return gmprt_tls_context_load(self->context, message) ? GMPRT_OK : fail(self, message, NULL);
}

/* Data */

static gmprt_status check_usable(const session *self) {
  return self->failure ? self->failure : self->established ? GMPRT_OK : GMPRT_CLOSED;
}

/* A failure after some bytes is met again by the next call. */
static gmprt_status open_records(session *self, char *buffer, size_t size, size_t *count) {
  gmprt_status status = check_usable(self);
  for (*count = 0; status == GMPRT_OK && *count < size;) {
    size_t got = 0;
    if (!SSL_read_ex(self->ssl, buffer + *count, size - *count, &got))
      status = explain(self, 0);
    *count += got;
    if (size < RECORD_SIZE)
      break;
  }
  return *count > 0 ? GMPRT_OK : status;
}

/* Reading may produce an alert, such as the refusal to renegotiate, for which the peer waits. */
static gmprt_status session_read(gmprt_layer *layer, gmprt_wire *wire, void *buffer, size_t size,
                                 size_t *count) {
  session *self = enter(layer, wire);
  size_t earlier_length = gmprt_buffer_length(&self->outbox);
  gmprt_status status = open_records(self, buffer, size, count);
  self->owes_answer |= gmprt_buffer_length(&self->outbox) != earlier_length;
  if (self->owes_answer)
    flush(self, wire);
  return leave(self, status);
}

/* OpenSSL writes nothing while it holds part of a message such as a ticket, but reads the rest. So
 * a write may be PENDING for input, or meet the end of it. */
static gmprt_status explain_write(session *self, int result) {
  gmprt_status status = explain(self, result);
  return status == GMPRT_EOF ? GMPRT_CLOSED : status;
}

static gmprt_status seal(session *self, const void *data, size_t size, size_t *count) {
  size_t sealed = 0, room = size + size / RECORD_SIZE * RECORD_OVERHEAD;
  if (size > RECORD_SIZE && !gmprt_buffer_reserve(&self->outbox, room, 0))
    return GMPRT_NOMEM;
  if (!SSL_write_ex(self->ssl, data, size, &sealed))
    return explain_write(self, 0);
  *count = sealed;
  return GMPRT_OK;
}

/* Small pieces share a record; a large one is sealed where it lies. */
static gmprt_status seal_pieces(session *self, const gmprt_piece *pieces, int piece_count,
                                size_t *count) {
  if (piece_count == 1 || pieces->size >= RECORD_SIZE)
    return seal(self, pieces->bytes, pieces->size < BATCH_SIZE ? pieces->size : BATCH_SIZE, count);
  char record[RECORD_SIZE];
  size_t size = 0;
  for (int i = 0; i < piece_count && size < RECORD_SIZE; i++) {
    size_t part = pieces[i].size < RECORD_SIZE - size ? pieces[i].size : RECORD_SIZE - size;
    memcpy(record + size, pieces[i].bytes, part);
    size += part;
  }
  return seal(self, record, size, count);
}

static gmprt_status session_write(gmprt_layer *layer, gmprt_wire *wire, const gmprt_piece *pieces,
                                  int piece_count, size_t *count) {
  session *self = enter(layer, wire);
  gmprt_status status = self->finished ? wire->broken_pipe : check_usable(self);
  if (status == GMPRT_OK)
    status = flush(self, wire);
  if (status == GMPRT_OK && piece_count > 0)
    status = seal_pieces(self, pieces, piece_count, count);
  return leave(self, status == GMPRT_OK ? flush(self, wire) : status);
}

/* Unlike a write, SSL_shutdown does not itself read the rest of a message. */
static gmprt_status seal_end(session *self, gmprt_wire *wire) {
  if (SSL_in_init(self->ssl)) {
    gmprt_status status = flush(self, wire); /* Earlier data must not wait for that input. */
    if (status != GMPRT_OK)
      return status;
    int result = SSL_do_handshake(self->ssl);
    if (result != 1)
      return explain_write(self, result);
  }
  self->finished = true;
  return SSL_shutdown(self->ssl) < 0 ? explain_write(self, -1) : GMPRT_OK;
}

static gmprt_status session_finish(gmprt_layer *layer, gmprt_wire *wire) {
  session *self = enter(layer, wire);
  gmprt_status status = check_usable(self);
  if (status == GMPRT_OK && !self->finished)
    status = seal_end(self, wire);
  return leave(self, status == GMPRT_OK ? flush(self, wire) : status);
}

/* Properties */

static const char *protocol_of(session *self) {
  const unsigned char *name;
  unsigned length;
  SSL_get0_alpn_selected(self->ssl, &name, &length);
  if (!self->protocol && length > 0)
    self->protocol = OPENSSL_strndup((const char *)name, length);
  return self->protocol;
}

static const char *subject_of(session *self) {
  X509 *certificate = SSL_get0_peer_certificate(self->ssl);
  BIO *text = certificate && !self->subject ? BIO_new(BIO_s_mem()) : NULL;
  unsigned long style = XN_FLAG_RFC2253 & ~(unsigned long)ASN1_STRFLGS_ESC_MSB;
  if (text && X509_NAME_print_ex(text, X509_get_subject_name(certificate), 0, style) > 0) {
    char *bytes;
    long length = BIO_get_mem_data(text, &bytes);
    self->subject = OPENSSL_strndup(bytes, (size_t)length);
  }
  BIO_free(text);
  return self->subject;
}

static const char *find_property(session *self, const char *name) {
  if (strcmp(name, "error") == 0)
    return self->message;
  if (!self->established)
    return NULL;
  if (strcmp(name, "version") == 0)
    return SSL_get_version(self->ssl);
  if (strcmp(name, "cipher") == 0)
    return SSL_get_cipher_name(self->ssl);
  if (strcmp(name, "host") == 0)
    return SSL_get_servername(self->ssl, TLSEXT_NAMETYPE_host_name);
  if (strcmp(name, "alpn") == 0)
    return protocol_of(self);
  return strcmp(name, "subject") == 0 ? subject_of(self) : NULL;
}

static const char *session_property(gmprt_layer *layer, const char *name) {
  session *self = enter(layer, NULL);
  const char *value = find_property(self, name);
  leave(self, GMPRT_OK);
  return value;
}

/* Life */

static void session_destroy(gmprt_layer *layer) {
  session *self = (session *)layer;
  SSL_free(self->ssl);
  gmprt_tls_context_release(self->context);
  free(self->outbox.bytes);
  free(self->message);
  OPENSSL_free(self->protocol);
  OPENSSL_free(self->subject);
  gmprt_thread_mutex_destroy(&self->mutex);
  free(self);
}

static const gmprt_layer_ops session_ops = {
    .version = GMPRT_LAYER_VERSION,
    .prepare = session_prepare,
    .handshake = session_handshake,
    .read = session_read,
    .write = session_write,
    .finish = session_finish,
    .property = session_property,
    .destroy = session_destroy,
};

gmprt_layer *gmprt_tls_session_new(gmprt_tls_context *context, const char *host) {
  size_t host_size = host ? strlen(host) + 1 : 0;
  session *self = calloc(1, sizeof *self + host_size);
  if (!self)
    return NULL;
  self->layer.ops = &session_ops;
  atomic_init(&self->layer.references, 1);
  self->mutex = (gmprt_thread_mutex)GMPRT_THREAD_MUTEX_INIT;
  gmprt_refcount_retain(&context->references);
  self->context = context;
  self->host = host ? memcpy(self + 1, host, host_size) : NULL;
  return &self->layer;
}
