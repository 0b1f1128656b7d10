/* TLS 1.3 with the job's key as an external pre-shared key, and no certificates. */
#include "net/stream.h"
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <string.h>

static const unsigned char AES_128_GCM_SHA256[] = {0x13, 0x01};
/* A handshake is a few hundred bytes. This bounds what a stranger can make us hold. */
enum { MAX_HANDSHAKE = 8 << 10 };
/* Two records. After each one, OpenSSL moves all that it has read ahead to its buffer's front. */
enum { READ_AHEAD = 33 << 10 };

static SSL_CTX *context;
static BIO_METHOD *transport;

static int transport_read(BIO *bio, char *into, size_t size, size_t *got) {
    stream *self = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (!self->open) {
        size_t left = MAX_HANDSHAKE - BIO_number_read(bio);
        if (size > left) size = left;
        if (!left) self->error = EACCES;
    }
    *got = self->error ? 0 : stream_receive(self, into, size);
    if (!*got) BIO_set_retry_read(bio);
    return *got > 0;
}

static int transport_write(BIO *bio, const char *data, size_t size, size_t *written) {
    buffer_append(&((stream *)BIO_get_data(bio))->wire, data, size);
    *written = size;
    return 1;
}

static long transport_control(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static const stream *stream_of(const SSL *ssl) {
    return BIO_get_data(SSL_get_rbio(ssl));
}

static SSL_SESSION *key_session(SSL *ssl) {
    const unsigned char *key = (unsigned char *)stream_of(ssl)->net->key;
    SSL_SESSION *session = SSL_SESSION_new();
    if (session && SSL_SESSION_set1_master_key(session, key, KEY_SIZE) &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, AES_128_GCM_SHA256)) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

/* The key's identity is the label of the process that is meant. A NUL follows it, as TLS forbids an
 * empty identity, and a NUL alone means any process of the job. */
static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *size,
                     SSL_SESSION **session) {
    (void)digest;
    const char *label = dial_label(stream_of(ssl)->dial);
    *identity = (const unsigned char *)label;
    *size = strlen(label) + 1;
    *session = key_session(ssl);
    return *session != NULL;
}

static int find_key(SSL *ssl, const unsigned char *identity, size_t size, SSL_SESSION **session) {
    const char *own = stream_of(ssl)->net->label;
    if (size != 1 && (size != strlen(own) + 1 || memcmp(identity, own, size) != 0)) return 0;
    *session = key_session(ssl);
    return *session != NULL;
}

static void make_context(void) {
    transport = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "tm stream");
    SSL_CTX *made = SSL_CTX_new(TLS_method());
    if (!transport || !made || !SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) ||
        !SSL_CTX_set_max_proto_version(made, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256")) {
        SSL_CTX_free(made);
        return;
    }
    /* A system's default may be a curve that is ten times slower, and stronger than our cipher.
     * An OpenSSL without X25519 refuses this list, and keeps its own. */
    SSL_CTX_set1_groups_list(made, "X25519:P-256");
    BIO_meth_set_read_ex(transport, transport_read);
    BIO_meth_set_write_ex(transport, transport_write);
    BIO_meth_set_ctrl(transport, transport_control);
    SSL_CTX_set_num_tickets(made, 0);
    SSL_CTX_set_options(made, SSL_OP_NO_TICKET);
    SSL_CTX_clear_options(made, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(made, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(made, 1);
    SSL_CTX_set_psk_use_session_callback(made, offer_key);
    SSL_CTX_set_psk_find_session_callback(made, find_key);
    context = made;
}

bool net_prepare_tls(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    return context != NULL;
}

static bool begin(stream *self) {
    self->ssl = net_prepare_tls() ? SSL_new(context) : NULL;
    BIO *bio = self->ssl ? BIO_new(transport) : NULL;
    if (!bio) return false;
    BIO_set_data(bio, self);
    BIO_set_init(bio, 1);
    SSL_set_bio(self->ssl, bio, bio);
    (self->accepted ? SSL_set_accept_state : SSL_set_connect_state)(self->ssl);
    return true;
}

static void note_failure(stream *self, int result, int error) {
    if (SSL_get_error(self->ssl, result) == SSL_ERROR_WANT_READ) return;
    if (!self->error) self->error = error;
    ERR_clear_error();
}

bool tls_handshake(stream *self) {
    /* Made at the first event, so that a silent stranger costs no more than its descriptor. */
    if (!self->ssl && !begin(self)) {
        self->error = ENOMEM;
        return false;
    }
    ERR_clear_error();
    int result = SSL_do_handshake(self->ssl);
    if (result != 1) {
        note_failure(self, result, EACCES);
        return false;
    }
    /* A client whose key is passed over would accept any certificate in its place. */
    if (!SSL_session_reused(self->ssl)) {
        self->wire.size = self->wire_done = 0;
        self->error = EACCES;
        return false;
    }
    SSL_set_default_read_buffer_len(self->ssl, READ_AHEAD);
    return true;
}

size_t tls_read(stream *self, char *into, size_t size) {
    if (!self->read_allowance && !SSL_has_pending(self->ssl)) return 0;
    size_t got = 0;
    if (SSL_read_ex(self->ssl, into, size, &got)) return got;
    /* Other users of OpenSSL in this thread may have left errors, so SSL_get_error could lie. */
    if (SSL_want_read(self->ssl)) return 0;
    if (!self->error) self->error = EBADMSG;
    ERR_clear_error();
    return 0;
}

void tls_write(stream *self, const char *data, size_t size) {
    size_t written;
    if (!SSL_write_ex(self->ssl, data, size, &written)) self->error = EPROTO;
}

void tls_discard(stream *self) {
    if (self->ssl) SSL_free(self->ssl);
}
