/* Signalling, suspending and ending processes. A walk of /proc can miss a process that moves
 * meanwhile, so an *operation* looks again, after ever longer pauses, until nothing is left to do.
 *
 *   control.c     operations, and the plain signals
 *   terminate.c   TERM, grace, KILL
 *   suspend.c     TSTP, STOP
 *   paging.c      pushing stopped processes' memory out */
#ifndef TM_HOST_CONTROL_H
#define TM_HOST_CONTROL_H
#include "host/census.h"
#include "host/number_set.h"

/* A process that outlasts KILL or STOP by this long is stuck in the kernel. */
static const double STUCK_AFTER = 5;
/* One that we may not signal gets this long, as its parent may have passed the signal on. */
static const double FOREIGN_AFTER = 0.1;

/* The first field of a larger struct. */
typedef struct operation operation;
struct operation {
    host *host;
    operation *next;
    int64_t number; /* of its order */
    selection tasks;
    /* First called once the tasks have started, as a signal must not overtake a start. */
    void (*step)(operation *self);
    /* If set, it is called in place of the next step when the whole job is woken or ended. */
    void (*call_off)(operation *self);
    bool awaits_starts, awaits_exits;
    double starts_deadline, pause;
    timer timer;
    buffer members; /* for use within one step */
    number_set told;
};

/* control.c */
/* `size` is that of the larger struct. Without an `order`, it is about the whole job. */
operation *operation_new(host *owner, const errand *order, size_t size);
/* Takes the first step, at once unless tasks are starting. Those get `patience` seconds. */
void operation_begin(operation *self, void (*step)(operation *self), double patience);
/* Has the next step taken after a pause that doubles each time, or after `longest`. */
void operation_pause(operation *self, double longest);
void operation_sleep(operation *self, double seconds);
void operation_free(operation *self);
bool operation_has_live_tasks(const operation *self);
/* Signals a member's whole group where that is safe, unless `told` has it; then adds it there. */
void operation_signal(operation *self, const member *each, int signal, int and_then);
bool operation_has_told(const operation *self, const member *each);
/* If the member is a task's first process, notes that `signal` is about to ask it to end. */
void control_note_warning(host *self, const member *each, int signal);
/* A task has started or exited, or a child has been reaped. */
void control_notice_change(host *self);
void control_call_off_suspends(host *self);
void control_signal(host *self, const errand *order);
void control_resume(host *self, const errand *order);

/* terminate.c */
void control_terminate(host *self, const errand *order);
/* KILL for all its processes, from a later event of the loop. */
void control_end_task(task *ended);
void control_finish(host *self, const errand *order);

/* suspend.c */
void control_suspend(host *self, const errand *order);

/* paging.c. Takes `answers` over, adds a PagedOut, and later replies with them. */
void page_out(host *self, int64_t number, const buffer *members, wire_items answers);

#endif
