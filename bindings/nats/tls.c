/* tls.c: corrects four things in the library's use of OpenSSL. It lets OpenSSL clean up at exit
 * while threads still use it, it always trusts the system's roots, it waits without limit for a
 * server that stops answering during the handshake, and its reading thread may write.
 *
 * nats.c does not give out its SSL_CTX. But OpenSSL calls back whenever one is made, and one that
 * is made on our thread, during our call of the library, is the library's.
 */
#include <openssl/ssl.h>

#include "client.h"

enum { MOST_EMPTY_READS = 100 };

static _Thread_local SSL_CTX **new_context; /* Where to put it; NULL outside those calls. */

/* By default OpenSSL frees its global locks and tables at exit, when it takes all other threads to
 * have ended. Ours cannot all be waited for: a connect may be under way, and the library frees a
 * closed connection's SSL_CTX on a thread of its own. Only OpenSSL's first caller can choose. */
bool gmprt_nats_start_openssl(void) { return OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL); }

/* After the handshake, nats.c 3.4 ignores its own timeout and reads in a busy loop until the server
 * greets it. Otherwise it polls between reads, so this many that find nothing mean that loop, and
 * are reported as the end of the stream. */
static long on_socket_call(BIO *socket, int operation, const char *bytes, size_t size, int number,
                           long long_number, int result, size_t *done) {
  (void)bytes, (void)size, (void)number, (void)long_number, (void)done;
  if (operation != (BIO_CB_READ | BIO_CB_RETURN))
    return result;
  intptr_t empty_reads = result > 0 ? 0 : (intptr_t)BIO_get_callback_arg(socket) + 1;
  BIO_set_callback_arg(socket, (char *)empty_reads);
  if (empty_reads < MOST_EMPTY_READS)
    return result;
  BIO_clear_retry_flags(socket);
  BIO_set_flags(socket, BIO_FLAGS_IN_EOF);
  return 0;
}

/* Before 3.11, nats.c calls SSL_read without the lock under which it calls SSL_write. At an abrupt
 * end of the stream, SSL_read would send an alert through the buffer that SSL_write uses. NATS
 * frames its own messages, so it needs no protection from truncation.
 *
 * The socket blocks only during the handshake, so its timeouts affect nothing else. OpenSSL
 * sets them only through a datagram BIO, but the calls work on any socket. */
static void on_progress(const SSL *ssl, int event, int result) {
  struct timeval limit = {.tv_sec = GMPRT_NATS_DIAL_TIME / GMPRT_SECOND};
  (void)result;
  if (event == SSL_CB_HANDSHAKE_DONE)
    SSL_set_options((SSL *)ssl, SSL_OP_IGNORE_UNEXPECTED_EOF);
  if (event != SSL_CB_HANDSHAKE_START)
    return;
  BIO *socket = BIO_new_dgram(SSL_get_fd(ssl), BIO_NOCLOSE);
  if (socket) {
    BIO_ctrl(socket, BIO_CTRL_DGRAM_SET_RECV_TIMEOUT, 0, &limit);
    BIO_ctrl(socket, BIO_CTRL_DGRAM_SET_SEND_TIMEOUT, 0, &limit);
    BIO_free(socket);
  }
  BIO_set_callback_ex(SSL_get_rbio(ssl), on_socket_call);
}

static void on_new_context(void *context, void *data, CRYPTO_EX_DATA *all_data, int index,
                           long number, void *pointer) {
  (void)data, (void)all_data, (void)index, (void)number, (void)pointer;
  if (!new_context)
    return;
  *new_context = context;
  SSL_CTX_set_info_callback(context, on_progress);
}

static void register_callback(void) {
  SSL_CTX_get_ex_new_index(0, NULL, on_new_context, NULL, NULL);
}

static void catch_context(SSL_CTX **place) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_call_once(&once, register_callback);
  new_context = place;
}

natsStatus gmprt_nats_require_tls(natsOptions *options, const char *cafile) {
  SSL_CTX *context = NULL;
  catch_context(&context);
  natsStatus status = natsOptions_SetSecure(options, true);
  catch_context(NULL);
  if (status != NATS_OK || !cafile)
    return status;
  if (!context)
    return NATS_NOT_PERMITTED;
  X509_STORE *no_roots = X509_STORE_new();
  if (!no_roots)
    return NATS_NO_MEMORY;
  SSL_CTX_set_cert_store(context, no_roots);
  return natsOptions_LoadCATrustedCertificates(options, cafile);
}

/* The library makes a context here if the server asks for TLS and the options did not. */
natsStatus gmprt_nats_connect_client(natsConnection **client, natsOptions *options) {
  SSL_CTX *context;
  catch_context(&context);
  natsStatus status = natsConnection_Connect(client, options);
  catch_context(NULL);
  return status;
}
