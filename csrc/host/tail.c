/* The end of what a failed task wrote to its output file, which a sweep puts in its job log. */
#include "host/task.h"
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TAIL_SIZE = 2000 };
/* How long a file server that hangs may hold up the news of the task's exit. */
static const double PATIENCE = 2.0;

typedef struct {
    chore chore;
    timer patience;
    task *task; /* NULL once it has stopped waiting */
    char *path;
    directory cwd;
    char data[TAIL_SIZE];
    ssize_t size;
} reading;

void tail_add(task *owner, slice data) {
    if (!owner->launch || !owner->launch->reports_tails) return;
    size_t skipped = data.size > TAIL_SIZE ? data.size - TAIL_SIZE : 0;
    buffer *tail = &owner->tail;
    buffer_append(tail, data.data + skipped, data.size - skipped);
    if (tail->size > TAIL_SIZE) buffer_remove(tail, tail->data, tail->size - TAIL_SIZE);
}

static void read_file(chore *base) {
    reading *self = OWNER_OF(base, reading, chore);
    int folder = directory_open(&self->cwd);
    struct stat found;
    /* To open a pipe or a device would disturb it. */
    bool is_file = !fstatat(folder, self->path, &found, 0) && S_ISREG(found.st_mode);
    int fd = is_file ? openat(folder, self->path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0) {
        off_t start = found.st_size > TAIL_SIZE ? found.st_size - TAIL_SIZE : 0;
        self->size = pread(fd, self->data, TAIL_SIZE, start);
        close(fd);
    }
    if (folder >= 0) close(folder);
}

static void release_task(timer *patience) {
    reading *self = OWNER_OF(patience, reading, patience);
    task *owner = self->task;
    timer_cancel(patience);
    self->task = NULL;
    owner->host->file_chores--;
    owner->tail_state = TAIL_READ;
    task_settle(owner);
}

static void has_read(chore *base) {
    reading *self = OWNER_OF(base, reading, chore);
    if (self->task) {
        if (self->size > 0) tail_add(self->task, (slice){self->data, self->size});
        release_task(&self->patience);
    }
    free(self->path);
    free(self->cwd.path);
    free(self);
}

bool tail_is_ready(task *owner) {
    /* The lines for a shared file pass through the sister, and have been added on their way. */
    if (!owner->launch->reports_tails || !owner->output || owner->appender) return true;
    if (owner->tail_state == TAIL_UNREAD) {
        reading *made = must_calloc(sizeof *made);
        *made = (reading){.chore = {.work = read_file, .done = has_read},
                          .task = owner,
                          .path = slice_text(slice_of(owner->output)),
                          .cwd = directory_copy(&owner->launch->cwd)};
        owner->tail_state = TAIL_READING;
        owner->host->file_chores++;
        timer_set(owner->host->loop, &made->patience, PATIENCE, release_task);
        offload(&owner->host->offloader, &made->chore);
    }
    return owner->tail_state == TAIL_READ;
}
