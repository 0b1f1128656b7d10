/* A new process, from clone to exec.
 *
 * It borrows our memory, as after vfork, so no page table is copied. But we do not wait for it:
 * a slow exec on NFS cannot hold the event loop, and many execs use many cores. It therefore
 * must not touch the thread-local errno that it shares with us, and calls the kernel directly. */
#include "host/child.h"
#include "host/in_child.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Returns how much it has read, or the negated errno. */
IN_CHILD long read_start(const char *file, char start[LONGEST_SHEBANG]) {
    long fd = CALL(openat, AT_FDCWD, file, O_RDONLY | O_CLOEXEC | O_NONBLOCK, 0);
    if (fd < 0) return fd;
    long size = CALL(read, fd, start, LONGEST_SHEBANG, 0);
    CALL(close, fd, 0, 0, 0);
    return size;
}

IN_CHILD bool is_text(const char *file) {
    char start[LONGEST_SHEBANG] = {0};
    long size = read_start(file, start);
    while (size > 0 && start[size - 1]) size--;
    return size == 0;
}

IN_CHILD long try_exec(child *self, char *file) {
    long error = CALL(execve, file, self->argv + 1, self->variables, 0);
    /* As execvp does, give a script without "#!" to the shell; but not a foreign binary. */
    if (error == -ENOEXEC && is_text(file)) {
        self->argv[0] = "/bin/sh";
        self->argv[1] = file;
        CALL(execve, self->argv[0], self->argv, self->variables, 0);
    }
    return error;
}

/* The kernel says ENOENT for a script whose interpreter is missing, too. Returns -ENOEXEC if the
 * file is such a script. */
IN_CHILD long note_interpreter(child *self, char *file) {
    char start[LONGEST_SHEBANG] = {0}, *into = self->interpreter;
    long size = read_start(file, start), at = 2;
    if (size <= at || start[0] != '#' || start[1] != '!') return -ENOENT;
    while (at < size && (start[at] == ' ' || start[at] == '\t')) at++;
    while (at < size && start[at] != ' ' && start[at] != '\t' && start[at] != '\n')
        *into++ = start[at++];
    *into = 0;
    return -ENOEXEC;
}

IN_CHILD long search(child *self, long (*attempt)(child *self, char *file)) {
    char *name = self->argv[1], file[PATH_MAX];
    if (self->task->launch->is_helper) return attempt(self, "/proc/self/exe");
    if (!self->path) return attempt(self, name);
    long outcome = -ENOENT;
    const char *path = self->path;
    do {
        long error = join(file, &path, name) ? attempt(self, file) : -ENOENT;
        if (error == -E2BIG || error == -ENOEXEC || error == -ENOMEM || error == -ETXTBSY)
            return error;
        /* A folder on the path that we may not search does not hold the program. */
        if (error == -EACCES && !CALL(faccessat, AT_FDCWD, file, F_OK, 0)) outcome = error;
    } while (*path++);
    return outcome;
}

/* The exec would close them too, but it may be long in coming. Until then another task would not
 * see the end of its stdin, nor a client that of its connection. */
IN_CHILD void close_parents_descriptors(const child *self) {
    bool is_pipe_lower = self->exec_pipe < self->offloader;
    int lower = is_pipe_lower ? self->exec_pipe : self->offloader;
    int higher = is_pipe_lower ? self->offloader : self->exec_pipe;
    close_descriptors(CHILD_DESCRIPTORS, lower, self->watch_room);
    close_descriptors(lower ? lower + 1 : CHILD_DESCRIPTORS, higher, self->watch_room);
    close_descriptors(higher + 1, INT_MAX, self->watch_room);
}

IN_CHILD long leave_parent(const child *self) {
    const launch *launch = self->task->launch;
    CALL(prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0);
    if (CALL(getppid, 0, 0, 0, 0) != launch->host->pid) return -ECHILD;
    /* Where Yama lets only ancestors trace a process, this admits `tm stack`'s debugger. */
    CALL(prctl, PR_SET_PTRACER, launch->host->pid, 0, 0);
    /* Only a session's leader can take a terminal. */
    bool stays = launch->host->keeps_session && !launch->has_terminal;
    long result = stays ? CALL(setpgid, 0, 0, 0, 0) : CALL(setsid, 0, 0, 0, 0);
    /* The daemon keeps 0 to 3 occupied, so no source is an earlier target. */
    for (int target = 0; target < CHILD_DESCRIPTORS && result >= 0; target++)
        if (self->fds[target] >= 0) result = CALL(dup3, self->fds[target], target, 0, 0);
    close_parents_descriptors(self);
    if (result >= 0 && launch->has_terminal) result = CALL(ioctl, 0, TIOCSCTTY, 0, 0);
    if (launch->inheritance.sets_umask) CALL(umask, launch->inheritance.umask, 0, 0, 0);
    return result;
}

IN_CHILD long enter_directory(child *self) {
    const directory *cwd = &self->task->launch->cwd;
    long error = *cwd->path ? CALL(chdir, cwd->path, 0, 0, 0) : 0;
    if (!error || !cwd->fallback) return error;
    self->fell_back = true;
    if (cwd->if_missing == WIRE_CWD_OR_NEW) CALL(mkdirat, AT_FDCWD, cwd->fallback, 0700, 0);
    if (!CALL(chdir, cwd->fallback, 0, 0, 0)) return 0;
    if (cwd->if_missing == WIRE_CWD_OR_NEW) return error;
    /* Without a home. A command that was meant for one can delete nothing in /proc. */
    return CALL(chdir, cwd->if_missing == WIRE_CWD_OR_ANY ? "/" : "/proc", 0, 0, 0);
}

/* Returns why the first folder that is missing cannot be made, or 0. */
IN_CHILD long make_parents(const char *path) {
    char folder[PATH_MAX];
    long outcome = 0;
    for (int at = 0; path[at] && at < PATH_MAX; at++) {
        if (at && path[at] == '/') {
            folder[at] = 0;
            long result = CALL(mkdirat, AT_FDCWD, folder, 0777, 0);
            if (result != -ENOENT) outcome = result == -EEXIST ? 0 : result;
        }
        folder[at] = path[at];
    }
    return outcome;
}

/* A shared file is opened here too, where a slow file server holds up nobody else. */
IN_CHILD long open_output(const child *self) {
    const task *task = self->task;
    if (!task->output) return 0;
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY;
    if (!task->appender) flags |= O_TRUNC;
    long fd = CALL(openat, AT_FDCWD, task->output, flags, 0666);
    if (fd == -ENOENT) {
        fd = make_parents(task->output);
        if (!fd) fd = CALL(openat, AT_FDCWD, task->output, flags, 0666);
    }
    if (fd < 0) return fd;
    if (task->appender) return offload_hand_over(self->offloader, self->appending, (int)fd);
    long result = CALL(dup3, fd, 1, 0, 0);
    return result < 0 ? result : CALL(dup3, fd, 2, 0, 0);
}

IN_CHILD long bind_to_cpus(const task *task) {
    return task->cpus.size ? CALL(sched_setaffinity, 0, task->cpus.size, task->cpus.data, 0) : 0;
}

/* As far as the host allows. */
IN_CHILD void inherit(const inheritance *state) {
    static const long ignore[8] = {1}; /* a struct sigaction with SIG_IGN */
    for (const limit_change *each = state->limits; each < state->limits + state->limit_count;
         each++)
        if (CALL(prlimit64, 0, each->resource, &each->wanted, 0))
            CALL(prlimit64, 0, each->resource, &each->allowed, 0);
    if (state->sets_niceness) CALL(setpriority, PRIO_PROCESS, 0, state->niceness, 0);
    for (uint64_t left = state->ignored; left; left &= left - 1)
        CALL(rt_sigaction, __builtin_ctzll(left) + 1, ignore, 0, sizeof left);
    CALL(rt_sigprocmask, SIG_SETMASK, &state->blocked, 0, sizeof state->blocked);
}

IN_CHILD bool failed(child *self, int stage, long result) {
    if (result >= 0) return false;
    self->stage = stage;
    self->error = (int)-result;
    return true;
}

IN_CHILD int child_main(void *argument) {
    child *self = argument;
    if (failed(self, WIRE_AT_SETUP, leave_parent(self)) ||
        failed(self, WIRE_AT_CHDIR, enter_directory(self)) ||
        failed(self, WIRE_AT_OUTPUT, open_output(self)) ||
        failed(self, WIRE_AT_AFFINITY, bind_to_cpus(self->task)))
        return 127;
    inherit(&self->task->launch->inheritance);
    if (self->line && failed(self, WIRE_AT_EXEC, shell_exec(self->line))) return 127;
    long error = search(self, try_exec);
    if (error == -ENOENT) search(self, note_interpreter);
    failed(self, *self->interpreter ? WIRE_AT_INTERPRETER : WIRE_AT_EXEC, error);
    return 127;
}

int child_start(child *self) {
    return clone(child_main, self->stack + CHILD_STACK, CLONE_VM | WAIT_FOR_EXEC | SIGCHLD, self);
}
