/* Has the kernel kill a task's whole process group if the sister and its keeper both get KILL, when
 * nobody is left to. The parent-death signal reaches only the first process.
 *
 * We hold both ends of a pipe. Each is set to send KILL to the group when the other is closed, so
 * the order in which the kernel closes them at our death does not matter. */
#include "host/task.h"
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

/* Tasks that end sooner never pay for one. */
static const double DELAY = 0.1;

static void attach(task *self) {
    if (pipe2(self->lifeline, O_CLOEXEC)) return;
    self->host->lifelines++;
    if ((uint64_t)self->lifeline[1] > descriptor_ceiling() / 4) {
        lifeline_detach(self);
        return;
    }
    for (int end = 0; end < 2; end++) {
        int fd = self->lifeline[end];
        if (!fcntl(fd, F_SETSIG, SIGKILL) && !fcntl(fd, F_SETOWN, -self->pid))
            fcntl(fd, F_SETFL, O_ASYNC);
    }
}

void lifeline_detach(task *self) {
    if (!self->lifeline[0]) return;
    for (int end = 0; end < 2; end++) fcntl(self->lifeline[end], F_SETFL, 0);
    for (int end = 0; end < 2; end++) close(self->lifeline[end]);
    self->lifeline[0] = 0;
    self->host->lifelines--;
}

static void attach_to_new_tasks(timer *fired) {
    host *self = OWNER_OF(fired, host, lifeline_delay);
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (task *each = self->by_pid[bucket]; each; each = each->next_by_pid) {
            if (each->wants_lifeline) attach(each);
            each->wants_lifeline = false;
        }
}

void lifeline_request(task *self) {
    timer *delay = &self->host->lifeline_delay;
    self->wants_lifeline = true;
    if (!timer_is_set(delay)) timer_set(self->host->loop, delay, DELAY, attach_to_new_tasks);
}

void lifelines_make_room(host *self, int newest) {
    if (!self->lifelines || (uint64_t)newest < descriptor_ceiling() / 2) return;
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (task *each = self->by_pid[bucket]; each; each = each->next_by_pid)
            lifeline_detach(each);
}
