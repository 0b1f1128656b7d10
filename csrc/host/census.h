/* Which processes are the job's, and whose.
 *
 * Descent from this daemon, or from an adopted process, proves that a process is the job's. Which
 * task's it is goes by ancestry, then by session, then by its TM_TASK. An orphan that has shed all
 * three belongs to a selection if that holds every task that it can have come from. Where tasks
 * share our session, a process group in it stands for a session. */
#ifndef TM_HOST_CENSUS_H
#define TM_HOST_CENSUS_H
#include "host/descent.h"
#include "host/task.h"

/* The tasks that an order is about. All zeros is the whole job. */
typedef struct {
    bool is_partial;
    buffer ranges; /* of msg_range, in order and apart */
} selection;

/* census.c */
selection selection_of(const errand *order);
bool selects(const selection *self, int64_t task);
/* Replaces `members`. Their `parent` fields mean nothing afterwards. */
void census_take(host *self, const selection *wanted, buffer *members);
void census_note_exit(const task *exited);
/* Forgets sessions that have ended, if there are many or we have no child at all. */
void census_prune(host *self, bool is_childless);
/* Its task has exited, and was allowed to leave processes running. */
bool census_spares(const host *self, const member *each);
bool census_has_live_task(const host *self, const member *each);

/* adoption.c */
void adoption_adopt(host *self, const errand *order);
/* Appends the adopted processes and their descendants. Reports those tasks that have ended. */
void adoption_members(host *self, buffer *members);
/* Adds a LiveTask for each adopted task. */
void adoption_list_tasks(const host *self, wire_items *tasks);
/* The first process of an adopted task that is live, or 0. */
int adoption_pid_of(const host *self, int64_t task);

/* inspection.c */
/* Adds a Process for each member that is still there. */
void inspect_members(const buffer *members, wire_items *processes);
/* Resident bytes, and those that are locked or pinned. Returns false if it is gone. */
bool inspect_memory(int pid, int64_t *resident, int64_t *locked);
void inspect_processes(host *self, const errand *order);
void inspect_host(host *self, const errand *order);

#endif
