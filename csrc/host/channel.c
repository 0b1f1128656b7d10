/* A task's pipes. Output is read only while the task has credit, so a slow reader at the far end
 * slows the task instead of filling our memory. */
#include "host/outbox.h"
#include "host/task.h"
#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BUSY_PIPE = 256 << 10 };
/* Ample to empty a pipe, and a bound on the time that a writer without end can hold the loop. */
enum { READS_PER_TURN = 256 };

static enum channel_kind kind_of(const channel *self) {
    return (enum channel_kind)(self - self->task->channels);
}

void channel_close(channel *self) {
    queue_clear(&self->input);
    watch_close(self->task->host->loop, &self->watch);
    if (kind_of(self) == STDIN_CHANNEL) {
        self->task->reads = false;
        input_taken(self->task);
    }
}

void channel_cut(channel *self) {
    self->is_cut = true;
    self->own_left = MAX_PIPE;
}

bool channel_has_ended(const channel *self) {
    return self->watch.fd < 0 || (self->is_cut && self->own_left <= 0);
}

static bool is_readable(const channel *self) {
    enum channel_kind kind = kind_of(self);
    if (self->watch.fd < 0 || kind == STDIN_CHANNEL) return false;
    if (kind == PMI_CHANNEL) return !self->input.first || self->task->has_exited;
    if (kind == FILE_CHANNEL) return appender_has_room(self->task->appender);
    const task *owner = self->task;
    if (!owner->host->is_draining && outbox_is_full(owner->host, owner->is_logged)) {
        owner->host->is_full = true; /* It may have room again before the turn ends. */
        return false;
    }
    return owner->credit > 0;
}

void channels_watch(task *owner) {
    for (channel *each = owner->channels; each < owner->channels + CHANNELS; each++) {
        uint32_t wanted = (is_readable(each) ? EPOLLIN : 0) | (each->input.first ? EPOLLOUT : 0);
        if (each->watch.fd < 0 || watch_want(owner->host->loop, &each->watch, wanted)) continue;
        task_abort(owner, "watch the task's input and output", errno);
        channel_close(each);
    }
}

/* Credit is asked back half a window at a time, so a task that prints little costs no reply. */
static int64_t spend(task *self, int64_t size) {
    self->printed += size;
    /* Nobody would return it. The spool's size is the limit instead. */
    if (self->is_logged && self->host->is_spooling && !self->host->is_draining) return 0;
    self->credit -= size;
    self->unrefunded += size;
    int64_t refund = self->unrefunded >= self->window / 2 ? self->unrefunded : 0;
    self->unrefunded -= refund;
    return refund;
}

/* A task that has filled its pipe is likely to again, so its next read goes straight to a blob. */
static ssize_t read_blob(channel *self, blob *into) {
    int waiting = 0;
    if (self->is_busy && !ioctl(self->watch.fd, FIONREAD, &waiting) && waiting > 0) {
        *into = blob_new(waiting);
        ssize_t size = read(self->watch.fd, into->data, waiting);
        into->size = size > 0 ? size : 0;
        return size;
    }
    char *scratch = self->task->host->loop->scratch;
    ssize_t size = read(self->watch.fd, scratch, SCRATCH_SIZE);
    if (size > 0) *into = blob_copy(scratch, size);
    if (size == SCRATCH_SIZE && !self->is_busy) {
        self->is_busy = true;
        /* A user's pipes share a quota, so only a small launch, which has a wide window, gets
         * larger ones. Without it, this fails and nothing is lost. */
        if (self->task->window >= MAX_PIPE) fcntl(self->watch.fd, F_SETPIPE_SZ, BUSY_PIPE);
    }
    return size;
}

static void deliver(channel *self, blob data) {
    task *owner = self->task;
    enum channel_kind kind = kind_of(self);
    if (kind == PMI_CHANNEL)
        pmi_receive(owner->launch->pmi, &owner->pmi, blob_slice(data));
    else if (kind == FILE_CHANNEL)
        appender_take(owner->appender, blob_slice(data));
    else
        outbox_push(owner->host, owner->is_logged,
                    NEW_OUTPUT(owner->id, kind, spend(owner, (int64_t)data.size)), data);
}

/* How a pipe, a terminal and a socket say that the task has closed its end. */
static bool is_hangup(int error) {
    return error == EPIPE || error == EIO || error == ECONNRESET;
}

/* Returns whether it read anything. */
static bool read_once(channel *self) {
    if (!is_readable(self)) return false;
    blob data = {0};
    ssize_t size = read_blob(self, &data);
    if (size > 0) {
        self->own_left -= size;
        deliver(self, data);
    } else if (size < 0 && errno == EAGAIN) {
        self->own_left = 0;
    } else {
        if (size < 0 && !is_hangup(errno)) task_abort(self->task, "read the task's output", errno);
        channel_close(self);
        if (kind_of(self) == FILE_CHANNEL) appender_flush(self->task->appender);
    }
    blob_release(data);
    return size > 0;
}

void channels_read(task *owner) {
    read_once(&owner->channels[PMI_CHANNEL]);
    for (int kind = STDOUT_CHANNEL; kind <= STDERR_CHANNEL; kind++)
        for (int i = 0; i < READS_PER_TURN && read_once(&owner->channels[kind]);) i++;
    while (read_once(&owner->channels[FILE_CHANNEL])) continue;
}

static void write_input(channel *self) {
    for (parcel *next; (next = self->input.first);) {
        ssize_t size =
            write(self->watch.fd, next->body.data + next->done, next->body.size - next->done);
        if (size < 0 && errno == EAGAIN) return;
        if (size < 0) {
            if (!is_hangup(errno)) task_abort(self->task, "write the task's input", errno);
            queue_clear(&self->input);
            self->input_ends = kind_of(self) == STDIN_CHANNEL;
        } else if ((next->done += size) == next->body.size) {
            queue_pop(&self->input);
        }
    }
    if (self->input_ends)
        channel_close(self);
    else if (kind_of(self) == STDIN_CHANNEL)
        input_taken(self->task);
}

void channel_write(channel *self, blob data) {
    task *owner = self->task;
    if (owner->has_started && self->watch.fd < 0) return;
    bool was_waiting = self->input.first != NULL;
    if (data.size)
        queue_push(&self->input, data, (slice){0});
    else
        self->input_ends = true;
    if (!owner->has_started || was_waiting) return;
    write_input(self);
    channels_watch(owner);
}

static void channel_ready(watch *ready, uint32_t events) {
    channel *self = OWNER_OF(ready, channel, watch);
    task *owner = self->task;
    if (!owner->has_started) return;
    if (self->input.first) write_input(self);
    /* An emptied pipe is not reported again, and that it is empty is what a cut waits for. */
    if (self->is_cut)
        channels_read(owner);
    else if (events & ~EPOLLOUT)
        read_once(self);
    channels_watch(owner);
    task_settle(owner);
}

void channel_open(channel *self, int fd) {
    watch_open(self->task->host->loop, &self->watch, fd, channel_ready);
}
