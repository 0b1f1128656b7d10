/* Makes a task's pipes, arguments and environment, and starts its process. */
#include "host/blocks.h"
#include "host/child.h"
#include "net/net.h"
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

static bool make_terminal(task *self) {
    int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (master < 0) return false;
    channel_open(&self->channels[STDOUT_CHANNEL], master);
    int input = unlockpt(master) ? -1 : fcntl(master, F_DUPFD_CLOEXEC, 0);
    if (input < 0) return false;
    channel_open(&self->channels[STDIN_CHANNEL], input);
    msg_window size = self->launch->window;
    ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = size.rows, .ws_col = size.columns});
    int theirs = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    for (int which = STDIN_CHANNEL; which <= STDERR_CHANNEL; which++)
        self->child->fds[which] = theirs;
    return theirs >= 0;
}

static bool make_channel(task *self, enum channel_kind which) {
    int ends[2], ours = which == STDIN_CHANNEL, *theirs = self->child->fds;
    if (which == PMI_CHANNEL ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
                             : pipe2(ends, O_CLOEXEC))
        return false;
    channel_open(&self->channels[which], ends[ours]);
    if (which == FILE_CHANNEL)
        theirs[STDOUT_CHANNEL] = theirs[STDERR_CHANNEL] = ends[!ours];
    else
        theirs[which] = ends[!ours];
    return !fcntl(ends[ours], F_SETFL, O_NONBLOCK);
}

static bool prepare_appending(task *self) {
    self->child->appending = appender_chore(self->appender);
    self->child->offloader = offload_socket(&self->host->offloader);
    return self->child->offloader >= 0 && make_channel(self, FILE_CHANNEL);
}

static bool make_channels(task *self) {
    bool has_terminal = self->launch->has_terminal;
    if (has_terminal ? !make_terminal(self) : self->reads && !make_channel(self, STDIN_CHANNEL))
        return false;
    if (self->launch->has_pmi_sockets && !make_channel(self, PMI_CHANNEL)) return false;
    if (self->appender) return prepare_appending(self);
    return has_terminal || self->output ||
           (make_channel(self, STDOUT_CHANNEL) && make_channel(self, STDERR_CHANNEL));
}

static bool make_exec_pipe(task *self, void (*ready)(watch *exec_pipe, uint32_t events)) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK)) return false;
    watch_open(self->host->loop, &self->exec_pipe, ends[0], ready);
    self->child->exec_pipe = ends[1];
    self->child->watch_room = self->host->loop->watch_room;
    return true;
}

/* Whether the sister still has descriptors for its own links. Sets errno, in case it has not. */
static bool leaves_reserve(int newest) {
    uint64_t ceiling = descriptor_ceiling(), quarter = ceiling / 4;
    errno = EMFILE;
    return newest + (quarter < KEPT_FROM_TASKS ? quarter : KEPT_FROM_TASKS) < ceiling;
}

/* NULL if the program's name is itself a path. */
static const char *search_path(const char *name, char **variables) {
    if (!name || !*name || strchr(name, '/')) return NULL;
    for (; *variables; variables++)
        if (!strncmp(*variables, "PATH=", 5)) return *variables + 5;
    return "/usr/local/bin:/usr/bin:/bin";
}

static void close_childs_ends(const child *made, int null) {
    for (int which = 0; which < CHILD_DESCRIPTORS; which++) {
        int fd = made->fds[which];
        if (fd >= 0 && fd != null && (!which || fd != made->fds[which - 1])) close(fd);
    }
    if (made->exec_pipe >= 0) close(made->exec_pipe);
}

void task_exec(task *self, void (*exec_pipe_ready)(watch *exec_pipe, uint32_t events)) {
    const launch *launch = self->launch;
    child *made = self->child = must_realloc(NULL, sizeof *made + CHILD_STACK);
    *made =
        (child){.task = self,
                .fds = {self->host->null, -1, -1, -1},
                .exec_pipe = -1,
                .argv = block_strings(buffer_slice(&launch->argv), buffer_slice(&self->argv), 1),
                .variables = block_variables(buffer_slice(&launch->variables),
                                             buffer_slice(&self->variables))};
    made->line = shell_prepare(&made->argv, made->variables);
    made->path = search_path(made->argv[1], made->variables);
    errno = EINVAL;
    if (self->host->repair.error) {
        made->stage = WIRE_AT_OUTPUT;
        made->error = self->host->repair.error;
    } else if (!made->argv[1] || !make_channels(self) || !make_exec_pipe(self, exec_pipe_ready) ||
               !leaves_reserve(made->exec_pipe) || (self->pid = child_start(made)) < 0) {
        made->stage = WIRE_AT_SETUP;
        made->error = errno;
        self->pid = 0;
    }
    close_childs_ends(made, self->host->null);
    if (made->exec_pipe >= 0) lifelines_make_room(self->host, made->exec_pipe);
}

bool task_read_exec_pipe(task *self) {
    char nothing;
    return !read(self->exec_pipe.fd, &nothing, 1);
}

void task_exec_done(task *self) {
    watch_close(self->host->loop, &self->exec_pipe);
    free((void *)self->child->argv);
    free((void *)self->child->variables);
    shell_free(self->child->line);
    free(self->child);
    self->child = NULL;
    /* `tm ps` needs a line that is shown otherwise than it runs. */
    if (!shell_shown(buffer_slice(&self->argv), &(slice){0}).size) buffer_free(&self->argv);
    buffer_free(&self->cpus);
}
