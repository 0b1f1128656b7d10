/* The sister's folder holds its socket and the file that TM_NODEFILE names. Whatever cleans TMPDIR
 * may remove them, so they are made again: before the next task starts, or else within seconds.
 *
 * The loop only asks the kernel whether the folder has changed, which waits for no file server.
 * Looking inside it and repairing it are a chore. */
#ifndef TM_HOST_FOLDER_REPAIR_H
#define TM_HOST_FOLDER_REPAIR_H
#include "host/host.h"
#include "host/offload.h"
#include "net/net.h"

typedef struct {
    int64_t seconds, nanoseconds, links;
} folder_stamp;

/* Starts as zeros. */
typedef struct {
    net *net;           /* NULL if there is no socket to keep */
    int handle;         /* of the folder, or 0 */
    folder_stamp stamp; /* from when it was last known to be whole */
    buffer path;        /* where the kernel last said that it is */
    unsigned parents_owner;
    bool has_begun, is_due, is_busy;
    int error; /* why tasks cannot have the folder, or 0 */
    timer next_check;
    timer patience; /* No task starts while it is set. */

    /* The chore's, while it is busy. */
    chore chore;
    buffer node_list;
    bool has_new_socket;
    int outcome;
} folder_repair;

/* For a host that has just got its settings. */
void folder_watch(host *self, net *links);
/* Call it before tasks are queued. The first call writes the node file. */
void folder_check(host *self);
/* Makes `fd` the folder's listening socket. Returns false with errno. */
bool folder_bind(int fd, const char *folder);

#endif
