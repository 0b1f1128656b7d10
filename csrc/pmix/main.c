#include "pmix/helper.h"
#include "pmix/letters.h"
#include <errno.h>
#include <ftw.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_SIZE = 64 << 10, OPEN_FOLDERS = 16, SECONDS_TO_STOP = 3 };

static buffer unread;
static char *folder;

void tell_sister(wire_any letter) {
    static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
    buffer bytes = {0};
    letter_append(&bytes, letter);
    pthread_mutex_lock(&writing);
    ssize_t size = 0;
    for (size_t done = 0; done < bytes.size && (size >= 0 || errno == EINTR);)
        if ((size = write(SISTER_SOCKET, bytes.data + done, bytes.size - done)) > 0) done += size;
    pthread_mutex_unlock(&writing);
    buffer_free(&bytes);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

static void remove_folder(void) {
    if (folder) nftw(folder, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void give_up(const char *format, ...) {
    char reason[1024];
    va_list arguments;
    va_start(arguments, format);
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized)
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    tell_sister(NEW_CANNOT_SERVE(slice_of(reason)));
    remove_folder();
    /* A rank whose connection closed might go on alone. This way it waits, and is ended. */
    while (poll(&(struct pollfd){SISTER_SOCKET, POLLRDHUP, 0}, 1, -1) < 0) continue;
    _exit(1);
}

/* Returns false once the sister has hung up, which it does when the last rank has exited. */
static bool read_more(void) {
    ssize_t size = read(SISTER_SOCKET, buffer_reserve(&unread, READ_SIZE), READ_SIZE);
    if (size > 0) unread.size += size;
    return size > 0 || (size < 0 && errno == EINTR);
}

static msg_serve read_plan(void) {
    wire_any letter;
    size_t size;
    while (!(size = letter_peek(buffer_slice(&unread), &letter)))
        if (!read_more()) _exit(0);
    if (!letter.type || letter.type->tag != TAG_SERVE) give_up("the helper was told nothing");
    letter.raw.data = slice_text(letter.raw); /* The plan points into it for good. */
    buffer_remove(&unread, unread.data, size);
    msg_serve plan = read_serve(letter);
    if (plan.own_host < 0 || (size_t)plan.own_host >= plan.hosts.count ||
        plan.namespace.size >= sizeof(pmix_process){0}.space)
        give_up("the launch makes no sense");
    return plan;
}

static void handle_letters(void) {
    wire_any letter;
    for (size_t size; (size = letter_peek(buffer_slice(&unread), &letter));) {
        if (letter.type && letter.type->tag == TAG_EXCHANGE)
            server_end_fence(read_exchange(letter).data);
        buffer_remove(&unread, unread.data, size);
    }
}

static int begin(const msg_serve *plan) {
    library_load(plan->pids);
    char *path = slice_text(plan->folder);
    if (mkdir(path, 0700)) give_up("cannot make %s: %s", path, strerror(errno));
    folder = path;
    return server_start(plan);
}

int main(void) {
    prctl(PR_SET_NAME, "tm-pmix");
    /* A scheduler signals all of a job's processes, and the ranks may go on after that. */
    static const int ignored[] = {SIGPIPE, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
    for (size_t i = 0; i < sizeof ignored / sizeof *ignored; i++) (void)signal(ignored[i], SIG_IGN);
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    msg_serve plan = read_plan();
    struct pollfd watched[] = {{SISTER_SOCKET, POLLIN, 0}, {DOOR_SOCKET, POLLIN, 0}};
    int port = begin(&plan);
    door_pass(FIRST_CONNECTION, port);
    for (;;) {
        if (poll(watched, 2, -1) < 0) continue;
        if (watched[0].revents && !read_more()) break;
        handle_letters();
        int connection = watched[1].revents ? door_accept() : -1;
        if (connection >= 0) door_pass(connection, port);
    }
    alarm(SECONDS_TO_STOP);
    server_stop();
    remove_folder();
    _exit(0);
}
