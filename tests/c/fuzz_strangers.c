/* Whatever peers without the key send, and however many they are, no handler hears of them, few are
 * held, little is read from each, and all are gone in time. The same goes for a server that we
 * dial.
 *
 * Reaches: listener_ready tls_handshake find_key offer_key stream_fail dial_hear tend */
#include "net/stream.h"
#include "support.h"
#include <openssl/ssl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <time.h>

enum { PEERS = 12, MOST_STRANGERS = 8, MOST_READ = 8 << 10, PATIENCE = 20 };

static double ahead;
static int dials;

int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
    int result = __real_clock_gettime(clock, time);
    if (clock == CLOCK_MONOTONIC) time->tv_sec += (time_t)ahead;
    return result;
}

static void on_frame(net *self, uint64_t link, wire_any frame, blob body) {
    (void)self, (void)link, (void)frame, (void)body;
    CHECK(!"a stranger was heard");
}

static void on_closed(net *self, uint64_t link, int error) {
    (void)self, (void)link, (void)error;
    CHECK(!"a stranger was known");
}

static void on_dialled(net *self, uint64_t dial, uint64_t link, int error) {
    (void)self, (void)dial;
    CHECK(!link && error && dials-- > 0);
}

static const net_handlers HANDLERS = {on_frame, on_closed, on_dialled};
static net tested;
static struct sockaddr_un address = {AF_UNIX, {0}};
static socklen_t address_size = sizeof address;
/* Real first words: of a client with another key, of one with ours, and of our answer to that. */
static buffer greetings[3];

static void check_stream(const stream *each) {
    CHECK(!each->open && (!each->ssl || BIO_number_read(SSL_get_rbio(each->ssl)) <= MOST_READ));
}

static void turn(net *self) {
    loop_turn(&self->loop, 0);
    for (const stream *each = self->streams; each; each = each->next) check_stream(each);
    for (const stream *each = self->closed; each; each = each->next) check_stream(each);
    net_flush(self);
}

static void take_in(int fd, buffer *into) {
    ssize_t size = recv(fd, buffer_reserve(into, MOST_READ), MOST_READ, MSG_DONTWAIT);
    CHECK(size > 0);
    into->size = size;
}

static int dial_from(net *self) {
    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    net_dial_on(self, ends[0], ends[0], BYTES("host"), PATIENCE);
    turn(self);
    return ends[1];
}

static int connect_peer(void) {
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!connect(fd, (struct sockaddr *)&address, address_size));
    return fd;
}

static void set_up(void) {
    static const char KEYS[2][KEY_SIZE] = {"another", "ours"};
    signal(SIGPIPE, SIG_IGN);
    /* The kernel picks a name, in the abstract namespace. */
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(!bind(listener, (struct sockaddr *)&address, sizeof address.sun_family));
    CHECK(!getsockname(listener, (struct sockaddr *)&address, &address_size));
    CHECK(!listen(listener, 64) && net_open(&tested, &HANDLERS, KEYS[1], "host"));
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){4 * MOST_STRANGERS, usual.rlim_max});
    CHECK(net_listen(&tested, listener, true));
    setrlimit(RLIMIT_NOFILE, &usual);
    for (int i = 0; i < 2; i++) {
        static net clients[2];
        CHECK(net_open(&clients[i], &HANDLERS, KEYS[i], ""));
        int server = dial_from(&clients[i]);
        take_in(server, &greetings[i]);
        net_close(&clients[i]);
        close(server);
    }
    int peer = connect_peer();
    CHECK(write(peer, greetings[1].data, greetings[1].size) > 0);
    for (int i = 0; i < 2; i++) turn(&tested);
    take_in(peer, &greetings[2]);
    close(peer);
}

static void say(slice *choices, int peer) {
    /* A record, and the start of a greeting, that each promise 16 KiB. */
    static const char FLOOD[20000] = "\x16\3\1\x40\0\1\0\x3f\xfc";
    unsigned kind = choose(choices) % 6;
    buffer words = {0};
    if (kind < 3) buffer_append_slice(&words, buffer_slice(&greetings[kind]));
    if (kind == 3) buffer_append(&words, FLOOD, sizeof FLOOD);
    if (kind > 3) buffer_append_slice(&words, *choices);
    for (unsigned left = words.size ? choose(choices) % 4 : 0; left--;) {
        size_t place = choose(choices) * 2;
        place += choose(choices) % 2;
        words.data[place % words.size] = (char)choose(choices);
    }
    size_t size = choose(choices) % 4 ? words.size : choose(choices) * words.size / 256;
    send(peer, words.data, size, MSG_DONTWAIT);
    buffer_free(&words);
}

static void check_bounds(void) {
    size_t strangers = 0;
    for (const stream *each = tested.streams; each; each = each->next) strangers += each->stranger;
    CHECK(strangers == tested.strangers && strangers <= MOST_STRANGERS);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    if (!tested.handlers) set_up();
    int peers[PEERS] = {0};
    slice choices = {data, size};
    for (int steps = 0; choices.size && steps < 40; steps++) {
        unsigned step = choose(&choices) % 8;
        int *peer = &peers[choose(&choices) % PEERS];
        if (!*peer) {
            dials += step == 7;
            *peer = step == 7 ? dial_from(&tested) : connect_peer();
        }
        if (step == 0) shutdown(*peer, SHUT_RDWR);
        if (step > 4) say(&choices, *peer);
        turn(&tested);
        check_bounds();
    }
    double deadline = tested.loop.now + PATIENCE + 2;
    for (turn(&tested); tested.streams || dials; turn(&tested)) {
        CHECK(tested.loop.now < deadline);
        ahead += 1;
    }
    for (int i = 0; i < PEERS; i++)
        if (peers[i]) close(peers[i]);
    return 0;
}
