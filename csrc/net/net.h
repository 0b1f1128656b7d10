/* Links: frames over any byte stream, with TLS unless it is a Unix socket. A link is named by a
 * number that is never used again, and calls about one that has closed do nothing. */
#ifndef TM_NET_NET_H
#define TM_NET_NET_H
#include "net/loop.h"
#include "wire/frame.h"

enum { KEY_SIZE = 32, LONGEST_LABEL = 255, LONGEST_IP = 46 };

/* How many of the descriptors just under the limit are denied to tasks, to TCP links and to local
 * clients. A sister with none left could not hear a `tm kill`, or find the processes to end. */
enum { KEPT_FROM_TASKS = 14, KEPT_FROM_NETWORK = 8, KEPT_FROM_CLIENTS = 4 };

typedef struct net net;

/* Called only from loop_turn. They may send on, or close, any link. */
typedef struct {
    void (*frame)(net *self, uint64_t link, wire_any frame, blob body);
    /* 0 is an orderly end, ETIME silence, and EBADMSG or EMSGSIZE a bad frame. */
    void (*closed)(net *self, uint64_t link, int error);
    /* `link` is 0 if it failed. EACCES is a wrong key, or a host other than the one meant. */
    void (*dialled)(net *self, uint64_t dial, uint64_t link, int error);
} net_handlers;

typedef struct {
    uint64_t sent[WIRE_TAGS], received[WIRE_TAGS], body_bytes_sent;
} net_counters;

struct net {
    const net_handlers *handlers;
    char key[KEY_SIZE];
    /* Tells this process from the job's others, since an address may lead to any of them. */
    char label[LONGEST_LABEL + 1];
    net_counters counters;

    struct stream *streams, *unflushed, *closed;
    struct listener *listeners;
    struct dial *dials;
    uint64_t serial;
    size_t strangers;
    timer tending, pinging;
    double heartbeat;
    event_loop loop;
};

/* `self` starts as zeros. `key` may be NULL if no link will use TLS. Returns false with errno. */
bool net_open(net *self, const net_handlers *handlers, const char *key, const char *label);
void net_close(net *self);
/* Sets OpenSSL up, which otherwise happens at the first link. Returns whether it works. */
bool net_prepare_tls(void);

/* listener.c. Each takes over its descriptors, and fails with errno. An accepted link is first
 * heard of with its first frame. */
bool net_listen(net *self, int fd, bool tls);
/* For a net that listens on a Unix socket: `fd` takes its place. */
void net_listen_instead(net *self, int fd);
/* Waits, for as long as it takes, for a peer to begin TLS on these. */
uint64_t net_accept_on(net *self, int input, int output);

/* dial.c. Each returns the number by which `dialled` reports, and never fails at once. An empty
 * `label` accepts any process of the job. */
uint64_t net_dial(net *self, wire_list addresses, slice label, double timeout);
uint64_t net_dial_on(net *self, int input, int output, slice label, double timeout);
/* For a connected Unix socket. Returns the link, or 0 with errno. */
uint64_t net_connect_plain(net *self, int fd);

/* addresses.c */
/* Listens at `ip`, or everywhere if that is empty, on the first free port of a range; 0 is any.
 * Appends " IP:PORT" for each way to reach it. Returns the socket, or -1 with errno. */
int tcp_listen(const char *ip, int first_port, int last_port, buffer *addresses);
/* Returns a port that nothing uses, or 0 with errno. */
int tcp_free_port(void);
/* Writes the address of our end of a link, or of the far one; or "" if it is not TCP. */
void link_ip(net *self, uint64_t link, bool far, char ip[LONGEST_IP]);

/* stream.c */
/* Sends what it can without waiting. `closed` is not called. */
void link_close(net *self, uint64_t link);
/* Also true during its handshake, whose failure `closed` does not tell of. */
bool link_exists(net *self, uint64_t link);

/* silence.c */
/* Has the link closed after that long a silence. */
void link_expect(net *self, uint64_t link, double silence);
/* If this process is stopped for longer than the link may be silent, and the peer hangs up
 * meanwhile, what it had sent is out of date: have it dropped unread. */
void link_distrust_if_stale(net *self, uint64_t link);
/* Pings every link once an interval. */
void net_set_heartbeat(net *self, double interval);

/* multicast.c. Frames wait until net_write, and all links share one `body`. */
void link_send(net *self, uint64_t link, int lane, slice trailer, blob body);
void link_send_frame(net *self, uint64_t link, int lane, wire_any frame, blob body);
void net_write(net *self);
/* Also frees the links that have closed, so it is for between turns of the loop. */
void net_flush(net *self);
bool net_has_unsent(net *self);

#endif
