/* Tasks in the event loop: reporting their starts, reaping them, and freeing them. */
#include "host/census.h"
#include "host/child.h"
#include "host/control.h"
#include "host/outbox.h"
#include "host/pmix.h"
#include "host/scheduler.h"
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* How long after a task's exit the children that hold its pipes still write to its launch. */
static const double LINGER = 0.2;
/* So that a task which sheds orphans without end cannot hold the loop. */
enum { REAPS_PER_TURN = 1024 };
/* What epoll means by ENOSPC. */
static const char TOO_MANY_WATCHES[] = "the limit fs.epoll.max_user_watches is reached";

task *task_new(launch *owner, int64_t id, int64_t credit) {
    task *self = must_calloc(sizeof *self), **bucket = &owner->host->by_id[(uint64_t)id % BUCKETS];
    *self = (task){.host = owner->host,
                   .launch = owner,
                   .id = id,
                   .is_logged = owner->is_logged,
                   .credit = credit,
                   .window = credit,
                   .exec_pipe.fd = -1,
                   .next = owner->tasks,
                   .previous = &owner->tasks,
                   .next_by_id = *bucket};
    for (int which = 0; which < CHANNELS; which++)
        self->channels[which] = (channel){.watch.fd = -1, .task = self};
    if (self->next) self->next->previous = &self->next;
    owner->tasks = *bucket = self;
    if (id > owner->host->last_task) owner->host->last_task = id;
    return self;
}

task *task_find(const host *owner, int64_t id) {
    task *found = owner->by_id[(uint64_t)id % BUCKETS];
    while (found && found->id != id) found = found->next_by_id;
    return found;
}

task *task_with_pid(const host *owner, int pid) {
    task *found = owner->by_pid[(unsigned)pid % BUCKETS];
    while (found && found->pid != pid) found = found->next_by_pid;
    return found;
}

static void task_free(task *self) {
    task **link = &self->host->by_id[(uint64_t)self->id % BUCKETS];
    while (*link != self) link = &(*link)->next_by_id;
    *link = self->next_by_id;
    for (int which = 0; which < CHANNELS; which++) channel_close(&self->channels[which]);
    timer_cancel(&self->linger);
    if (self->appender) appender_free(self->appender);
    buffer_free(&self->argv);
    buffer_free(&self->variables);
    buffer_free(&self->tail);
    free(self->output);
    free(self);
}

void task_discard(task *self) {
    self->status = STATUS_CANNOT_EXECUTE;
    buffer_free(&self->cpus);
    launch_release(self);
    task_free(self);
}

void task_say(const task *self, const char *what, const char *subject, const char *why) {
    buffer text = {0};
    buffer_print(&text, "tm: %s%s: %s\n", what, subject, why);
    blob data = blob_copy(text.data, text.size);
    outbox_push(self->host, self->is_logged, NEW_OUTPUT(self->id, WIRE_STDERR, 0), data);
    blob_release(data);
    buffer_free(&text);
}

void task_abort(task *self, const char *what, int error) {
    if (self->is_aborted) return;
    self->is_aborted = true;
    task_say(self, "cannot ", what, error == ENOSPC ? TOO_MANY_WATCHES : strerror(error));
    /* At once, or it would take the closing of its stdin for the end of the input. */
    if (!self->has_exited && kill(-self->pid, SIGKILL)) kill(self->pid, SIGKILL);
    if (self->launch) control_end_task(self);
}

/* The start */

static wire_any explain(const task *self, msg_not_started *failure) {
    const child *made = self->child;
    const char *subject = made->argv[1];
    if (made->stage == WIRE_AT_CHDIR) subject = self->launch->cwd.path;
    if (made->stage == WIRE_AT_OUTPUT) subject = self->pid ? self->output : self->host->folder;
    /* If it tried the program as a shell script, `argv[1]` points into the child's stack. */
    if (made->argv[0])
        subject = self->launch->argv.size ? self->launch->argv.data : self->argv.data;
    *failure = (msg_not_started){
        self->host->index, self->id - self->launch->base,    made->stage,
        made->error,       slice_of(subject ? subject : ""), slice_of(made->interpreter)};
    return (wire_any){.type = &TYPE_NOT_STARTED, .value = failure};
}

/* Returns false if the task could not start, and is gone. */
static bool report_start(task *self) {
    msg_not_started failure;
    self->has_started = !self->child->error;
    self->launch->has_failures |= !self->has_started;
    launch_hear(self->launch, self->has_started
                                  ? NEW_STARTED(self->host->index, self->id - self->launch->base,
                                                self->pid, self->child->fell_back)
                                  : explain(self, &failure));
    task_exec_done(self);
    control_notice_change(self->host);
    if (!self->has_started) {
        series_withdraw(self->launch);
        task_discard(self);
        return false;
    }
    channel *input = &self->channels[STDIN_CHANNEL];
    if (input->input_ends && !input->input.first) channel_close(input);
    if (self->has_exited) return true;
    channels_watch(self);
    lifeline_request(self);
    if (self->launch->has_terminal) scheduler_attach(self->host, self->id, self->pid);
    return true;
}

void task_look(task *self) {
    if (!task_read_exec_pipe(self)) {
        if (!watch_want(self->host->loop, &self->exec_pipe, EPOLLIN))
            task_abort(self, "watch the task's start", errno);
    } else if (self->child->error) { /* It is exiting, and is reported when it is reaped. */
        watch_close(self->host->loop, &self->exec_pipe);
    } else {
        report_start(self);
    }
}

static void exec_pipe_ready(watch *exec_pipe, uint32_t events) {
    (void)events;
    if (exec_pipe->wanted) task_look(OWNER_OF(exec_pipe, task, exec_pipe));
}

bool task_start(task *self) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    self->started = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
    self->started_in_loop = loop_time(self->host->loop);
    self->began = ticks_since_boot();
    task_exec(self, exec_pipe_ready);
    if (!self->pid) return report_start(self);
    task **bucket = &self->host->by_pid[(unsigned)self->pid % BUCKETS];
    self->next_by_pid = *bucket;
    *bucket = self;
    return true;
}

/* The end */

int status_of(int wait_status) {
    return WIFSIGNALED(wait_status) ? STATUS_SIGNALLED + WTERMSIG(wait_status)
                                    : WEXITSTATUS(wait_status);
}

static bool output_has_ended(const task *self) {
    return channel_has_ended(&self->channels[STDOUT_CHANNEL]) &&
           channel_has_ended(&self->channels[STDERR_CHANNEL]);
}

static void cut_output(task *self) {
    channel_cut(&self->channels[STDOUT_CHANNEL]);
    channel_cut(&self->channels[STDERR_CHANNEL]);
    task_resume(self);
}

static void linger_over(timer *fired) {
    cut_output(OWNER_OF(fired, task, linger));
}

static bool was_interrupted(const task *self) {
    return self->was_told_to_end && !self->is_aborted && (self->status || self->minds_being_told);
}

static bool has_failed(const task *self) {
    return self->status || was_interrupted(self);
}

static void report_exit(task *self) {
    host *owner = self->host;
    bool interrupted = was_interrupted(self);
    /* Had it written the file itself, it would have seen the error. */
    if (!self->status && self->appender && appender_has_failed(self->appender)) self->status = 1;
    self->is_drained = output_has_ended(self);
    slice tail = has_failed(self) ? buffer_slice(&self->tail) : (slice){0};
    if (self->launch->pmix) pmix_leave(self->launch->pmix, self);
    series_report_exit(self->launch,
                       &(msg_exited){self->id, self->status, self->is_drained, interrupted,
                                     self->started, self->seconds, self->max_rss, self->printed,
                                     self->pmi.has_joined, tail});
    if (!self->is_drained) timer_set(owner->loop, &self->linger, LINGER, linger_over);
    launch_release(self);
    control_notice_change(owner);
}

static bool has_open_output(const task *self) {
    return self->channels[STDOUT_CHANNEL].watch.fd >= 0 ||
           self->channels[STDERR_CHANNEL].watch.fd >= 0 ||
           self->channels[FILE_CHANNEL].watch.fd >= 0 ||
           (self->appender && appender_is_busy(self->appender));
}

void task_settle(task *self) {
    if (!self->has_started || !self->has_exited) return;
    if (self->launch) {
        if (self->appender && !appender_has_finished(self->appender)) return;
        if (self->is_aborted) self->status = STATUS_CANNOT_EXECUTE;
        if (has_failed(self) && !tail_is_ready(self)) return;
        report_exit(self);
    }
    if (!self->is_drained && output_has_ended(self)) {
        self->is_drained = true;
        outbox_push(self->host, self->is_logged, NEW_DRAINED(self->id), (blob){0});
    }
    if (!has_open_output(self)) task_free(self);
}

void task_resume(task *self) {
    if (!self->has_started) return;
    channels_read(self);
    channels_watch(self);
    task_settle(self);
}

void task_credit(task *self, int64_t bytes) {
    if (bytes < 0 || bytes > INT32_MAX) return;
    /* A new mother superior returns again what the last may have returned already, so credit stops
     * at the window. What `tasks_drain` has granted beyond that stays. */
    self->credit += bytes;
    if (self->credit > self->window && bytes > 0 && self->credit - bytes <= self->window)
        self->credit = self->window;
    if (self->has_exited)
        task_resume(self);
    else if (self->has_started)
        channels_watch(self);
}

void tasks_resume(host *owner, bool forgives) {
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (task *self = owner->by_id[bucket], *next; self; self = next) {
            next = self->next_by_id;
            if (forgives && self->credit < self->window) {
                self->credit = self->window;
                self->unrefunded = 0;
            }
            task_credit(self, 0);
        }
}

void tasks_drain(host *owner) {
    owner->is_draining = true;
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (task *self = owner->by_id[bucket], *next; self; self = next) {
            next = self->next_by_id;
            self->credit = (int64_t)2 * MAX_PIPE;
            cut_output(self);
        }
    owner->is_draining = false;
}

static void reaped(host *owner, int pid, int wait_status, const struct rusage *usage) {
    task **link = &owner->by_pid[(unsigned)pid % BUCKETS];
    while (*link && (*link)->pid != pid) link = &(*link)->next_by_pid;
    task *self = *link;
    if (!self) { /* a helper, or an orphan that we inherited */
        pmix_note_reaped(owner, pid);
        scheduler_note_reaped(owner, pid, wait_status);
        return;
    }
    *link = self->next_by_pid;
    self->has_exited = true;
    lifeline_detach(self);
    self->status = status_of(wait_status);
    self->seconds = loop_time(owner->loop) - self->started_in_loop;
    self->max_rss = (int64_t)usage->ru_maxrss << 10;
    if (!self->has_started) {
        pacing_forget(self);
        if (!report_start(self)) return;
    }
    census_note_exit(self);
    channel_close(&self->channels[STDIN_CHANNEL]);
    channel_cut(&self->channels[FILE_CHANNEL]);
    channels_read(self);
    channel_close(&self->channels[PMI_CHANNEL]);
    channels_watch(self);
    task_settle(self);
}

/* A child that has exited and is not yet reaped, or 0; or -1 with errno. */
static int next_exit(void) {
    siginfo_t exited = {0};
    return waitid(P_ALL, 0, &exited, WEXITED | WNOHANG | WNOWAIT | __WALL) ? -1 : exited.si_pid;
}

static bool is_term_pending(void) {
    sigset_t pending;
    return !sigpending(&pending) && sigismember(&pending, SIGTERM);
}

void host_reap(host *self) {
    int pid = 1;
    for (int i = 0, status; i < REAPS_PER_TURN && pid > 0; i++) {
        struct rusage usage;
        pid = next_exit();
        /* The TERM may be why it has exited, and `host_note_term` must still find it. */
        if (pid <= 0 || is_term_pending()) break;
        pid = wait4(pid, &status, WNOHANG | __WALL, &usage);
        if (pid > 0) reaped(self, pid, status, &usage);
    }
    if (pid > 0) kill(self->pid, SIGCHLD); /* The rest, in the loop's next turn. */
    census_prune(self, pid < 0 && errno == ECHILD);
    control_notice_change(self);
}
