/* What the parts of a node share. node.h tells the story. */
#ifndef TM_RELAY_STATE_H
#define TM_RELAY_STATE_H
#include "relay/node.h"
#include "relay/ranges.h"
#include "wire/frame.h"

typedef struct {
    int64_t host, attempt;
    uint64_t dial, link; /* one of them is 0 */
    double timeout;
    bool accepted;
    wire_items spans; /* of the request that is being cut up */
} child_link;

typedef struct {
    int64_t first, end; /* hosts */
    int64_t via;        /* the child's host */
} route;

/* Replies that wait for others to the same request. */
typedef struct {
    int64_t number, missing;
    buffer hosts; /* of msg_range */
    wire_items answers;
} gathering;

/* A request that has been acted on, and that mother superior may repeat. */
typedef struct {
    int64_t number;
    bool working;
    wire_items answers;
} memo;

struct node {
    const node_world *world;
    void *context;
    int pid;
    int64_t host;
    blob packed_settings;
    msg_host_settings settings;
    buffer trailer; /* scratch */

    uint64_t uplink;
    int64_t parent, attempt;
    bool has_deadline;         /* it leaves at the alarm, unless a Sync comes first */
    double rest_of_wait;       /* seconds that it then waits on, unless it is the one cut off */
    bool is_adrift;            /* a host above has given up, so there is little to wait for */
    bool is_kept, is_orphaned; /* it outlives mother superior; and is now waiting for one */
    bool children_fell_silent; /* the last child that it lost, it lost to silence */
    bool refuses_deputies;     /* the job has given up the first host, which runs them */
    bool has_left;
    buffer children, routes;

    bool in_sync;            /* it has had a Sync on its present uplink */
    int64_t epoch;           /* of the last Sync that was for this host */
    int64_t latest_epoch;    /* of the last that came by */
    int64_t acted_on[LANES]; /* the highest request's number */

    buffer gatherings, memos;
    wire_items replies, pushes; /* to go up */
    queue unacknowledged;       /* a notice as each trailer, and its data as the body */
    bool pushes_are_due;
    int64_t pushed, acknowledged; /* the next push's number, and the oldest unacknowledged one's */
    size_t unacknowledged_size;
    /* Bytes remembered since it last asked for an acknowledgement, and after how many it asks. */
    size_t memory, memory_limit;
};

/* links.c */
void links_send(node *self, uint64_t link, int lane, wire_any frame, blob body);
child_link *links_child(const node *self, int64_t host);
void links_dial(node *self, wire_list parts);
void links_dismiss(node *self, msg_dismiss order);
void links_in_sync(node *self);

/* routes.c */
/* `learnt` has routes in any order, which replace older ones for the same hosts. */
void routes_learn(node *self, buffer *learnt);
/* The first route that ends after `host`, or NULL. */
const route *routes_from(const node *self, int64_t host);

/* down.c. Both return false if the frame makes no sense. */
bool down_request(node *self, msg_request request, blob body);
bool down_sync(node *self, msg_sync sync);

/* up.c */
/* Holds the replies to a request back until that many hosts are in. */
void up_hold(node *self, int64_t number, int64_t hosts);
void up_release_all(node *self);
void up_replies(node *self, wire_list replies);
void up_pushes(node *self, wire_list pushes, blob body);
/* This host has begun to act on a request; or has been sent it again. */
void up_begin(node *self, int64_t number);
void up_repeat(node *self, int64_t number);
/* `number` is the acknowledgement's own, so it says nothing of later requests. */
void up_forget(node *self, int64_t number, msg_acknowledgement what);
/* After a Sync, which says how many pushes mother superior has: the first time, and each time. */
void up_count_from(node *self, int64_t first);
void up_push_again(node *self, int64_t received);
void up_free(node *self);

#endif
