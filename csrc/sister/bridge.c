#include "sister/bridge.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Its first character occurs only there, so a mismatch never has to look back. */
static const char MARK[] = "@tm-bridge\n";

enum { MARK_SIZE = sizeof MARK - 1, CHUNK = 64 << 10 };
/* Tells mother superior that the sister is dead, which she cannot see through a firewall. */
enum { EXIT_NO_SISTER = 111 };

static int fail(const char *what, const char *subject) {
    (void)fprintf(stderr, "tm-sister: cannot %s %s: %s\n", what, subject, strerror(errno));
    return 1;
}

/* ssh makes descriptors that it shares with us non-blocking. */
static bool may_retry(int fd, short event) {
    if (errno == EAGAIN) poll(&(struct pollfd){.fd = fd, .events = event}, 1, -1);
    return errno == EAGAIN || errno == EINTR;
}

static bool write_all(int fd, const char *data, size_t size) {
    while (size) {
        ssize_t written = write(fd, data, size);
        if (written < 0 && may_retry(fd, POLLOUT)) continue;
        if (written < 0) return false;
        data += written;
        size -= written;
    }
    return true;
}

/* Copies until `from` ends. If `to` has gone, the other direction may still hold its last words. */
static void pour(int from, int to, bool after_mark) {
    (void)signal(SIGPIPE, SIG_IGN);
    char data[CHUNK];
    size_t matched = after_mark ? 0 : MARK_SIZE;
    for (;;) {
        ssize_t size = read(from, data, sizeof data), skipped = 0;
        if (size < 0 && may_retry(from, POLLIN)) continue;
        if (size <= 0) return;
        for (; matched < MARK_SIZE && skipped < size; skipped++)
            matched = data[skipped] == MARK[matched] ? matched + 1 : data[skipped] == MARK[0];
        write_all(to, data + skipped, size - skipped);
    }
}

static void *pour_inward(void *sister) {
    pour(STDIN_FILENO, *(int *)sister, false);
    _exit(0);
}

static int far_end(const char *port_text) {
    char *end;
    long port = strtol(port_text, &end, 10);
    errno = EINVAL;
    if (*end || port < 1 || port > UINT16_MAX) return fail("use port", port_text);
    const struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const int on = 1;
    int sister = socket(AF_INET, SOCK_STREAM, 0);
    if (sister < 0 || connect(sister, (const struct sockaddr *)&address, sizeof address)) {
        bool is_dead = errno == ECONNREFUSED;
        int status = fail("reach the sister on port", port_text);
        return is_dead ? EXIT_NO_SISTER : status;
    }
    setsockopt(sister, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    pthread_t inward;
    errno = pthread_create(&inward, NULL, pour_inward, &sister);
    if (errno) return fail("start", "a thread");
    if (write_all(STDOUT_FILENO, MARK, MARK_SIZE)) pour(sister, STDOUT_FILENO, false);
    _exit(0);
}

/* The login keeps our pid, so that whoever started us can end it. The filter then ends too. */
static int near_end(char **login) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return fail("run", *login);
    pid_t filter = fork();
    if (filter == 0) {
        close(ends[1]);
        pour(ends[0], STDOUT_FILENO, true);
        _exit(0);
    }
    if (filter > 0 && dup2(ends[1], STDOUT_FILENO) >= 0) execvp(*login, login);
    return fail("run", *login);
}

int bridge_main(int argc, char **argv) {
    if (argc > 2 && strcmp(argv[1], "--") == 0) return near_end(argv + 2);
    if (argc == 2) return far_end(argv[1]);
    (void)fputs("usage: tm-sister bridge PORT | bridge -- LOGIN...\n", stderr);
    return 2;
}
