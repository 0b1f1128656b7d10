/* All that a sister does on its own host, at mother superior's orders. A process has one host,
 * since the host reaps all its children.
 *
 *   host.c      making it, and its settings
 *   orders.c    a handler for each order
 *   task.h      starting tasks, and their input and output
 *   census.h    which processes are the job's, and what /proc says of them
 *   control.h   signalling, suspending and ending processes
 *   scheduler.h working inside the scheduler's session
 *   outbox.h    telling mother superior, and keeping the news while there is none
 *   takeover.h  helping a new one to take the job over */
#ifndef TM_HOST_HOST_H
#define TM_HOST_HOST_H
#include "net/loop.h"
#include "relay/node.h"

typedef struct host host;

/* `null` is a descriptor of /dev/null. The strings must outlast the host. */
host *host_new(event_loop *loop, node *node, const char *job, const char *folder, int null);
/* Tasks are to stay in our session, which is the scheduler's. `attach_line`, unless NULL, is a
 * shell line that has the scheduler follow the session $1 too. */
void host_keep_session(host *self, const char *attach_line);
/* The scheduler has sent us this signal, and so the rest of its sessions here. */
void host_note_scheduler_signal(host *self, int signal);
void host_configure(host *self, int64_t index, const msg_host_settings *settings);
/* For the tasks that start from now on. The earlier settings need not last. */
void host_configure_again(host *self, const msg_host_settings *settings);
void host_act(host *self, const errand *errand);
/* Call it before going idle. */
void host_tend(host *self);
/* Whether news still waits in the spool, so that a node_push would overtake it. */
bool host_has_spooled(const host *self);
/* Call it on SIGCHLD. */
void host_reap(host *self);
/* Call it on TERM, which a scheduler may have sent to the tasks as well. An exit with 0 then does
 * not show that a task has done its work. */
void host_note_term(host *self);

/* No Spawn is carried out from now on. */
void host_refuse_spawns(host *self);
/* Ends every process as Finish does, pushes the last output, and then calls `done`, perhaps at
 * once. No task starts from now on. */
void host_shut_down(host *self, double grace, bool warns, void (*done)(void *context),
                    void *context);
/* The folder that was made for tasks whose directory the host lacks, unless they wrote to it. */
void host_remove_unused_folder(const host *self);

#endif
