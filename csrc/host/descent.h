/* Finds processes by descent, and signals only the very process that was found. */
#ifndef TM_HOST_DESCENT_H
#define TM_HOST_DESCENT_H
#include "host/procfs.h"

typedef struct {
    process process;
    int parent; /* its parent's place in the list, or -1 below the root */
    /* Our own child, whose pid cannot be reused. So no list may be kept across a reaping. */
    bool is_child;
    bool is_adopted;
    int handle;   /* a pidfd that someone holds for it, or 0 */
    int64_t task; /* 0 if it cannot be traced to one */
} member;

/* Both append members to `found`, parents first. One that changes parents meanwhile is missed. */
void descendants_of(const process *root, buffer *found);
void own_descendants(buffer *found);
bool has_children(void);
/* Makes a hidden process of one that is known to be there, but that /proc does not show. */
void process_hide(process *self);

/* A signal to the group also reaches the child that a member is forking at that moment. This is
 * the group that may be signalled in place of the member, or 0. */
int member_group(const member *self);
/* Returns 0 or errno. */
int member_signal(const member *self, int signal, bool with_group);
/* It belongs to another user, so we may not signal it. */
bool member_is_foreign(const member *self);
/* Returns a pidfd for that very process, or -1 with errno. */
int process_open(const process *known);
bool handle_has_exited(int handle);

#endif
