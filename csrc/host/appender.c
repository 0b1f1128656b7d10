/* Writes a task's output to a file that tasks on many hosts share: whole lines, under a lock.
 * O_APPEND alone would not do on NFS, where a host learns the file's true end only from the lock.
 */
#include "copy/io.h"
#include "host/task.h"
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A longer line is written in pieces. */
enum { LONGEST_LINE = 8 << 20, BACKLOG = 256 << 10 };
/* Another task soon frees the lock. Another program may never do so, and must not cost a thread. */
enum { QUICK_TRIES = 20, QUICK_PAUSE_NS = 100000 };
static const double FIRST_PAUSE = 0.001, LONGEST_PAUSE = 0.1;
/* A write that has taken this long is not merely slow. */
static const double OVERDUE = 1;

typedef struct appender {
    chore chore; /* whose `fd` is the file */
    host *host;
    task *task; /* NULL once that is gone */
    buffer waiting;
    /* Counts of bytes since the start: taken, up to the last line's end, and now in the file. */
    uint64_t taken, due, written;
    uint64_t own; /* those of the task itself, once `knows_own` */
    bool knows_own, is_busy, has_failed, is_hurried;
    double busy_since;
    timer retry;

    /* The thread's, while it is busy. */
    buffer writing;
    double pause;
    bool skips_lock, is_locked_out;
    int outcome;
} appender;

static int write_through(int fd, slice data) {
    if (!write_fully(fd, data.data, data.size)) return errno;
    /* A file server's refusal shows only when a descriptor is closed. */
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return copy >= 0 && close(copy) ? errno : 0;
}

/* Where there are no locks, appending is the best that is left. */
static bool may_write(int fd, int tries) {
    while (fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) &&
           (errno == EAGAIN || errno == EACCES)) {
        if (!--tries) return false;
        nanosleep(&(struct timespec){.tv_nsec = QUICK_PAUSE_NS}, NULL);
    }
    return true;
}

static void write_locked(chore *work) {
    appender *self = OWNER_OF(work, appender, chore);
    /* The child's descriptor does not arrive if we have no room for it. */
    self->outcome = work->fd ? 0 : EMFILE;
    self->is_locked_out =
        work->fd && !may_write(work->fd, self->pause ? 1 : QUICK_TRIES) && !self->skips_lock;
    if (self->outcome || self->is_locked_out) return;
    self->outcome = write_through(work->fd, buffer_slice(&self->writing));
    fcntl(work->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
}

static void advance(appender *self) {
    if (self->is_busy || self->has_failed || self->due == self->written) return;
    size_t size = self->due - self->written;
    buffer rest = self->writing;
    rest.size = 0;
    buffer_append(&rest, self->waiting.data + size, self->waiting.size - size);
    self->writing = self->waiting;
    self->writing.size = size;
    self->waiting = rest;
    self->is_busy = true;
    self->busy_since = self->host->loop->now;
    self->pause = 0;
    self->host->file_chores++;
    offload(&self->host->offloader, &self->chore);
}

/* Closing the pipe stops a task that would print for ever. */
static void fail(appender *self, const char *why) {
    self->has_failed = true;
    channel_close(&self->task->channels[FILE_CHANNEL]);
    task_say(self->task, "cannot write ", self->task->output, why);
}

static void try_again(timer *fired) {
    appender *self = OWNER_OF(fired, appender, retry);
    if (self->is_hurried && !self->has_failed) {
        self->skips_lock = true;
        task_say(self->task, "adding the last lines without a lock to ", self->task->output,
                 "another process holds it");
    }
    offload(&self->host->offloader, &self->chore);
}

static void has_written(chore *work) {
    appender *self = OWNER_OF(work, appender, chore);
    if (self->is_locked_out && !self->has_failed) {
        self->pause = self->pause ? 2 * self->pause : FIRST_PAUSE;
        if (self->pause > LONGEST_PAUSE) self->pause = LONGEST_PAUSE;
        timer_set(self->host->loop, &self->retry, self->pause, try_again);
        return;
    }
    self->is_busy = false;
    if (!self->task) {
        appender_free(self);
    } else if (!self->has_failed) {
        self->host->file_chores--;
        self->written += self->writing.size;
        if (self->outcome) fail(self, strerror(self->outcome));
        advance(self);
        task_resume(self->task);
    }
}

void appender_new(task *owner) {
    owner->appender = must_calloc(sizeof(appender));
    *owner->appender = (appender){
        .chore = {.work = write_locked, .done = has_written}, .host = owner->host, .task = owner};
}

chore *appender_chore(appender *self) {
    return &self->chore;
}

bool appender_has_room(const appender *self) {
    return !self->is_busy || self->waiting.size < BACKLOG;
}

void appender_take(appender *self, slice data) {
    const char *last = memrchr(data.data, '\n', data.size);
    if (last) self->due = self->taken + (last + 1 - data.data);
    self->taken += data.size;
    if (self->taken - self->due > LONGEST_LINE) self->due = self->taken;
    buffer_append_slice(&self->waiting, data);
    tail_add(self->task, data);
    advance(self);
}

void appender_flush(appender *self) {
    self->due = self->taken;
    advance(self);
}

bool appender_has_finished(appender *self) {
    if (!self->knows_own && channel_has_ended(&self->task->channels[FILE_CHANNEL])) {
        self->knows_own = true;
        self->own = self->taken;
        appender_flush(self);
    }
    return self->has_failed || (self->knows_own && self->written >= self->own);
}

bool appender_has_failed(const appender *self) {
    return self->has_failed;
}

bool appender_is_busy(const appender *self) {
    return self->is_busy && !self->has_failed;
}

bool appender_is_overdue(const appender *self) {
    return appender_is_busy(self) && self->host->loop->now - self->busy_since >= OVERDUE;
}

void appender_hurry(appender *self) {
    self->is_hurried = true;
}

void appender_give_up(appender *self) {
    self->host->file_chores--;
    fail(self, "a write has not returned, so the task's last output may be lost");
}

static void close_file(chore *work) {
    if (work->fd) close(work->fd);
}

static void has_closed(chore *work) {
    free(OWNER_OF(work, appender, chore));
}

void appender_free(appender *self) {
    self->task = NULL;
    if (self->is_busy) return;
    buffer_free(&self->waiting);
    buffer_free(&self->writing);
    self->chore.work = close_file;
    self->chore.done = has_closed;
    offload(&self->host->offloader, &self->chore);
}
