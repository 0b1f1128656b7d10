#include "copy/collector.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "copy/io.h"
#include "copy/receiver.h"
#include "copy/stop.h"

enum { HEADER_SIZE = 1 + sizeof(uint32_t) };

typedef struct {
    char *const *sources;
    const mode_policy *policy;
    copy_receiver **receivers; /* NULL for those that have ended */
    uint32_t count;
} collector;

static bool open_receiver(collector *self, const char *host, size_t length) {
    if (strlen(host) >= length) return false;
    const char *dest = host + strlen(host) + 1;
    copy_reporter reporter;
    (void)snprintf(reporter.label, sizeof reporter.label, "%u ", self->count);
    self->receivers = allocated(reallocarray(self->receivers, self->count + 1, sizeof(void *)));
    copy_receiver *receiver = receiver_create(dest, self->policy, reporter);
    if (receiver) receiver_restrict(receiver, self->sources, host);
    self->receivers[self->count++] = receiver;
    return receiver != NULL;
}

/* A NUL follows the message. Returns whether to go on. */
static bool handle(collector *self, const char *message, size_t length) {
    const char *body = message + HEADER_SIZE;
    uint32_t host;
    memcpy(&host, message + 1, sizeof host);
    if (*message == COLLECTOR_OPEN) return open_receiver(self, body, length - HEADER_SIZE);
    if (*message == COLLECTOR_READY) return write_fully(STDIN_FILENO, message, length);
    if (host >= self->count) return false;
    copy_receiver *receiver = self->receivers[host];
    if (!receiver) return true;
    if (*message == COLLECTOR_DATA && receiver_feed(receiver, body, length - HEADER_SIZE))
        return true;
    if (*message == COLLECTOR_FINISH) receiver_finish(receiver);
    receiver_destroy(receiver);
    self->receivers[host] = NULL;
    return true;
}

static int serve(collector *self) {
    static char message[HEADER_SIZE + COLLECTOR_MAX_BODY + 1];
    int signals = hold_stop_signals();
    if (signals < 0) return 1;
    for (;;) {
        int stop = wait_unless_stopped(signals, STDIN_FILENO, POLLIN, -1);
        if (stop) return 128 + stop;
        ssize_t length = read(STDIN_FILENO, message, sizeof message - 1);
        if (length < HEADER_SIZE) return length != 0;
        message[length] = '\0';
        if (!handle(self, message, (size_t)length)) return 1;
    }
}

int collect_stdin(char *const *sources, const mode_policy *policy) {
    /* Each host may be in the middle of a file. */
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
    collector self = {.sources = sources, .policy = policy};
    int status = serve(&self);
    for (uint32_t host = 0; host < self.count; host++) receiver_destroy(self.receivers[host]);
    free(self.receivers);
    return status;
}
