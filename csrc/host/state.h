/* What the parts of a host share. */
#ifndef TM_HOST_STATE_H
#define TM_HOST_STATE_H
#include "host/environment.h"
#include "host/folder_repair.h"
#include "host/host.h"
#include "host/offload.h"
#include "host/spool.h"
#include <signal.h>

enum { BUCKETS = 256 };

/* Statuses, as `tm._wire.status` has them. */
enum { STATUS_SIGNALLED = 256, STATUS_UNKNOWN = -3, STATUS_CANNOT_EXECUTE = 126 };

typedef struct {
    struct task *first, *last;
} task_queue;

struct host {
    event_loop *loop;
    node *node;
    const char *job, *folder;
    int pid, null;
    offloader offloader;
    bool is_shutting_down;
    bool is_draining; /* only within `tasks_drain` */

    int64_t index;
    const msg_host_settings *settings;
    char *name;
    environment environment;
    char *new_folder; /* NULL until a launch may need it */
    folder_repair repair;

    struct launch *launches; /* those with live tasks */
    struct task *by_id[BUCKETS], *by_pid[BUCKETS];
    /* Those without a process yet; and those whose exec pipe we have not yet looked at. */
    task_queue queued, young;
    timer pacing, lifeline_delay;
    size_t lifelines;
    size_t file_chores; /* reads and writes of output files that are under way */

    buffer sessions; /* whose task is known, other than those of live first processes */
    size_t sessions_after_pruning;
    bool has_forgotten_tasks; /* An orphan may come from a task that has been pruned. */
    buffer spared;            /* ranges of the tasks whose processes may outlive the job */

    buffer adopted; /* of adoptee */
    timer adoption_poll;

    buffer pmix_helpers; /* their pids, until they are reaped */

    bool keeps_session;          /* See scheduler.h. */
    const char *attach_line;     /* or NULL */
    buffer attached;             /* the other sessions that the scheduler follows */
    double scheduler_sent[NSIG]; /* when it last sent us each signal, or 0 */
    double reprieve;             /* until when it lets tasks live, once it is ending the job */

    struct operation *operations;

    spool spool;
    int64_t term, last_task;
    bool is_spooling, is_full; /* as of the last turn */
    int brief;                 /* the file that a deputy starts from, or 0 */
    timer deputy;
    bool has_deputy; /* for this spell as an orphan */
};

/* `answer` has no type if there is none. */
void host_answer(host *self, int64_t number, wire_any answer);

#endif
