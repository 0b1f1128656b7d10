/* Work that may block, such as writing to a file server, runs in threads so that the loop goes on.
 *
 * One lasting thread takes these *chores* off a socket and starts a thread for each, or does the
 * chore itself if none can be had. While not even the first can be had, chores wait.
 *
 * The threads share a table of descriptors that is not the loop's. Every new task closes its copies
 * of the loop's descriptors, and closing a file waits for its server. So a chore's `work` cannot
 * use the loop's descriptors, and what it opens is only for later chores. */
#ifndef TM_HOST_OFFLOAD_H
#define TM_HOST_OFFLOAD_H
#include "net/loop.h"

typedef struct chore chore;
struct chore {
    void (*work)(chore *self);
    /* Called afterwards, from a later event of the loop. */
    void (*done)(chore *self);
    /* If `lent` is not 0, it is a descriptor of the loop's, of which `work` gets a copy in `fd`. */
    int lent, fd;
    int report_to;
    chore *next;
};

/* All zeros but for `loop`. It takes its descriptors and its thread when it is first used. */
typedef struct {
    event_loop *loop;
    watch socket;
    int far_end;
    bool has_thread;
    chore *first, *last; /* that have yet to be sent */
    timer retry;
} offloader;

void offload(offloader *self, chore *chore);
/* Returns the socket for `offload_hand_over`, or -1 with errno. */
int offload_socket(offloader *self);
/* For a child before its exec: has a copy of `fd` put in the chore's `fd` before the chore next
 * runs. Returns a negated errno if it fails. */
long offload_hand_over(int socket, chore *chore, int fd);

#endif
