#include "host/census.h"
#include "host/blocks.h"
#include "host/pmix.h"
#include "host/scheduler.h"
#include "relay/ranges.h"
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { SESSIONS_BEFORE_PRUNING = 1024, LARGEST_ENVIRONMENT = 8 << 20 };

/* That of a task which has exited, or one that a task's process has been seen in. Times are in
 * ticks since boot. */
typedef struct {
    int id;
    int64_t task;
    double seen;
    double task_began; /* INFINITY unless the task's first process led it */
} known_session;

selection selection_of(const errand *order) {
    selection made = {0};
    wire_list parts = order->parts;
    for (wire_any part; wire_next(&parts, &TYPE_PART, &part);) {
        if (part.type->tag != TAG_SELECTION) continue;
        made.is_partial = true;
        wire_list tasks = read_selection(part).tasks;
        for (msg_range range; next_range(&tasks, &range);)
            if (range.first >= 0 && range.first < range.end)
                buffer_append(&made.ranges, &range, sizeof range);
    }
    ranges_join(&made.ranges);
    return made;
}

bool selects(const selection *self, int64_t task) {
    return !self->is_partial || ranges_hold(&self->ranges, task);
}

static int64_t task_in_environment(const host *self, const process *each) {
    buffer text = {0};
    int64_t id = 0;
    /* Reading it takes a lock that a process stuck in the kernel may hold. */
    if (each->state != 'D' && procfs_read_of(each->pid, "environ", &text, LARGEST_ENVIRONMENT) &&
        slice_is(block_lookup(buffer_slice(&text), "TM_JOBID"), self->job))
        slice_to_number(block_lookup(buffer_slice(&text), "TM_TASK"), &id);
    buffer_free(&text);
    return id;
}

static int session_of(const host *self, const process *each) {
    return self->keeps_session && each->session == getsid(0) ? each->group : each->session;
}

static int64_t task_of_session(const host *self, const process *each) {
    int session = session_of(self, each);
    const task *leader = task_with_pid(self, session);
    if (leader) return leader->id;
    const known_session *all = (const known_session *)self->sessions.data;
    for (size_t i = COUNT_OF(known_session, self->sessions); i--;) {
        if (all[i].id != session) continue;
        /* A later leader has merely inherited the pid. */
        bool is_later = all[i].task_began < INFINITY || (double)each->start > all[i].seen;
        return each->pid == session && is_later ? 0 : all[i].task;
    }
    return 0;
}

static int64_t trace(const host *self, const process *each) {
    const task *first = task_with_pid(self, each->pid);
    int64_t id = first ? first->id : task_of_session(self, each);
    return id ? id : task_in_environment(self, each);
}

/* Ending a process orphans its children, who must still be found afterwards. */
static void note_session(host *self, const member *each) {
    const process *known = &each->process;
    int session = session_of(self, known);
    if (!each->task || task_of_session(self, known) || session == getpgrp() || session == getsid(0))
        return;
    known_session added = {session, each->task, ticks_since_boot(), INFINITY};
    buffer_append(&self->sessions, &added, sizeof added);
}

/* An orphan descends from a task that began before it was `born`. Returns one of those, if all of
 * them are wanted; or 0. */
static int64_t eliminate(const host *self, const selection *wanted, double born) {
    int64_t found = 0;
    FOR_EACH(known_session, each, self->sessions) {
        if (each->task_began < born && !selects(wanted, found = each->task)) return 0;
    }
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (const task *each = self->by_pid[bucket]; each; each = each->next_by_pid)
            if (each->began < born && !selects(wanted, found = each->id)) return 0;
    return found;
}

static void claim_orphans(const host *self, const selection *wanted, const buffer *members) {
    member *all = (member *)members->data;
    /* A hidden orphan is older than the tasks that are listed after it. */
    double next_began = INFINITY;
    for (size_t i = COUNT_OF(member, *members); i--;) {
        const process *each = &all[i].process;
        if (!all[i].is_child) continue;
        const task *first = task_with_pid(self, each->pid);
        if (first) next_began = first->began;
        double born = each->is_hidden ? next_began : (double)each->start + 1;
        if (!all[i].task) all[i].task = eliminate(self, wanted, born);
    }
    FOR_EACH(member, each, *members) {
        if (!each->task && each->parent >= 0) each->task = all[each->parent].task;
    }
}

void census_take(host *self, const selection *wanted, buffer *members) {
    members->size = 0;
    own_descendants(members);
    const member *traced = (const member *)members->data;
    FOR_EACH(member, each, *members) {
        if (each->parent >= 0) each->task = traced[each->parent].task;
        if (!each->task) each->task = trace(self, &each->process);
        note_session(self, each);
    }
    if (wanted->is_partial && !self->has_forgotten_tasks) claim_orphans(self, wanted, members);
    adoption_members(self, members);
    size_t kept = 0;
    FOR_EACH(member, each, *members) {
        int pid = each->process.pid;
        if (selects(wanted, each->task) && !pmix_is_helper(self, pid) &&
            !scheduler_is_helper(self, pid))
            ((member *)members->data)[kept++] = *each;
    }
    members->size = kept * sizeof(member);
}

void census_note_exit(const task *exited) {
    host *self = exited->host;
    known_session added = {.id = exited->pid, .task = exited->id, .task_began = exited->began};
    buffer_append(&self->sessions, &added, sizeof added);
    if (!exited->launch->leaves_running || exited->is_doomed) return;
    buffer_append(&self->spared, &(msg_range){exited->id, exited->id + 1}, sizeof(msg_range));
    ranges_join(&self->spared);
}

void census_prune(host *self, bool is_childless) {
    size_t count = COUNT_OF(known_session, self->sessions), kept = 0;
    if (!is_childless && count <= SESSIONS_BEFORE_PRUNING + 2 * self->sessions_after_pruning)
        return;
    buffer members = {0}, in_use = {0};
    if (is_childless)
        self->spared.size = 0;
    else
        own_descendants(&members);
    self->has_forgotten_tasks = false;
    FOR_EACH(member, each, members) {
        self->has_forgotten_tasks |= each->is_child && !task_with_pid(self, each->process.pid);
        int64_t id = session_of(self, &each->process);
        buffer_append(&in_use, &(msg_range){id, id + 1}, sizeof(msg_range));
    }
    ranges_join(&in_use);
    FOR_EACH(known_session, each, self->sessions) {
        if (ranges_hold(&in_use, each->id)) ((known_session *)self->sessions.data)[kept++] = *each;
    }
    self->sessions.size = kept * sizeof(known_session);
    self->sessions_after_pruning = kept;
    buffer_free(&members);
    buffer_free(&in_use);
}

/* A daemon that has hidden where it came from gets the benefit of the doubt. */
bool census_spares(const host *self, const member *each) {
    return each->task ? ranges_hold(&self->spared, each->task) : self->spared.size > 0;
}

bool census_has_live_task(const host *self, const member *each) {
    if (each->is_adopted) return adoption_pid_of(self, each->task) != 0;
    const task *owner = task_find(self, each->task);
    return owner && !owner->has_exited;
}
