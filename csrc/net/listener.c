/* Accepts streams, and bounds what peers cost before they have shown who they are. */
#include "net/stream.h"
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MAX_STRANGERS = 512, ACCEPTS_PER_TURN = 32 };
static const double PAUSE_WHEN_FULL = 0.1, HANDSHAKE_TIMEOUT = 20;

typedef struct listener {
    watch watch;
    timer pause;
    net *net;
    struct listener *next;
    bool tls;
    size_t max_strangers;
} listener;

/* Drops the oldest stranger, preferring one that has said nothing. A parent that is dropped by
 * mistake tries again. */
static bool drop_stranger(net *owner) {
    stream *chosen = NULL;
    for (stream *other = owner->streams; other; other = other->next)
        if (other->stranger && (!chosen || chosen->ssl || !other->ssl)) chosen = other;
    if (chosen) stream_close(chosen);
    return chosen != NULL;
}

static bool is_our_user(int fd) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == geteuid();
}

static rlim_t descriptor_limit(void) {
    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    return descriptors.rlim_cur;
}

bool descriptors_are_short(int any_open, int kept) {
    int lowest_free = dup(any_open);
    if (lowest_free < 0) return true;
    close(lowest_free);
    errno = EMFILE;
    return (rlim_t)lowest_free + kept >= descriptor_limit();
}

static void resume(timer *fired) {
    listener *self = OWNER_OF(fired, listener, pause);
    if (!watch_want(&self->net->loop, &self->watch, EPOLLIN))
        timer_set(&self->net->loop, fired, PAUSE_WHEN_FULL, resume);
}

static void admit(const listener *self, int fd) {
    if (!self->tls) {
        if (is_our_user(fd))
            stream_new(self->net, fd, fd, PLAIN_STREAM);
        else
            close(fd);
        return;
    }
    if (self->net->strangers >= self->max_strangers) drop_stranger(self->net);
    tcp_tune(fd);
    stream *added = stream_new(self->net, fd, fd, TLS_ACCEPTED);
    if (!added) return;
    added->stranger = true;
    self->net->strangers++;
    link_expect(self->net, added->id, HANDSHAKE_TIMEOUT);
}

static void listener_ready(watch *owner, uint32_t events) {
    (void)events;
    listener *self = OWNER_OF(owner, listener, watch);
    int kept = self->tls ? KEPT_FROM_NETWORK : KEPT_FROM_CLIENTS;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        /* Looks first, so that a peer for whom there is no room waits and is not cut off. */
        int fd = descriptors_are_short(owner->fd, kept)
                     ? -1
                     : accept4(owner->fd, NULL, NULL, SOCK_CLOEXEC);
        if (fd >= 0) {
            admit(self, fd);
            continue;
        }
        if (i || errno == EAGAIN || errno == ECONNABORTED || drop_stranger(self->net)) return;
        /* Out of descriptors: the waiting peer would wake us for ever. */
        watch_want(&self->net->loop, owner, 0);
        timer_set(&self->net->loop, &self->pause, PAUSE_WHEN_FULL, resume);
        return;
    }
}

bool net_listen(net *self, int fd, bool tls) {
    listener *added = must_calloc(sizeof *added);
    rlim_t share = descriptor_limit() / 4;
    *added = (listener){.net = self,
                        .next = self->listeners,
                        .tls = tls,
                        .max_strangers = share < MAX_STRANGERS ? share : MAX_STRANGERS};
    self->listeners = added;
    watch_open(&self->loop, &added->watch, fd, listener_ready);
    return watch_want(&self->loop, &added->watch, EPOLLIN);
}

void net_listen_instead(net *self, int fd) {
    listener *local = self->listeners;
    while (local->tls) local = local->next;
    watch_close(&self->loop, &local->watch);
    watch_open(&self->loop, &local->watch, fd, listener_ready);
    resume(&local->pause);
}

uint64_t net_accept_on(net *self, int input, int output) {
    const stream *added = stream_new(self, input, output, TLS_ACCEPTED);
    return added ? added->id : 0;
}

void listeners_free(net *owner) {
    for (listener *self; (self = owner->listeners);) {
        owner->listeners = self->next;
        timer_cancel(&self->pause);
        watch_close(&owner->loop, &self->watch);
        free(self);
    }
}
