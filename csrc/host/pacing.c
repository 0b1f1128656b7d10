/* Starts tasks a few at a time, so that thousands of them keep no heartbeat or exit waiting. */
#include "host/task.h"
#include <math.h>

enum { STARTS_PER_TURN = 16 };
/* A new task is left alone this long. If it has exited by then, as many have, one wake-up and one
 * message serve for its start, its output and its end. */
static const double LEFT_ALONE = 0.002;

void task_enqueue(task_queue *queue, task *added) {
    added->next_queued = NULL;
    *(queue->last ? &queue->last->next_queued : &queue->first) = added;
    queue->last = added;
}

void task_dequeue(task_queue *queue, const task *gone) {
    task *before = NULL, **link = &queue->first;
    for (; *link && *link != gone; link = &before->next_queued) before = *link;
    if (!*link) return;
    *link = gone->next_queued;
    if (queue->last == gone) queue->last = before;
}

static void advance(timer *fired);

static bool can_start(const host *self) {
    return self->queued.first && !timer_is_set(&self->repair.patience);
}

static void schedule(host *self) {
    double delay = self->young.first ? self->young.first->look_at - self->loop->now : INFINITY;
    timer_set(self->loop, &self->pacing, can_start(self) ? 0 : delay, advance);
}

static void advance(timer *fired) {
    host *self = OWNER_OF(fired, host, pacing);
    for (task *next; (next = self->young.first) && next->look_at <= self->loop->now;) {
        task_dequeue(&self->young, next);
        task_look(next);
    }
    for (int i = 0; i < STARTS_PER_TURN && can_start(self); i++) {
        task *next = self->queued.first;
        task_dequeue(&self->queued, next);
        next->look_at = self->loop->now + LEFT_ALONE;
        if (task_start(next)) task_enqueue(&self->young, next);
    }
    schedule(self);
}

void pacing_add(task *added) {
    host *self = added->host;
    bool was_idle = !self->queued.first;
    task_enqueue(&self->queued, added);
    if (was_idle) schedule(self);
}

void pacing_resume(host *self) {
    schedule(self);
}

void pacing_forget(task *gone) {
    host *self = gone->host;
    task_dequeue(&self->young, gone);
    if (!self->queued.first) schedule(self);
}
