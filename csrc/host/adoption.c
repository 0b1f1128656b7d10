/* Processes that `tm_attach` has made tasks. They are not our children, so we poll them, and
 * remember each of their descendants that we see, as an orphan of theirs does not come to us. */
#include "host/census.h"
#include "host/outbox.h"
#include "host/scheduler.h"
#include <sys/stat.h>
#include <unistd.h>

static const double POLL_INTERVAL = 0.2;
enum { LONGEST_COMMAND = 4 << 20 };

typedef struct {
    process process;
    int64_t task;
    bool is_first; /* the one that `tm_attach` named, and no descendant */
    int handle;    /* A pidfd, or 0. It still names the process if /proc hides that. */
} adoptee;

static void remember(buffer *adoptees, adoptee added) {
    bool holds_handle = added.is_first || added.process.is_hidden;
    int handle = holds_handle ? process_open(&added.process) : -1;
    added.handle = handle > 0 ? handle : 0;
    buffer_append(adoptees, &added, sizeof added);
}

/* Returns false if it is gone. */
static bool refresh(adoptee *self) {
    process now;
    if (!self->process.is_hidden && process_read_again(&self->process, &now))
        self->process = now;
    else if (self->handle && !handle_has_exited(self->handle))
        process_hide(&self->process);
    else
        return false;
    return true;
}

static bool holds(const buffer *adoptees, int pid) {
    FOR_EACH(adoptee, each, *adoptees) {
        if (each->process.pid == pid) return true;
    }
    return false;
}

int adoption_pid_of(const host *self, int64_t task) {
    FOR_EACH(adoptee, each, self->adopted) {
        if (each->is_first && each->task == task) return each->process.pid;
    }
    return 0;
}

void adoption_list_tasks(const host *self, wire_items *tasks) {
    FOR_EACH(adoptee, each, self->adopted) {
        if (each->is_first) wire_add(tasks, NEW_LIVE_TASK(each->task, each->process.pid));
    }
}

/* This daemon and its ancestors. */
static buffer own_line(const host *self) {
    buffer line = {0};
    adoptee each = {.process.ppid = self->pid};
    while (each.process.ppid > 0 && process_read(each.process.ppid, &each.process))
        buffer_append(&line, &each, sizeof each);
    return line;
}

/* The adopted process may have started this job, which is no part of that task. */
static void add_descendants(buffer *found, adoptee top, const buffer *our_line) {
    buffer below = {0};
    descendants_of(&top.process, &below);
    const member *all = (const member *)below.data;
    FOR_EACH(member, each, below) {
        each->is_adopted = !holds(our_line, each->process.pid) &&
                           (each->parent < 0 || all[each->parent].is_adopted);
        if (each->is_adopted && !process_is_dead(&each->process) &&
            !holds(found, each->process.pid))
            remember(found, (adoptee){.process = each->process, .task = top.task});
    }
    buffer_free(&below);
}

static void look_again(host *self) {
    buffer found = {0}, our_line = own_line(self);
    FOR_EACH(adoptee, known, self->adopted) {
        adoptee now = *known;
        bool is_there = refresh(&now);
        /* Only its own parent is told how it ended, but a zombie shows it. */
        bool is_shown = is_there && !now.process.is_hidden;
        int status = is_shown ? status_of(now.process.wait_status) : STATUS_UNKNOWN;
        if (is_there && !process_is_dead(&now.process)) {
            buffer_append(&found, &now, sizeof now);
            continue;
        }
        if (known->handle) close(known->handle);
        if (known->is_first)
            outbox_push(self, true,
                        NEW_EXITED(known->task, status, true, false, 0, 0, 0, 0, false, {0}),
                        (blob){0});
    }
    for (size_t i = 0, count = COUNT_OF(adoptee, found); i < count; i++) {
        adoptee each = ((adoptee *)found.data)[i];
        if (each.is_first || !holds(&found, each.process.ppid))
            add_descendants(&found, each, &our_line);
    }
    buffer_free(&our_line);
    buffer_free(&self->adopted);
    self->adopted = found;
}

void adoption_members(host *self, buffer *members) {
    if (self->adopted.size) look_again(self);
    FOR_EACH(adoptee, each, self->adopted) {
        member added = {.process = each->process,
                        .is_adopted = true,
                        .handle = each->handle,
                        .task = each->task};
        buffer_append(members, &added, sizeof added);
    }
}

static void poll_adopted(timer *fired) {
    host *self = OWNER_OF(fired, host, adoption_poll);
    look_again(self);
    if (self->adopted.size) timer_set(self->loop, fired, POLL_INTERVAL, poll_adopted);
}

static bool is_ours(host *self, int pid) {
    bool found = pid == self->pid || pid == getppid();
    buffer members = {0};
    census_take(self, &(selection){0}, &members);
    FOR_EACH(member, each, members) found |= each->process.pid == pid;
    buffer_free(&members);
    return found;
}

/* Returns why the process cannot be adopted, or -1. */
static int examine(host *self, int64_t pid, process *found, buffer *command) {
    if (pid <= 0 || pid > INT32_MAX || !process_read((int)pid, found) ||
        !procfs_read_of(found->pid, "status", command, SIZE_MAX))
        return WIRE_NO_SUCH_PROCESS;
    uint64_t user = procfs_field(buffer_slice(command), "Uid:");
    /* A thread has a folder in /proc too, but a signal to it would reach its whole process. */
    bool is_thread = procfs_field(buffer_slice(command), "Tgid:") != (uint64_t)pid;
    if (is_thread || !procfs_read_of(found->pid, "cmdline", command, LONGEST_COMMAND) ||
        !process_read_again(found, found) || process_is_dead(found))
        return WIRE_NO_SUCH_PROCESS;
    /* Init and the kernel's threads are nobody's, not even root's. */
    if (user != getuid() || pid == 1 || !command->size) return WIRE_NOT_YOURS;
    return is_ours(self, found->pid) ? WIRE_ALREADY_OURS : -1;
}

/* In any other, a pid means some other process. */
static bool is_our_namespace(int64_t inode) {
    struct stat own;
    return !stat("/proc/self/ns/pid", &own) && (int64_t)own.st_ino == inode;
}

void adoption_adopt(host *self, const errand *order) {
    msg_adopt wanted = read_adopt(order->order);
    adoptee added = {.task = wanted.task, .is_first = true};
    buffer command = {0};
    int obstacle = is_our_namespace(wanted.pid_namespace)
                       ? examine(self, wanted.pid, &added.process, &command)
                       : WIRE_OTHER_NAMESPACE;
    host_answer(self, order->number,
                obstacle < 0 ? NEW_ADOPTED(self->index, buffer_slice(&command))
                             : NEW_NOT_ADOPTED(self->index, obstacle));
    buffer_free(&command);
    if (obstacle >= 0) return;
    remember(&self->adopted, added);
    scheduler_attach(self, added.task, added.process.pid);
    if (added.task > self->last_task) self->last_task = added.task;
    /* It may exit, and orphan its children, before the first poll. */
    poll_adopted(&self->adoption_poll);
}
