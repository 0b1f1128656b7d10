/* The life of a task.
 *
 *   spawn.c      makes tasks of a Spawn, once spawn_order.c has checked it
 *   launch.c     holds them together, and answers the Spawn
 *   series.c     holds back those that are to run one after another
 *   pacing.c     starts them a few at a time
 *   exec.c       makes a task's pipes and its process
 *   child.c      is that process, until it runs the program
 *   task.c       reports the start, and later the exit
 *   lifeline.c   has the kernel kill its processes if we are killed
 *   channel.c    moves bytes through its pipes
 *   input.c      is its stdin, mpi.c its PMI socket, and pmix.c its PMIx server
 *   appender.c   writes its lines to a file that tasks share
 *   tail.c       gets the end of its output file, if it has failed
 *   aside.c      renames that file before another attempt
 *
 * A task is *live* until its exit is reported, and is freed once nobody holds its output pipes. */
#ifndef TM_HOST_TASK_H
#define TM_HOST_TASK_H
#include "host/directory.h"
#include "host/inheritance.h"
#include "host/pmi.h"
#include "host/state.h"

/* The first four are the task's descriptors of those numbers. */
enum channel_kind {
    STDIN_CHANNEL,
    STDOUT_CHANNEL,
    STDERR_CHANNEL,
    PMI_CHANNEL,
    FILE_CHANNEL,
    CHANNELS
};

/* The most that an unprivileged program can make a pipe hold. */
enum { MAX_PIPE = 1 << 20 };

typedef struct task task;

/* This host's part of a launch. It lasts as long as one of its tasks is live. */
typedef struct launch {
    host *host;
    struct launch *next, **previous;
    task *tasks;
    int64_t base, request;
    /* How many tasks have yet to start or fail to, and the answers for the others. */
    int64_t starting;
    wire_items outcomes;

    buffer argv, variables;
    directory cwd;
    inheritance inheritance;
    bool is_helper, has_terminal, leaves_running, is_logged, has_failures;
    bool reports_tails;
    msg_window window;

    int64_t unfed; /* tasks that have not yet taken their stdin */
    buffer feeds;  /* the numbers of the orders that wait for them */
    pmi_server *pmi;
    struct pmix_service *pmix;
    bool has_pmi_sockets;

    /* Of a Series: the tasks whose turn has not come, and exits that are yet to be reported. */
    task_queue waiting;
    buffer exits;
    timer patience;
} launch;

typedef struct {
    watch watch;
    task *task;
    queue input;
    bool input_ends, is_cut;
    bool is_busy; /* The task has filled the pipe before. */
    /* Once it is cut: how much more may still be the exited task's own output. */
    int64_t own_left;
} channel;

struct task {
    host *host;
    launch *launch; /* NULL once it is no longer live */
    task *next, **previous, *next_by_id, *next_by_pid, *next_queued;
    int64_t id, rank;
    bool is_logged;

    buffer argv, variables, cpus; /* those that are its own */
    char *output;                 /* a path, or NULL */
    bool reads, is_unfed;         /* It has stdin; and has not yet taken all that was fed to it. */

    /* The child holds the other end until its exec. Open only while the task is starting. */
    watch exec_pipe;
    struct child *child;
    double look_at;
    int pid, status;
    double started, started_in_loop; /* by the wall clock, and by the loop's */
    double began;                    /* in ticks since boot */
    double seconds;
    int64_t max_rss;
    bool has_started, has_exited, is_drained;
    /* It was signalled to end; and could then exit with 0 although its work was cut short. */
    bool was_told_to_end, minds_being_told;
    bool is_aborted, wants_lifeline;
    int lifeline[2]; /* a pipe, unless the first is 0 */
    bool is_doomed;  /* by a Terminate, which also takes what it has started */

    channel channels[CHANNELS];
    /* In bytes: what it may print now, what it may have on its way at most, what it has spent and
     * not yet asked back, and all that it has printed. */
    int64_t credit, window, unrefunded, printed;
    timer linger;
    struct appender *appender;
    buffer tail;
    enum { TAIL_UNREAD, TAIL_READING, TAIL_READ } tail_state;
    pmi_rank pmi;
};

/* spawn.c */
void launch_spawn(host *self, const errand *order);

/* launch.c */
/* `request` is the number of its Spawn. */
launch *launch_new(host *owner, int64_t base, int64_t request);
launch *launch_find(const host *self, int64_t base);
/* All its tasks have been made. If there are none, this answers the Spawn and frees the launch. */
void launch_begin(launch *self);
/* Notes how the start of one of its tasks went. One that was withdrawn has no `outcome`. */
void launch_hear(launch *self, wire_any outcome);
/* The task is no longer live. This may free the launch. */
void launch_release(task *gone);

/* series.c */
void series_begin(launch *self, double patience);
void series_add(task *added);
/* Every task's exit is reported through this. In a series it may wait for those of the next tasks,
 * of which it starts the first. */
void series_report_exit(launch *self, const msg_exited *exited);
/* Gives up the tasks that wait. Another of its tasks must be live, or this would free it. */
void series_withdraw(launch *self);
void series_recall(host *self, const errand *order);

/* lifeline.c. A task that has started gets one soon, if descriptors are plentiful. */
void lifeline_request(task *self);
void lifeline_detach(task *self);
/* Gives them all up if the `newest` descriptor shows that tasks may need the room. */
void lifelines_make_room(host *self, int newest);

/* aside.c */
void output_set_aside(host *self, const errand *order);

/* tail.c */
void tail_add(task *owner, slice data);
/* For a live task that has exited. If its `tail` is not whole yet, it is settled again later. */
bool tail_is_ready(task *owner);

/* pacing.c */
/* A task is in at most one queue. */
void task_enqueue(task_queue *queue, task *added);
void task_dequeue(task_queue *queue, const task *gone);
/* Starts the task soon. */
void pacing_add(task *added);
/* The folder's repair no longer holds up starts. */
void pacing_resume(host *self);
/* It has been reaped before its exec pipe was looked at. */
void pacing_forget(task *gone);

/* exec.c. Opens the task's exec pipe, or else sets its child's `error`. */
void task_exec(task *self, void (*exec_pipe_ready)(watch *exec_pipe, uint32_t events));
/* Returns whether the child has left our memory, by exec or exit. */
bool task_read_exec_pipe(task *self);
void task_exec_done(task *self);

/* task.c */
/* What `wait` has given, as one of tm's statuses. */
int status_of(int wait_status);
task *task_new(launch *owner, int64_t id, int64_t credit);
task *task_find(const host *owner, int64_t id);
/* For one that has no process, and never will. */
void task_discard(task *self);
/* Adds a line to its stderr. */
void task_say(const task *self, const char *what, const char *subject, const char *why);
/* Kills a task that we cannot serve, and has it fail with 126. `what` follows "cannot". */
void task_abort(task *self, const char *what, int error);
/* Only tasks that have not been reaped have one. */
task *task_with_pid(const host *owner, int pid);
/* Gives a queued task its process. Returns false if that failed, and the task is gone. */
bool task_start(task *self);
/* Reports the start if the child has run the program, or else will when it has. */
void task_look(task *self);
/* Reports what has become due, and frees the task if nothing is left of it. */
void task_settle(task *self);
/* Reads what the task's pipes hold, as far as there is room, and then settles it. */
void task_resume(task *self);
void task_credit(task *self, int64_t bytes);
/* Has every task look at its pipes again; with `forgives`, as if all its credit had come back. */
void tasks_resume(host *owner, bool forgives);
/* Pushes what all pipes still hold, whatever the credit. */
void tasks_drain(host *owner);

/* channel.c */
void channel_open(channel *self, int fd);
void channel_close(channel *self);
/* An empty `data` ends the input. */
void channel_write(channel *self, blob data);
/* What is written from now on is no longer the task's own output. */
void channel_cut(channel *self);
bool channel_has_ended(const channel *self);
void channels_read(task *owner);
void channels_watch(task *owner);

/* input.c */
void input_feed(host *self, const errand *order);
void input_find_holders(host *self, const errand *order);
void input_resize(host *self, const errand *order);
/* The task's stdin has nothing waiting any more. */
void input_taken(task *reader);

/* mpi.c */
/* `cause` is one of the WIRE_PMI constants. */
void mpi_abort(const launch *self, int64_t task, int status, int cause, slice detail);
void mpi_serve(launch *self, int64_t size, slice mapping);
void mpi_fence(host *self, const errand *order);

/* appender.c */
void appender_new(task *owner);
/* To which the task's child hands the file. */
chore *appender_chore(struct appender *self);
bool appender_has_room(const struct appender *self);
void appender_take(struct appender *self, slice data);
/* Has all that it has taken written, also an unfinished line. */
void appender_flush(struct appender *self);
/* For a task that has exited: whether its own output is in the file, or has failed to get there. */
bool appender_has_finished(struct appender *self);
bool appender_has_failed(const struct appender *self);
bool appender_is_busy(const struct appender *self);
/* For ending a task whose write is overdue: from now on it does without the lock; or it fails. */
bool appender_is_overdue(const struct appender *self);
void appender_hurry(struct appender *self);
void appender_give_up(struct appender *self);
void appender_free(struct appender *self);

#endif
