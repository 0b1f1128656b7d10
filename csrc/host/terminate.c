/* TERM, grace, KILL: for some tasks, for the whole job, or because the sister is leaving. */
#include "host/control.h"
#include "host/outbox.h"
#include "host/scheduler.h"
#include <math.h>
#include <signal.h>

typedef struct {
    operation operation;
    double deadline; /* of the grace */
    bool warns, is_final, has_begun, is_killing;
    /* Unless 0, the scheduler may be behind it, and no TERM is sent before then. */
    double awaits_scheduler;
    double began;         /* in ticks since boot */
    double foreign_since; /* since when only foreign processes are left, or 0 */
    number_set leftovers; /* the processes that had outlived their tasks */
    int64_t leftover_count;
    wire_items stuck;
    void (*done)(void *context); /* in place of an answer */
    void *context;
} termination;

static void answer(termination *self) {
    operation *base = &self->operation;
    wire_any report = {.type = self->leftover_count || self->stuck.count ? &TYPE_LEFTOVERS : NULL,
                       .value = &(msg_leftovers){base->host->index, self->leftover_count,
                                                 wire_listed(&self->stuck)}};
    if (self->done)
        self->done(self->context);
    else if (self->is_final)
        outbox_answer(base->host, base->number, report);
    else
        host_answer(base->host, base->number, report);
    set_clear(&self->leftovers);
    buffer_free(&self->stuck.raw);
    operation_free(base);
}

static bool is_held_by_file(const operation *base, const task *each) {
    return each->has_exited && each->appender && appender_is_overdue(each->appender) &&
           selects(&base->tasks, each->id);
}

static void hurry_files(const operation *base) {
    for (int bucket = 0; bucket < BUCKETS && base->host->file_chores; bucket++)
        for (task *each = base->host->by_id[bucket]; each; each = each->next_by_id)
            if (is_held_by_file(base, each)) appender_hurry(each->appender);
}

static void give_up_files(const operation *base) {
    for (int bucket = 0; bucket < BUCKETS && base->host->file_chores;) {
        task *each = base->host->by_id[bucket];
        while (each && !is_held_by_file(base, each)) each = each->next_by_id;
        if (!each) {
            bucket++;
            continue;
        }
        appender_give_up(each->appender);
        task_settle(each); /* This may free any of its launch's tasks. */
    }
}

static void await_files(operation *base) {
    termination *self = (termination *)base;
    if (base->host->file_chores && base->host->loop->now < self->deadline) {
        hurry_files(base);
        operation_pause(base, INFINITY);
    } else {
        give_up_files(base);
        answer(self);
    }
}

/* Whoever is still among the members would not end. */
static void conclude(termination *self) {
    operation *base = &self->operation;
    inspect_members(&base->members, &self->stuck);
    FOR_EACH(member, each, base->members) {
        self->leftover_count -= set_has(&self->leftovers, each->process.pid);
    }
    if (!self->is_final) {
        answer(self);
        return;
    }
    base->awaits_exits = false;
    tasks_drain(base->host);
    base->step = await_files;
    base->pause = 0;
    self->deadline = base->host->loop->now + STUCK_AFTER;
    await_files(base);
}

/* Lists those that must end. */
static void list_targets(termination *self) {
    operation *base = &self->operation;
    census_take(base->host, &base->tasks, &base->members);
    size_t kept = 0;
    FOR_EACH(member, each, base->members) {
        if (!census_spares(base->host, each))
            ((member *)base->members.data)[kept++] = *each;
        else if (self->is_final && (each->process.state == 'T' || each->process.is_hidden))
            member_signal(each, SIGCONT, false); /* After the job, nobody could resume it. */
    }
    base->members.size = kept * sizeof(member);
}

/* Returns false once all are certainly gone. */
static bool find_remaining(termination *self) {
    operation *base = &self->operation;
    host *owner = base->host;
    base->members.size = 0;
    if (!has_children() && !owner->adopted.size) return operation_has_live_tasks(base);
    list_targets(self);
    /* A walk can miss a process that is changing parents. */
    if (!base->members.size) list_targets(self);
    if (base->members.size || operation_has_live_tasks(base)) return true;
    return !base->tasks.is_partial && !owner->spared.size && has_children();
}

static void count_leftovers(termination *self) {
    FOR_EACH(member, each, self->operation.members) {
        if (process_is_dead(&each->process) || each->process.is_exiting ||
            census_has_live_task(self->operation.host, each))
            continue;
        set_add(&self->leftovers, each->process.pid);
        self->leftover_count++;
    }
}

static bool only_foreign_are_left(termination *self) {
    double now = self->operation.host->loop->now;
    bool has_foreign = false;
    FOR_EACH(member, each, self->operation.members) {
        if (process_is_dead(&each->process) && !each->is_child) continue;
        has_foreign = member_is_foreign(each);
        if (!has_foreign) break;
    }
    if (!has_foreign)
        self->foreign_since = 0;
    else if (!self->foreign_since)
        self->foreign_since = now;
    return has_foreign && now - self->foreign_since >= FOREIGN_AFTER;
}

static void step(operation *base);

/* Several of tm's processes may pass the scheduler's TERM on. */
static bool has_had_term(const termination *self, const member *each) {
    const host *owner = self->operation.host;
    if (scheduler_has_sent(owner, each, SIGTERM, 0)) return true;
    if (!self->awaits_scheduler) return false;
    for (const operation *other = owner->operations; other; other = other->next)
        if (other->step == step && operation_has_told(other, each)) return true;
    return false;
}

static void warn(termination *self) {
    operation *base = &self->operation;
    FOR_EACH(member, each, base->members) {
        /* A process that started later may be part of a handler's clean-up. */
        if ((double)each->process.start > self->began) continue;
        control_note_warning(base->host, each, SIGTERM);
        if (base->host->loop->now < self->awaits_scheduler) continue;
        bool warns = self->warns && !has_had_term(self, each);
        operation_signal(base, each, warns ? SIGTERM : SIGCONT, warns ? SIGCONT : 0);
    }
}

static void kill_all(termination *self) {
    operation *base = &self->operation;
    if (!self->is_killing) base->pause = 0;
    self->is_killing = true;
    set_clear(&base->told);
    FOR_EACH(member, each, base->members) {
        control_note_warning(base->host, each, SIGKILL);
        operation_signal(base, each, SIGKILL, 0);
    }
}

static void doom_tasks(const operation *base) {
    for (const launch *each = base->host->launches; each; each = each->next)
        for (task *one = each->leaves_running ? each->tasks : NULL; one; one = one->next)
            one->is_doomed |= selects(&base->tasks, one->id);
}

static void step(operation *base) {
    termination *self = (termination *)base;
    if (self->awaits_scheduler && self->deadline < base->host->reprieve)
        self->deadline = base->host->reprieve;
    double grace_left = self->deadline - base->host->loop->now;
    bool is_first = !self->has_begun;
    self->has_begun = base->awaits_exits = true;
    if (is_first) self->began = ticks_since_boot();
    doom_tasks(base);
    if (grace_left < 0) (grace_left < -STUCK_AFTER ? give_up_files : hurry_files)(base);
    if (!find_remaining(self) || grace_left < -STUCK_AFTER ||
        (!is_first && only_foreign_are_left(self))) {
        conclude(self);
        return;
    }
    if (is_first) count_leftovers(self);
    (grace_left > 0 ? warn : kill_all)(self);
    operation_pause(base, grace_left > 0 ? grace_left : INFINITY);
}

static termination *termination_new(host *owner, const errand *order, double grace, bool warns) {
    termination *self = (termination *)operation_new(owner, order, sizeof *self);
    self->deadline = owner->loop->now + (grace > 0 ? grace : 0);
    self->warns = warns;
    return self;
}

static void allow_for_scheduler(termination *self) {
    host *owner = self->operation.host;
    double now = owner->loop->now;
    if (!owner->keeps_session || self->deadline <= now) return;
    self->awaits_scheduler = now + SCHEDULERS_LAG;
    self->deadline += SCHEDULERS_LAG;
    if (self->is_final) owner->reprieve = self->deadline;
}

static void begin(termination *self) {
    operation *base = &self->operation;
    if (!base->tasks.is_partial) control_call_off_suspends(base->host);
    operation_begin(base, step, self->deadline - base->host->loop->now);
}

void control_terminate(host *self, const errand *order) {
    msg_terminate wanted = read_terminate(order->order);
    termination *made = termination_new(self, order, wanted.grace, true);
    if (wanted.is_passed_on) allow_for_scheduler(made);
    begin(made);
}

static void tell_nobody(void *context) {
    (void)context;
}

void control_end_task(task *ended) {
    termination *made = termination_new(ended->host, NULL, 0, false);
    operation *base = &made->operation;
    made->done = tell_nobody;
    base->tasks.is_partial = true;
    buffer_append(&base->tasks.ranges, &(msg_range){ended->id, ended->id + 1}, sizeof(msg_range));
    base->step = step;
    ended->is_doomed = true;
    operation_sleep(base, 0);
}

void control_finish(host *self, const errand *order) {
    msg_finish wanted = read_finish(order->order);
    termination *made = termination_new(self, order, wanted.grace, wanted.warn);
    made->is_final = true;
    if (wanted.is_passed_on) allow_for_scheduler(made);
    begin(made);
}

void host_refuse_spawns(host *self) {
    self->is_shutting_down = true;
}

void host_shut_down(host *self, double grace, bool warns, void (*done)(void *context),
                    void *context) {
    host_refuse_spawns(self);
    termination *made = termination_new(self, NULL, grace, warns);
    made->is_final = true;
    made->done = done;
    made->context = context;
    if (self->scheduler_sent[SIGTERM]) allow_for_scheduler(made);
    begin(made);
}
