#include "sister/keeper.h"
#include "host/descent.h"
#include "sister/daemon.h"
#include "sister/folder.h"
#include "sister/purge.h"
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Patience is counted in these, so time for which the keeper was itself stopped does not count. */
static const struct timespec TICK = {.tv_nsec = 100000000};

keeper_notes *keeper_notes_new(size_t count) {
    void *shared = mmap(NULL, count * sizeof(keeper_notes), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return shared == MAP_FAILED ? NULL : shared;
}

static bool is_suspended(int leader) {
    process found;
    return leader && process_read(leader, &found) && found.state == 'T';
}

/* Until it is reaped here the daemon's pid cannot be reused, so plain kill is safe. `leader`,
 * unless 0, is our parent, which shares the scheduler's session with the daemon. */
static int wait_for(int daemon, const keeper_notes *notes, bool passes_term, int leader) {
    sigset_t all;
    sigfillset(&all);
    bool is_stopped = false;
    for (double stopped_for = 0;;) {
        int number = sigtimedwait(&all, NULL, is_stopped ? &TICK : NULL), status;
        if (number < 0 && errno == EAGAIN) stopped_for += (double)TICK.tv_nsec / 1e9;
        if (is_stopped && is_suspended(leader)) stopped_for = 0;
        if (number == SIGTERM && passes_term) kill(daemon, SIGTERM);
        if (leader && getppid() != leader) kill(daemon, SIGKILL);
        for (int pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
            if (pid != daemon) continue;
            if (WIFEXITED(status)) return WEXITSTATUS(status);
            if (WIFSIGNALED(status)) return 128 + WTERMSIG(status);
            is_stopped = WIFSTOPPED(status);
            stopped_for = 0;
        }
        /* The job has counted this host as lost, so its tasks must not run on. */
        if (is_stopped && notes->patience > 0 && stopped_for >= notes->patience)
            kill(daemon, SIGKILL);
    }
}

bool keeper_leave_strangers(boot *boot, int null) {
    if (!boot->keeps_session && !has_children()) return true;
    int parent = getpid(), child = fork();
    if (child < 0) return false;
    if (!child) {
        /* Our launcher knows only the parent's pid, so KILL to that must end this process. */
        prctl(PR_SET_PDEATHSIG, boot->keeps_session ? SIGHUP : SIGKILL);
        if (getppid() != parent) _exit(EXIT_NOT_STARTED);
        return true;
    }
    explicit_bzero(boot->key, sizeof boot->key);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    /* A scheduler sends TERM to the daemon too, which has to see who has sent it. */
    _exit(wait_for(child, &(keeper_notes){0}, !boot->keeps_session, 0));
}

static bool make_folder(const boot *boot, const char *folder) {
    if (!mkdir(folder, 0700)) return true;
    int error = errno;
    char what[FOLDER_ROOM + 64];
    (void)snprintf(what, sizeof what,
                   error == EEXIST ? "refusing the socket folder %s: someone else made it"
                                   : "cannot make the folder %s",
                   folder);
    boot_say_failure(boot, what, error == EEXIST ? 0 : error);
    return false;
}

int keeper_run(boot *boot, keeper_notes *notes, int null) {
    char folder[FOLDER_ROOM];
    folder_name(folder, boot->job, boot->label);
    if (!make_folder(boot, folder)) return EXIT_NOT_STARTED;
    notes->has_folder = true;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    int leader = boot->keeps_session ? getppid() : 0;
    int keeper = getpid(), daemon = fork(), status = EXIT_NOT_STARTED;
    if (!daemon) _exit(daemon_run(boot, folder, notes, keeper, null));
    if (daemon < 0) {
        boot_say_failure(boot, "cannot start a process", errno);
    } else {
        explicit_bzero(boot->key, sizeof boot->key);
        if (daemon_frees_stdio(boot)) {
            dup2(null, STDIN_FILENO);
            dup2(null, STDOUT_FILENO);
        }
        if (leader) setsid();
        status = wait_for(daemon, notes, true, leader);
    }
    if (!notes->has_cleaned_up) purge();
    if (notes->has_folder) folder_remove(folder);
    notes->has_folder = false;
    return status;
}
