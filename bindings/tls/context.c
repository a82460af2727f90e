/* context.c: certificates, keys and trust, loaded once for many connections. */
#include <ctype.h>
#include <openssl/err.h>

#include "tls/tls.h"

void gmprt_tls_context_release(gmprt_tls_context *context) {
  while (context && gmprt_refcount_release(&context->references)) {
    gmprt_tls_context *next = context->alternative;
    char *texts[] = {context->cert, context->key, context->password, context->cafile,
                     context->alpn};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
      OPENSSL_free(texts[i]);
    SSL_CTX_free(context->ssl);
    free(context);
    context = next;
  }
}

const char *gmprt_tls_take_error(void) {
  unsigned long code = ERR_peek_error();
  const char *reason =
      ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
  ERR_clear_error();
  return reason ? reason : "unknown error";
}

/* Without this, OpenSSL would prompt on the terminal for the password of an encrypted key. */
static int give_password(char *buffer, int size, int for_writing, void *argument) {
  (void)for_writing;
  const char *password = ((gmprt_tls_context *)argument)->password;
  return password && snprintf(buffer, (size_t)size, "%s", password) < size ? (int)strlen(buffer)
                                                                           : -1;
}

/* The server's order decides. */
static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_size, void *argument) {
  (void)ssl;
  const char *ours = ((gmprt_tls_context *)argument)->alpn;
  int found = SSL_select_next_proto((unsigned char **)chosen, length, (const unsigned char *)ours,
                                    (unsigned)strlen(ours), offered, offered_size);
  return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* OPENSSL_strcasecmp would need OpenSSL 3.0.3. */
static bool is_same_name(const char *a, const char *b) {
  while (*a && tolower((unsigned char)*a) == tolower((unsigned char)*b))
    a++, b++;
  return *a == *b;
}

static const gmprt_tls_context *find_alternative(const gmprt_tls_context *context,
                                                 const char *name) {
  const char *domain = strchr(name, '.');
  const gmprt_tls_context *wildcard = NULL;
  while ((context = context->alternative)) {
    if (is_same_name(context->name, name))
      return context;
    if (domain && context->name[0] == '*' && is_same_name(context->name + 1, domain))
      wildcard = context;
  }
  return wildcard;
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static int choose_certificate(SSL *ssl, int *alert, void *argument) {
  (void)alert;
  const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
  const gmprt_tls_context *alternative = name ? find_alternative(argument, name) : NULL;
  return !alternative || SSL_set_SSL_CTX(ssl, alternative->ssl) ? SSL_TLSEXT_ERR_OK
                                                                : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* Loading. Each step returns false with the message filled in. */

static bool cannot(char *message, const char *what, const char *path, const char *reason) {
  snprintf(message, GMPRT_TLS_MESSAGE_SIZE, "cannot load %s %s: %s", what, path, reason);
  return false;
}

static const char *take_key_error(const gmprt_tls_context *context) {
  unsigned long code = ERR_peek_error();
  const char *reason = gmprt_tls_take_error();
  if (ERR_SYSTEM_ERROR(code) || ERR_GET_LIB(code) == ERR_LIB_X509)
    return reason;
  return context->password ? "it holds no PEM key, or the password is wrong"
                           : "it holds no PEM key, or needs the option 'password'";
}

static bool load_identity(const gmprt_tls_context *context, char *message) {
  SSL_CTX *ssl = context->ssl;
  if (!context->cert)
    return true;
  const char *key = context->key ? context->key : context->cert;
  if (SSL_CTX_use_certificate_chain_file(ssl, context->cert) != 1) {
    bool is_foreign = ERR_GET_LIB(ERR_peek_error()) == ERR_LIB_PEM;
    const char *reason = gmprt_tls_take_error();
    return cannot(message, "certificate", context->cert,
                  is_foreign ? "it holds no PEM certificate" : reason);
  }
  if (SSL_CTX_use_PrivateKey_file(ssl, key, SSL_FILETYPE_PEM) != 1)
    return cannot(message, "key", key, take_key_error(context));
  return SSL_CTX_check_private_key(ssl) == 1 || cannot(message, "key", key, gmprt_tls_take_error());
}

static bool load_trust(const gmprt_tls_context *context, char *message) {
  SSL_CTX *ssl = context->ssl;
  if (!context->verify)
    return true;
  SSL_CTX_set_verify(
      ssl, SSL_VERIFY_PEER | (context->require_cert ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0), NULL);
  if (!context->cafile)
    return SSL_CTX_set_default_verify_paths(ssl) == 1 ||
           cannot(message, "the system's", "certificates", gmprt_tls_take_error());
  if (SSL_CTX_load_verify_file(ssl, context->cafile) != 1)
    return cannot(message, "cafile", context->cafile, gmprt_tls_take_error());
  if (context->is_server) /* Helps a client to pick among its certificates. */
    SSL_CTX_set_client_CA_list(ssl, SSL_load_client_CA_file(context->cafile));
  return true;
}

static bool configure(gmprt_tls_context *context) {
  static const unsigned char session_id[] = "gmp";
  SSL_CTX *ssl = context->ssl;
  SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS); /* An idle connection holds none. */
  SSL_CTX_set_read_ahead(ssl, 1);                  /* One system call for a record, not two. */
  SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF); /* Tickets cost the server no memory. */
  SSL_CTX_set_default_passwd_cb(ssl, give_password);
  SSL_CTX_set_default_passwd_cb_userdata(ssl, context);
  if (context->is_server) {
    SSL_CTX_set_session_id_context(ssl, session_id, sizeof session_id);
    SSL_CTX_set_tlsext_servername_callback(ssl, choose_certificate);
    SSL_CTX_set_tlsext_servername_arg(ssl, context);
    if (context->alpn)
      SSL_CTX_set_alpn_select_cb(ssl, choose_protocol, context);
  } else if (context->alpn && SSL_CTX_set_alpn_protos(ssl, (const unsigned char *)context->alpn,
                                                      (unsigned)strlen(context->alpn)) != 0) {
    return false;
  }
  /* The system's own configuration may ask for more. */
  return SSL_CTX_get_min_proto_version(ssl) >= context->min_version ||
         SSL_CTX_set_min_proto_version(ssl, context->min_version);
}

bool gmprt_tls_context_load(gmprt_tls_context *context, char message[GMPRT_TLS_MESSAGE_SIZE]) {
  for (; context; context = context->alternative) {
    ERR_clear_error();
    context->ssl = SSL_CTX_new(context->is_server ? TLS_server_method() : TLS_client_method());
    if (!context->ssl || !configure(context))
      return cannot(message, "the", "settings", gmprt_tls_take_error());
    if (!load_identity(context, message) || !load_trust(context, message))
      return false;
  }
  ERR_clear_error();
  return true;
}
