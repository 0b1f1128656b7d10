/* Working inside a session that the scheduler made. PBS finds a job's processes by their sessions,
 * to count, stop and signal them. So tasks stay in ours, each with a process group of its own.
 *
 * PBS signals the job's first host only, and there also mother superior's keeper and the tm
 * commands, which pass the signal on to every host. Each task must get it once. */
#ifndef TM_HOST_SCHEDULER_H
#define TM_HOST_SCHEDULER_H
#include "host/descent.h"
#include "host/task.h"

/* The scheduler signals one session after another. A signal that was passed on waits this long,
 * in case ours is still to come. */
static const double SCHEDULERS_LAG = 0.5;

/* Has the scheduler follow the session that a task's first process leads, if it leads one. */
void scheduler_attach(host *self, int64_t task, int pid);
bool scheduler_is_helper(const host *self, int pid);
void scheduler_note_reaped(host *self, int pid, int wait_status);
/* Whether the scheduler has itself sent the member this signal, after `since` by the loop's clock.
 */
bool scheduler_has_sent(const host *self, const member *each, int signal, double since);

#endif
