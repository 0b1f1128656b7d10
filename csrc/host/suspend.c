/* Stops processes, after a warning that they may catch. */
#include "host/control.h"
#include <math.h>
#include <signal.h>
#include <string.h>

typedef struct {
    operation operation;
    msg_suspend order;
    double began;
    number_set stopped; /* the processes that have been sent STOP */
} suspension;

static void finish(suspension *self) {
    set_clear(&self->stopped);
    operation_free(&self->operation);
}

static void call_off(operation *base) {
    host_answer(base->host, base->number, (wire_any){0});
    finish((suspension *)base);
}

static void conclude(suspension *self, const buffer *running) {
    operation *base = &self->operation;
    wire_items stuck = {0}, answers = {0};
    inspect_members(running, &stuck);
    if (stuck.count) wire_add(&answers, NEW_LEFTOVERS(base->host->index, 0, wire_listed(&stuck)));
    buffer_free(&stuck.raw);
    if (self->order.page_out) {
        page_out(base->host, base->number, &base->members, answers);
    } else {
        node_reply(base->host->node, base->number, wire_listed(&answers));
        buffer_free(&answers.raw);
    }
    finish(self);
}

/* One that waits in the kernel, as a vfork parent does for its stopped child, will stop before it
 * runs another instruction. So will a hidden one, whose state cannot be read. */
static bool is_running(const suspension *self, const process *each) {
    return !strchr(set_has(&self->stopped, each->pid) ? "TtZXDz?" : "TtZX", each->state);
}

static void stop(operation *base) {
    suspension *self = (suspension *)base;
    if (!self->began) self->began = base->host->loop->now;
    double waited = base->host->loop->now - self->began;
    buffer running = {0};
    bool can_signal = false;
    census_take(base->host, &base->tasks, &base->members);
    FOR_EACH(member, each, base->members) {
        if (!is_running(self, &each->process)) continue;
        buffer_append(&running, each, sizeof *each);
        can_signal = can_signal || !member_is_foreign(each);
    }
    if (!running.size || waited > (can_signal ? STUCK_AFTER : FOREIGN_AFTER)) {
        conclude(self, &running);
    } else {
        set_clear(&base->told);
        FOR_EACH(member, each, running) {
            operation_signal(base, each, SIGSTOP, 0);
            if (!member_is_foreign(each)) set_add(&self->stopped, each->process.pid);
        }
        operation_pause(base, INFINITY);
    }
    buffer_free(&running);
}

static void warn(operation *base) {
    census_take(base->host, &base->tasks, &base->members);
    FOR_EACH(member, each, base->members) operation_signal(base, each, SIGTSTP, 0);
    base->step = stop;
    operation_sleep(base, ((suspension *)base)->order.warning_time);
}

void control_suspend(host *self, const errand *order) {
    suspension *made = (suspension *)operation_new(self, order, sizeof *made);
    made->order = read_suspend(order->order);
    made->operation.call_off = call_off;
    operation_begin(&made->operation, made->order.warning_time > 0 ? warn : stop, STUCK_AFTER);
}
