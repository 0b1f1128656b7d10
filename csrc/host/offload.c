#include "host/offload.h"
#include "host/blocks.h"
#include "host/in_child.h"
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>

enum { STACK = 256 << 10, REPORTS_PER_TURN = 64, CLOSE_AFTER_UNSHARING = 2 };
static const double RETRY = 0.02;

typedef struct {
    chore *chore;
    long is_due; /* Otherwise it only brings a descriptor. */
} request;

IN_CHILD long send_request(int socket, request sent, int fd, int flags) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct cmsghdr *header = (struct cmsghdr *)control;
    header->cmsg_len = CMSG_LEN(sizeof fd);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    *(int *)CMSG_DATA(header) = fd;
    struct iovec data = {&sent, sizeof sent};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = fd ? sizeof control : 0};
    return CALL(sendmsg, socket, &message, flags, 0);
}

UNSANITIZED long offload_hand_over(int socket, chore *chore, int fd) {
    return send_request(socket, (request){chore, false}, fd, 0);
}

/* In the threads */

static bool start_thread(void *(*run)(void *), void *argument) {
    pthread_attr_t options;
    pthread_t thread;
    pthread_attr_init(&options);
    pthread_attr_setdetachstate(&options, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&options, STACK);
    bool has_started = !pthread_create(&thread, &options, run, argument);
    pthread_attr_destroy(&options);
    return has_started;
}

static void *work_and_report(void *argument) {
    chore *self = argument;
    self->work(self);
    while (write(self->report_to, (void *)&argument, sizeof argument) < 0) continue;
    return NULL;
}

/* Containers forbid `unshare`, and kernels before 5.9 lack `close_range`. With neither, the table
 * stays the loop's. */
static void take_own_descriptors(int kept) {
    if (CALL(close_range, UINT_MAX, UINT_MAX, CLOSE_AFTER_UNSHARING, 0) && unshare(CLONE_FILES))
        return;
    close(STDERR_FILENO + 1); /* This makes room. It is the daemon's /dev/null. */
    char path[48];
    (void)snprintf(path, sizeof path, "/proc/self/task/%ld/fd", syscall(SYS_gettid));
    DIR *all = opendir(path);
    if (!all) return;
    int64_t fd;
    for (struct dirent *entry; (entry = readdir(all));)
        if (slice_to_number(slice_of(entry->d_name), &fd) && fd > STDERR_FILENO && fd != kept &&
            fd != dirfd(all))
            close((int)fd);
    closedir(all);
}

static void *serve(void *argument) {
    int socket = ((const offloader *)argument)->far_end;
    take_own_descriptors(socket);
    for (;;) {
        request got;
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
        struct msghdr message = {.msg_iov = &(struct iovec){&got, sizeof got},
                                 .msg_iovlen = 1,
                                 .msg_control = control,
                                 .msg_controllen = sizeof control};
        ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
        if (!size) return NULL;
        if (size < 0) continue;
        const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        if (header && header->cmsg_len == CMSG_LEN(sizeof(int)))
            got.chore->fd = *(const int *)CMSG_DATA(header);
        if (!got.is_due) continue;
        got.chore->report_to = socket;
        if (!start_thread(work_and_report, got.chore)) work_and_report(got.chore);
    }
}

/* In the loop */

static void send_waiting(offloader *self);

static void hear_reports(watch *socket, uint32_t events) {
    (void)events;
    for (int i = 0; i < REPORTS_PER_TURN; i++) {
        chore *finished;
        if (recv(socket->fd, (void *)&finished, sizeof(chore *), MSG_DONTWAIT) <= 0) break;
        finished->done(finished);
    }
    send_waiting(OWNER_OF(socket, offloader, socket));
}

int offload_socket(offloader *self) {
    int ends[2];
    if (!self->socket.ready) {
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) return -1;
        watch_open(self->loop, &self->socket, ends[0], hear_reports);
        self->far_end = ends[1];
    }
    if (!self->has_thread) self->has_thread = start_thread(serve, self);
    return watch_want(self->loop, &self->socket, EPOLLIN) ? self->socket.fd : -1;
}

static void retry(timer *fired) {
    send_waiting(OWNER_OF(fired, offloader, retry));
}

static void send_waiting(offloader *self) {
    int socket = offload_socket(self);
    for (chore *next; socket >= 0 && self->has_thread && (next = self->first);) {
        if (send_request(socket, (request){next, true}, next->lent, MSG_DONTWAIT) < 0) break;
        self->first = next->next;
    }
    if (self->first && !timer_is_set(&self->retry))
        timer_set(self->loop, &self->retry, RETRY, retry);
}

void offload(offloader *self, chore *chore) {
    chore->next = NULL;
    *(self->first ? &self->last->next : &self->first) = chore;
    self->last = chore;
    send_waiting(self);
}
