/* The first host keeps a copy of mother superior's checkpoints. If she stays away and the host has
 * tm, it runs a *deputy* on that copy, who leads the job until she is back. */
#include "host/blocks.h"
#include "host/in_child.h"
#include "host/takeover.h"
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_WORDS = 16 };

void takeover_brief(host *self, const errand *order) {
    int64_t offset = read_brief(order->order).offset;
    blob body = order->body;
    if (!offset && !self->brief) {
        /* In memory, where no disk can hold up the loop. */
        int made = memfd_create("tm-checkpoints", MFD_CLOEXEC);
        self->brief = made > 0 ? made : 0;
    }
    /* A copy with a hole in it would mislead a deputy, so then there is none. */
    if (self->brief && (ftruncate(self->brief, offset) ||
                        pwrite(self->brief, body.data, body.size, offset) != (ssize_t)body.size)) {
        close(self->brief);
        self->brief = 0;
    }
    host_answer(self, order->number, (wire_any){0});
}

static void start(timer *fired) {
    host *self = OWNER_OF(fired, host, deputy);
    char *argv[MOST_WORDS + 2] = {0}, term[24];
    slice block = self->settings->deputy, word;
    int count = 0;
    self->has_deputy = true;
    /* She would keep alive the tasks of a host that the real one has given up. */
    if (node_standing(self->node).is_cut_off) return;
    /* The last term before a multiple of the step has none after it for a deputy. */
    if (!block_is_whole(block) || !((self->term + 1) % WIRE_TERM_STEP)) return;
    while (count < MOST_WORDS && slice_split(&block, 0, &word)) argv[count++] = (char *)word.data;
    (void)snprintf(term, sizeof term, "%lld", (long long)self->term + 1);
    argv[count] = term;
    /* As the keeper's child it is none of the job's processes, and outlives their end. */
    if (syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0)) return;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    lseek(self->brief, 0, SEEK_SET);
    dup2(self->brief, STDIN_FILENO);
    /* Most hosts lack tm, and their complaint would only mislead. */
    dup2(self->null, STDOUT_FILENO);
    dup2(self->null, STDERR_FILENO);
    close_descriptors(STDERR_FILENO + 1, INT_MAX, self->loop->watch_room);
    execvp(argv[0], argv);
    _exit(STATUS_CANNOT_EXECUTE);
}

void deputy_plan(host *self, bool is_wanted) {
    if (!is_wanted) {
        timer_cancel(&self->deputy);
        self->has_deputy = false;
    } else if (self->brief && self->settings->deputy.size && !self->has_deputy &&
               !timer_is_set(&self->deputy)) {
        timer_set(self->loop, &self->deputy, self->settings->deputy_after, start);
    }
}
