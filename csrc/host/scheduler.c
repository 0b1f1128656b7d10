#include "host/scheduler.h"
#include "host/census.h"
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    int64_t task;
    int session;
    int helper; /* the pid of the command that attaches it, until that is reaped */
} attachment;

void host_keep_session(host *self, const char *attach_line) {
    self->keeps_session = true;
    self->attach_line = attach_line;
}

void host_note_scheduler_signal(host *self, int signal) {
    if (self->keeps_session) self->scheduler_sent[signal] = loop_time(self->loop);
}

static bool is_live(const host *self, const attachment *each) {
    const task *leader = task_find(self, each->task);
    return leader ? !leader->has_exited : adoption_pid_of(self, each->task) != 0;
}

static void say_not_attached(const host *self, int64_t id, const char *why) {
    const task *unseen = task_find(self, id);
    if (unseen && !unseen->has_exited)
        task_say(unseen, "warning: the scheduler cannot count or suspend this task", "", why);
}

/* Returns 0 or errno. */
static int start_helper(const host *self, attachment *made) {
    char session[12];
    (void)snprintf(session, sizeof session, "%d", made->session);
    char *argv[] = {"/bin/sh", "-c", (char *)self->attach_line, "tm", session, NULL};
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_adddup2(&files, self->null, fd);
    int error = posix_spawn(&made->helper, argv[0], &files, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

void scheduler_attach(host *self, int64_t task, int pid) {
    if (!self->attach_line || getsid(pid) != pid) return;
    attachment made = {.task = task, .session = pid}, *all = (attachment *)self->attached.data;
    size_t kept = 0;
    FOR_EACH(attachment, each, self->attached) {
        if (each->helper || is_live(self, each)) all[kept++] = *each;
    }
    self->attached.size = kept * sizeof made;
    int error = start_helper(self, &made);
    if (error)
        say_not_attached(self, task, strerror(error));
    else
        buffer_append(&self->attached, &made, sizeof made);
}

static attachment *helped_by(const host *self, int pid) {
    FOR_EACH(attachment, each, self->attached) {
        if (each->helper == pid) return each;
    }
    return NULL;
}

bool scheduler_is_helper(const host *self, int pid) {
    return helped_by(self, pid) != NULL;
}

void scheduler_note_reaped(host *self, int pid, int wait_status) {
    attachment *done = helped_by(self, pid);
    if (!done) return;
    done->helper = 0;
    if (!wait_status) return;
    say_not_attached(self, done->task, "it has refused to attach the task's session");
    buffer_remove(&self->attached, done, sizeof *done);
}

bool scheduler_has_sent(const host *self, const member *each, int signal, double since) {
    if (!self->scheduler_sent[signal] || self->scheduler_sent[signal] < since) return false;
    FOR_EACH(attachment, known, self->attached) {
        if (known->session == each->process.session) return true;
    }
    return each->process.session == getsid(0);
}
