/* Ranks connect to a socket that the sister opened before there was a libpmix, and libpmix cannot
 * be handed one. So their bytes are passed on, by a thread for each direction. */
#include "net/owner.h"
#include "pmix/helper.h"
#include "pmix/letters.h"
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PIECE = 32 << 10, THREAD_STACK = 256 << 10 };

/* By port: whether we are connecting to libpmix from there. */
static atomic_bool is_expected[UINT16_MAX + 1];

int door_accept(void) {
    int connection = accept4(DOOR_SOCKET, NULL, NULL, SOCK_CLOEXEC);
    if (connection < 0 && (errno == EMFILE || errno == ENFILE))
        give_up("cannot take a rank's connection: %s", strerror(errno));
    if (connection < 0) return -1;
    enum peer_owner owner = owner_of_peer(connection);
    if (owner == OWNER_IS_US) return connection;
    if (owner == OWNER_IS_UNKNOWN) give_up("%s", OWNER_IS_UNKNOWN_TEXT);
    close(connection);
    return -1;
}

/* libpmix calls this in place of the C library's. It believes any user id that a peer claims, and
 * serves nobody while it waits for a peer's greeting. So it gets no connection but those that we
 * pass on. EAGAIN is the one error after which every version goes on listening. */
__attribute__((used, visibility("default"))) int accept(int fd, __SOCKADDR_ARG addr,
                                                        socklen_t *restrict addr_len) {
    int connection = (int)syscall(SYS_accept4, fd, addr, addr_len, SOCK_CLOEXEC);
    if (connection < 0) return -1;
    /* This fails for a peer that has gone, whose port may be ours by now. */
    struct sockaddr_in peer = {0};
    if (!getpeername(connection, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) &&
        peer.sin_family == AF_INET && peer.sin_addr.s_addr == htonl(INADDR_LOOPBACK) &&
        atomic_exchange(&is_expected[peer.sin_port], false))
        return connection;
    close(connection);
    errno = EAGAIN;
    return -1;
}

static int reach_libpmix(int port) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int server = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (server < 0 || bind(server, (struct sockaddr *)&address, sizeof address) ||
        getsockname(server, (struct sockaddr *)&address, &(socklen_t){sizeof address}))
        give_up("cannot reach libpmix: %s", strerror(errno));
    is_expected[address.sin_port] = true;
    address.sin_port = htons(port);
    if (connect(server, (struct sockaddr *)&address, sizeof address))
        give_up("cannot reach libpmix: %s", strerror(errno));
    return server;
}

static void start_thread(void *(*work)(void *), void *argument, pthread_t *thread) {
    pthread_attr_t how;
    pthread_attr_init(&how);
    pthread_attr_setstacksize(&how, THREAD_STACK);
    int error = pthread_create(thread, &how, work, argument);
    if (error) give_up("cannot serve another rank: %s", strerror(error));
    pthread_attr_destroy(&how);
}

typedef struct {
    int from, to;
} direction;

static void *pass_on(void *argument) {
    const direction *way = argument;
    setsockopt(way->to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    char piece[PIECE];
    for (ssize_t size; (size = read(way->from, piece, sizeof piece)) > 0;)
        for (ssize_t done = 0, more = 0; done < size && more >= 0; done += more)
            more = write(way->to, piece + done, size - done);
    shutdown(way->to, SHUT_WR);
    return NULL;
}

typedef struct {
    int connection, port;
} visit;

static void *serve_rank(void *argument) {
    visit rank = *(visit *)argument;
    free(argument);
    /* libpmix would wait for one that says nothing, and the other ranks with it. */
    if (recv(rank.connection, &(char){0}, 1, MSG_PEEK) > 0) {
        int server = reach_libpmix(rank.port);
        direction there = {rank.connection, server}, back = {server, rank.connection};
        pthread_t other;
        start_thread(pass_on, &back, &other);
        pass_on(&there);
        pthread_join(other, NULL);
        close(server);
    }
    close(rank.connection);
    return NULL;
}

void door_pass(int connection, int port) {
    visit *rank = must_calloc(sizeof *rank);
    *rank = (visit){connection, port};
    pthread_t thread;
    start_thread(serve_rank, rank, &thread);
    pthread_detach(thread);
}
