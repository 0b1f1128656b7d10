#include "host/descent.h"
#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* The same on every architecture that we run on, and missing from the headers of old systems. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_send_signal 424
#define SYS_pidfd_open 434
#endif

enum { MOST_PIDS = 1 << 22 };
/* A hidden process's children are sought in its own block of this many pids, and in the next. To
 * try them all could take the loop a second. */
enum { PIDS_TRIED = 1 << 16 };

/* The first version of Linux 6.13's struct pidfd_info, and the call that fills it. */
typedef struct {
    uint64_t mask, cgroup;
    uint32_t pid, thread_group, ppid, others[9];
} handle_info;
#define GET_HANDLE_INFO _IOWR(0xff, 11, handle_info)

typedef struct {
    int pid, ppid;
} kinship;

typedef struct {
    buffer *found;
    buffer text, pids;
    buffer everyone; /* of process, read once a parent's children are not listed */
    buffer kinships;
    bool has_tried[MOST_PIDS / PIDS_TRIED];
} search;

static bool has_child(idtype_t kind, int id) {
    siginfo_t child;
    return !waitid(kind, id, &child, WEXITED | WNOHANG | WNOWAIT | __WALL);
}

static void search_free(search *self) {
    buffer_free(&self->text);
    buffer_free(&self->pids);
    buffer_free(&self->kinships);
    buffer_free(&self->everyone);
}

static void list_children_of_thread(search *self, int pid, int thread) {
    char name[48];
    (void)snprintf(name, sizeof name, "task/%d/children", thread);
    if (!procfs_read_of(pid, name, &self->text, SIZE_MAX)) return;
    slice listed = buffer_slice(&self->text);
    for (int each; procfs_next_pid(&listed, &each);) buffer_append(&self->pids, &each, sizeof each);
}

static int next_number(DIR *folder) {
    for (struct dirent *entry; (entry = readdir(folder));) {
        int number = (int)strtol(entry->d_name, NULL, 10);
        if (number > 0) return number;
    }
    return 0;
}

/* Replaces `pids`. The kernel lists hidden children too, in the order in which they came. */
static void list_children(search *self, const process *parent) {
    self->pids.size = 0;
    if (parent->threads <= 1) {
        list_children_of_thread(self, parent->pid, parent->pid);
        return;
    }
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/task", parent->pid);
    DIR *threads = opendir(path);
    if (!threads) return;
    for (int each; (each = next_number(threads));) list_children_of_thread(self, parent->pid, each);
    closedir(threads);
}

bool handle_has_exited(int handle) {
    return poll(&(struct pollfd){handle, POLLIN, 0}, 1, 0) > 0;
}

void process_hide(process *self) {
    int handle = (int)syscall(SYS_pidfd_open, self->pid, 0);
    *self = (process){.pid = self->pid,
                      .ppid = self->ppid,
                      .group = getpgid(self->pid),
                      .session = getsid(self->pid),
                      .state = handle >= 0 && handle_has_exited(handle) ? 'Z' : '?',
                      .is_hidden = true,
                      .handled = UINT32_MAX,
                      .start = self->start,
                      .name = "hidden by /proc"};
    if (handle >= 0) close(handle);
}

static bool read_child(int pid, const process *parent, process *into) {
    if (process_read(pid, into)) return into->ppid == parent->pid;
    *into = (process){.pid = pid, .ppid = parent->pid, .start = parent->start};
    process_hide(into);
    return into->session >= 0;
}

static void add_listed_children(search *self, const process *parent) {
    list_children(self, parent);
    member child = {0};
    FOR_EACH(int, pid, self->pids) {
        if (read_child(*pid, parent, &child.process))
            buffer_append(self->found, &child, sizeof child);
    }
}

/* Without /proc. Returns 0 if there is no such process, and -1 if the kernel does not tell. */
static int parent_of(int pid) {
    int handle = (int)syscall(SYS_pidfd_open, pid, 0);
    if (handle < 0) return errno == ENOSYS || errno == EPERM ? -1 : 0;
    handle_info info = {0};
    int ppid = !ioctl(handle, GET_HANDLE_INFO, &info) ? (int)info.ppid : errno == ESRCH ? 0 : -1;
    close(handle);
    return ppid;
}

/* A hidden process has no start time to check, so it must still be its parent's child. */
static bool find_again(const process *known, process *into) {
    if (!known->is_hidden) return process_read_again(known, into);
    process parent = {.pid = known->ppid, .start = known->start};
    if (!process_read_again(&parent, &parent))
        return parent_of(known->pid) == known->ppid && read_child(known->pid, &parent, into);
    search self = {0};
    list_children(&self, &parent);
    bool is_listed = false;
    FOR_EACH(int, pid, self.pids) is_listed |= *pid == known->pid;
    search_free(&self);
    return is_listed && read_child(known->pid, &parent, into);
}

static void read_everyone(buffer *everyone) {
    DIR *proc = opendir("/proc");
    if (!proc) return;
    process each;
    for (int pid; (pid = next_number(proc));)
        if (process_read(pid, &each)) buffer_append(everyone, &each, sizeof each);
    closedir(proc);
}

static void add_scanned_children(search *self, const process *parent) {
    if (!self->everyone.size) read_everyone(&self->everyone);
    FOR_EACH(process, other, self->everyone) {
        if (other->ppid == parent->pid && other->start >= parent->start)
            buffer_append(self->found, &(member){.process = *other}, sizeof(member));
    }
}

static int read_number(search *self, const char *path, int otherwise) {
    if (procfs_read(path, &self->text, SIZE_MAX))
        procfs_next_pid(&(slice){self->text.data, self->text.size}, &otherwise);
    return otherwise;
}

static void try_pids(search *self, int block, int end) {
    if (block >= MOST_PIDS / PIDS_TRIED || self->has_tried[block]) return;
    self->has_tried[block] = true;
    for (int pid = block * PIDS_TRIED; pid < (block + 1) * PIDS_TRIED && pid < end; pid++)
        if (pid && getsid(pid) >= 0)
            buffer_append(&self->kinships, &(kinship){pid, parent_of(pid)}, sizeof(kinship));
}

/* Neither has a folder in /proc, but pids are given out in turn. */
static void add_hidden_children(search *self, const process *parent) {
    if (parent_of(parent->pid) <= 0) return;
    int end = read_number(self, "/proc/sys/kernel/pid_max", MOST_PIDS);
    int block = parent->pid / PIDS_TRIED;
    try_pids(self, block, end);
    try_pids(self, (block + 1) * PIDS_TRIED < end ? block + 1 : 0, end);
    member child = {0};
    FOR_EACH(kinship, each, self->kinships) {
        if (each->ppid == parent->pid && read_child(each->pid, parent, &child.process) &&
            child.process.is_hidden)
            buffer_append(self->found, &child, sizeof child);
    }
}

/* Without the kernel's list, the only way to find these is to ask about every pid. */
static void add_own_hidden_children(search *self, const process *own) {
    if (!access("/proc/1/stat", R_OK)) return;
    int end = read_number(self, "/proc/sys/kernel/pid_max", MOST_PIDS);
    member child = {0};
    for (int pid = 2; pid < end; pid++)
        if (has_child(P_PID, pid) && read_child(pid, own, &child.process) &&
            child.process.is_hidden)
            buffer_append(self->found, &child, sizeof child);
}

static bool kernel_lists_children(void) {
    static bool is_known, does;
    if (!is_known) does = !access("/proc/thread-self/children", R_OK);
    is_known = true;
    return does;
}

static void walk(const process *root, bool is_us, buffer *found) {
    search self = {.found = found};
    member parent = {.process = *root};
    for (size_t next = COUNT_OF(member, *found), place = SIZE_MAX;; place = next++) {
        size_t before = COUNT_OF(member, *found);
        bool is_ours = is_us && place == SIZE_MAX;
        bool is_listed = kernel_lists_children() && !parent.process.is_hidden;
        (is_listed ? add_listed_children : add_scanned_children)(&self, &parent.process);
        if (is_ours && !is_listed) add_own_hidden_children(&self, root);
        if (parent.process.is_hidden) add_hidden_children(&self, &parent.process);
        /* If the parent's pid has passed to a stranger, those were the stranger's children. */
        process again;
        if (COUNT_OF(member, *found) > before && !is_ours && !parent.is_child &&
            !find_again(&parent.process, &again))
            found->size = before * sizeof parent;
        member *all = (member *)found->data;
        for (size_t i = before; i < COUNT_OF(member, *found); i++) {
            all[i].parent = place == SIZE_MAX ? -1 : (int)place;
            all[i].is_child = is_ours;
        }
        if (next >= COUNT_OF(member, *found)) break;
        parent = all[next];
    }
    search_free(&self);
}

void descendants_of(const process *root, buffer *found) {
    walk(root, false, found);
}

/* Only our first thread starts processes, and the kernel gives it the orphans too. */
void own_descendants(buffer *found) {
    walk(&(process){.pid = getpid(), .threads = 1}, true, found);
}

bool has_children(void) {
    return has_child(P_ALL, 0);
}

/* A descendant that has left the groups which we and our session began with is in one that a
 * descendant made, so its whole group descends from us. */
int member_group(const member *self) {
    int group = self->process.group;
    return !self->is_adopted && group > 1 && group != getpgrp() && group != getsid(0) ? group : 0;
}

int process_open(const process *known) {
    /* Opened before the check, a pidfd cannot come to mean another process after it. */
    int handle = (int)syscall(SYS_pidfd_open, known->pid, 0);
    process again;
    if (handle < 0 || find_again(known, &again)) return handle;
    close(handle);
    errno = ESRCH;
    return -1;
}

static int handle_signal(int handle, int signal) {
    return syscall(SYS_pidfd_send_signal, handle, signal, NULL, 0) ? errno : 0;
}

int member_signal(const member *self, int signal, bool with_group) {
    int pid = self->process.pid;
    if (pid <= 1 || pid == getpid()) return EINVAL;
    if (self->handle) return handle_signal(self->handle, signal);
    member now = *self;
    int handle = self->is_child || with_group ? -1 : process_open(&self->process);
    if (handle >= 0) {
        int error = handle_signal(handle, signal);
        close(handle);
        return error;
    }
    if (!self->is_child && !find_again(&self->process, &now.process)) return ESRCH;
    int group = with_group ? member_group(&now) : 0;
    return kill(group ? -group : pid, signal) ? errno : 0;
}

bool member_is_foreign(const member *self) {
    return self->process.pid > 1 && kill(self->process.pid, 0) && errno == EPERM;
}
