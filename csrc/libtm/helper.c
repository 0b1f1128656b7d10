#include "libtm/helper.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ANSWER_FD = 3 };
/* Where the library and the header are, from the folder that has the Python package. */
static const char LIBRARY[] = "/tm/_native/libtm/lib/libtm.so";
static const char HEADER[] = "/tm/_native/libtm/include/tm.h";
/* And the command: for site-packages, for pip's --target, and for a checkout. */
static const char *const COMMANDS[] = {"../../../bin/tm", "bin/tm", ".venv/bin/tm"};

static const char *if_set(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const char *helper_allocation(void) {
    return if_set("SLURM_JOB_ID") ? if_set("SLURM_JOB_ID") : if_set("PBS_JOBID");
}

/* Finding the command */

/* Others may be able to write near an installation, or where one has been. */
static bool find_beside(const char *file, const char *ending, char command[PATH_MAX]) {
    const char *end = file && *file == '/' ? strstr(file, ending) : NULL;
    struct stat installed, found;
    if (!end || stat(file, &installed)) return false;
    if (ending == HEADER && installed.st_uid && installed.st_uid != geteuid()) {
        struct stat program;
        if (stat("/proc/self/exe", &program) || program.st_uid != installed.st_uid) return false;
    }
    for (size_t i = 0; i < sizeof COMMANDS / sizeof *COMMANDS; i++) {
        int size = snprintf(command, PATH_MAX, "%.*s/%s", (int)(end - file), file, COMMANDS[i]);
        if (size < PATH_MAX && !stat(command, &found) && found.st_uid == installed.st_uid &&
            !access(command, X_OK))
            return true;
    }
    return false;
}

/* dladdr() would need -ldl from the users of libtm.a. */
static bool find_beside_library(char command[PATH_MAX]) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return false;
    bool is_found = false;
    char line[PATH_MAX + 128];
    while (!is_found && fgets(line, sizeof line, maps)) {
        line[strcspn(line, "\n")] = 0;
        is_found = find_beside(strchr(line, '/'), LIBRARY, command);
    }
    (void)fclose(maps);
    return is_found;
}

static const char *find_command(char room[PATH_MAX]) {
    const char *header = &tm_header_path ? tm_header_path : NULL;
    return find_beside_library(room) || find_beside(header, HEADER, room) ? room : "tm";
}

/* Running it */

/* Where libtm has been forced on the program, it must not be on the pbsdsh that starts sisters. */
static char **copy_environment(void) {
    size_t count = 0, kept = 0;
    while (environ && environ[count]) count++;
    char **copy = (char **)calloc(count + 1, sizeof *copy);
    for (size_t i = 0; copy && i < count; i++) {
        bool is_preload = !strncmp(environ[i], "LD_PRELOAD=", strlen("LD_PRELOAD="));
        if (!is_preload || !strstr(environ[i], "libtm.so")) copy[kept++] = environ[i];
    }
    return copy;
}

/* Returns an errno value. */
static int start(char *const argv[], int answer_fd, pid_t *pid) {
    char **env = copy_environment();
    if (!env) return ENOMEM;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, answer_fd, ANSWER_FD);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGCHLD);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int error = posix_spawnp(pid, argv[0], &actions, &attributes, argv, env);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    free((void *)env);
    return error;
}

/* The answer is one write. The program may reap its children itself, so the status is of no use. */
static int ask(char *const argv[], char *answer, size_t room, size_t *size) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return errno;
    /* It must not be one of the descriptors that the child is given, which may be free here. */
    int writing = fcntl(ends[1], F_DUPFD_CLOEXEC, ANSWER_FD + 1);
    pid_t pid = 0;
    int error = writing < 0 ? errno : start(argv, writing, &pid);
    close(ends[1]);
    if (writing >= 0) close(writing);
    if (!error) {
        ssize_t got;
        do got = read(ends[0], answer, room);
        while (got < 0 && errno == EINTR);
        *size = got > 0 ? (size_t)got : 0;
        while (waitpid(pid, NULL, 0) < 0 && errno == EINTR) continue;
    }
    close(ends[0]);
    return error;
}

static int read_answer(contact *self, const char *answer, size_t size) {
    char *job;
    long code = strtol(answer, &job, 10);
    if (code) return (int)code;
    const char *newline = memchr(answer, '\n', size);
    if (!newline || *job++ != ' ') return -1;
    size_t job_size = newline - job, path_size = answer + size - (newline + 1);
    if (job_size >= sizeof self->job || path_size >= sizeof self->address.sun_path) return -1;
    *self = (contact){.address.sun_family = AF_UNIX, .task = TM_INIT_TASK};
    memcpy(self->job, job, job_size);
    memcpy(self->address.sun_path, newline + 1, path_size);
    return TM_SUCCESS;
}

int helper_locate(contact *self) {
    char room[PATH_MAX], answer[sizeof *self + 16] = "";
    char *argv[] = {(char *)find_command(room), "--locate-for-libtm", *self->job ? self->job : NULL,
                    NULL};
    size_t size = 0;
    int failure = ask(argv, answer, sizeof answer - 1, &size);
    int error = failure ? -1 : read_answer(self, answer, size);
    if (error >= 0) return error;
    if (failure == ENOENT && argv[0] != room)
        (void)fprintf(stderr, "tm: a job script's program needs the tm command, which is neither "
                              "where the program was built nor on PATH\n");
    else
        (void)fprintf(stderr, "tm: cannot get the allocation's job from %s: %s\n", argv[0],
                      failure ? strerror(failure) : "it gave no answer");
    return TM_ESYSTEM;
}
