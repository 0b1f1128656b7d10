#include "host/control.h"
#include "host/scheduler.h"
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>

static const double FIRST_PAUSE = 0.002, LONGEST_PAUSE = 0.1;
/* A task that hangs before its exec must not use up the others' grace. A signal waits for it. */
static const double LONGEST_START = 0.5;

/* Operations */

static bool is_starting(const task *self) {
    bool is_stuck = self->pid && self->host->loop->now - self->started_in_loop >= LONGEST_START;
    return !self->has_started && !is_stuck;
}

static bool has_task(const operation *self, bool only_starting) {
    for (const launch *each = self->host->launches; each; each = each->next) {
        if (only_starting && !each->starting) continue;
        for (const task *one = each->tasks; one; one = one->next)
            if ((!only_starting || is_starting(one)) && selects(&self->tasks, one->id)) return true;
    }
    return false;
}

bool operation_has_live_tasks(const operation *self) {
    return has_task(self, false);
}

operation *operation_new(host *owner, const errand *order, size_t size) {
    operation *self = must_calloc(size), **link = &owner->operations;
    self->host = owner;
    if (order) {
        self->number = order->number;
        self->tasks = selection_of(order);
    }
    /* In the order of their coming, which signals that wait for a start must keep. */
    while (*link) link = &(*link)->next;
    return *link = self;
}

void operation_free(operation *self) {
    operation **link = &self->host->operations;
    while (*link != self) link = &(*link)->next;
    *link = self->next;
    timer_cancel(&self->timer);
    buffer_free(&self->tasks.ranges);
    buffer_free(&self->members);
    set_clear(&self->told);
    free(self);
}

static void take_step(timer *fired) {
    operation *self = OWNER_OF(fired, operation, timer);
    double left = self->starts_deadline - self->host->loop->now;
    self->awaits_starts = self->awaits_starts && left > 0 && has_task(self, true);
    if (self->awaits_starts)
        operation_sleep(self, left < LONGEST_PAUSE ? left : LONGEST_PAUSE);
    else
        self->step(self);
}

void operation_sleep(operation *self, double seconds) {
    timer_set(self->host->loop, &self->timer, seconds, take_step);
}

void operation_pause(operation *self, double longest) {
    self->pause = self->pause ? 2 * self->pause : FIRST_PAUSE;
    if (self->pause > LONGEST_PAUSE) self->pause = LONGEST_PAUSE;
    operation_sleep(self, self->pause < longest ? self->pause : longest);
}

static void end_series(const operation *self) {
    for (launch *each = self->host->launches; each; each = each->next) {
        const task *one = each->waiting.first || each->exits.size ? each->tasks : NULL;
        while (one && !selects(&self->tasks, one->id)) one = one->next;
        if (one) series_withdraw(each);
    }
}

void operation_begin(operation *self, void (*step)(operation *self), double patience) {
    end_series(self);
    self->step = step;
    self->awaits_starts = true;
    self->starts_deadline = self->host->loop->now + patience;
    take_step(&self->timer);
}

void control_notice_change(host *self) {
    for (operation *each = self->operations; each; each = each->next)
        if (each->awaits_starts ? !has_task(each, true)
                                : each->awaits_exits && !has_task(each, false))
            operation_sleep(each, 0);
}

void control_call_off_suspends(host *self) {
    for (operation *each = self->operations, *next; each; each = next) {
        next = each->next;
        if (each->call_off) each->call_off(each);
    }
}

static int target_of(const member *each, int group) {
    return group ? -group : each->process.pid;
}

bool operation_has_told(const operation *self, const member *each) {
    return set_has(&self->told, target_of(each, member_group(each)));
}

void operation_signal(operation *self, const member *each, int signal, int and_then) {
    int group = member_group(each), target = target_of(each, group);
    if (set_has(&self->told, target) || member_signal(each, signal, group)) return;
    if (and_then) member_signal(each, and_then, group);
    set_add(&self->told, target);
}

void control_note_warning(host *self, const member *each, int signal) {
    task *warned = each->is_child ? task_with_pid(self, each->process.pid) : NULL;
    if (!warned || each->process.is_exiting || process_is_dead(&each->process)) return;
    warned->was_told_to_end = true;
    warned->minds_being_told |= each->process.handled >> (signal - 1) & 1;
}

void host_note_term(host *self) {
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (task *each = self->by_pid[bucket]; each; each = each->next_by_pid) {
            /* One that has exited already may have been quicker than we were. */
            process found;
            if (process_read(each->pid, &found) && found.handled >> (SIGTERM - 1) & 1)
                each->was_told_to_end = each->minds_being_told = true;
        }
}

/* Plain signals */

typedef struct {
    operation operation;
    msg_signal order;
    double arrived;
} signalling;

static bool is_first_process(const host *self, const member *each) {
    if (each->is_adopted) return adoption_pid_of(self, each->task) == each->process.pid;
    return each->is_child && task_with_pid(self, each->process.pid);
}

static void send_signal(operation *self) {
    const msg_signal *order = &((signalling *)self)->order;
    int number = (int)order->number;
    census_take(self->host, &self->tasks, &self->members);
    double since =
        order->is_passed_on ? ((signalling *)self)->arrived - 2 * SCHEDULERS_LAG : INFINITY;
    FOR_EACH(member, each, self->members) {
        if (scheduler_has_sent(self->host, each, number, since)) continue;
        if (number == SIGINT || number == SIGTERM || number == SIGKILL)
            control_note_warning(self->host, each, number);
        if (order->all_processes)
            operation_signal(self, each, number, 0);
        else if (is_first_process(self->host, each))
            member_signal(each, number, false);
    }
    host_answer(self->host, self->number, NEW_SIGNALLED(self->host->index));
    operation_free(self);
}

static void await_schedulers_signal(operation *self) {
    self->step = send_signal;
    operation_sleep(self, SCHEDULERS_LAG);
}

void control_signal(host *self, const errand *order) {
    msg_signal wanted = read_signal(order->order);
    if (wanted.number < 0 || wanted.number >= NSIG) {
        host_answer(self, order->number, NEW_TROUBLE(self->index, EINVAL));
        return;
    }
    signalling *made = (signalling *)operation_new(self, order, sizeof *made);
    made->order = wanted;
    made->arrived = self->loop->now;
    bool waits = wanted.is_passed_on && self->keeps_session;
    operation_begin(&made->operation, waits ? await_schedulers_signal : send_signal, STUCK_AFTER);
}

void control_resume(host *self, const errand *order) {
    operation *made = operation_new(self, order, sizeof *made);
    if (!made->tasks.is_partial) control_call_off_suspends(self);
    census_take(self, &made->tasks, &made->members);
    FOR_EACH(member, each, made->members) operation_signal(made, each, SIGCONT, 0);
    host_answer(self, order->number, (wire_any){0});
    operation_free(made);
}
