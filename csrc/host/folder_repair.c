#include "host/folder_repair.h"
#include "copy/io.h"
#include "host/blocks.h"
#include "host/names.h"
#include "host/task.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FILE "socket"
/* The first is late enough to keep the node file out of the job's start. */
static const double FIRST_CHECK = 0.1, CHECK_INTERVAL = 2;
/* How long a TMPDIR that hangs may hold up tasks, most of which never look at the folder. */
static const double PATIENCE = 2;

bool folder_bind(int fd, const char *folder) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s/" SOCKET_FILE, folder);
    return !bind(fd, (struct sockaddr *)&address, sizeof address) && !listen(fd, SOMAXCONN);
}

static int open_folder(const host *self) {
    return open(self->folder, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Open MPI looks for it under the job's id, as PBS names it. It only ever gets longer, so writing
 * over it disturbs no reader. Returns 0 or errno. */
static int write_node_file(const host *self, int folder) {
    const buffer *text = &self->repair.node_list;
    int fd =
        openat(folder, self->job, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
    if (fd < 0) return errno;
    int error = write_fully(fd, text->data, text->size) ? 0 : errno;
    close(fd);
    return error;
}

/* The chore */

/* TMPDIR may have gone too. Whoever has made it again could swap the folder for another. */
static int make_parents(const host *self) {
    char *path = slice_text(slice_of(self->folder));
    for (char *end = path; (end = strchr(end + 1, '/'));) {
        *end = 0;
        mkdir(path, 0700);
        *end = '/';
    }
    char *last = strrchr(path, '/');
    if (last) last[1] = 0;
    struct stat found;
    int error = stat(path, &found) ? errno : 0;
    free(path);
    if (error || !found.st_uid || found.st_uid == geteuid()) return error;
    return found.st_uid == self->repair.parents_owner ? 0 : EPERM;
}

/* Removes anything else that has the name. */
static bool holds(int folder, const char *name, unsigned kind, struct stat *found) {
    if (fstatat(folder, name, found, AT_SYMLINK_NOFOLLOW)) return false;
    if ((found->st_mode & S_IFMT) == kind && found->st_uid == geteuid()) return true;
    unlinkat(folder, name, 0);
    return false;
}

static int fill_folder(host *self, int folder) {
    folder_repair *repair = &self->repair;
    struct stat found;
    if (fstat(folder, &found)) return errno;
    /* Anyone may take the name while it is free. */
    if (found.st_uid != geteuid()) return EPERM;
    if ((found.st_mode & 0777) != 0700 && chmod(self->folder, 0700)) return errno;
    if (repair->net && !holds(folder, SOCKET_FILE, S_IFSOCK, &found)) {
        repair->has_new_socket = repair->chore.fd && folder_bind(repair->chore.fd, self->folder);
        if (!repair->has_new_socket) return repair->chore.fd ? errno : EMFILE;
    }
    if (holds(folder, self->job, S_IFREG, &found) &&
        (size_t)found.st_size == repair->node_list.size)
        return 0;
    return write_node_file(self, folder);
}

static int repair_folder(host *self) {
    int folder = open_folder(self), error = 0;
    if (folder < 0 && errno == ENOENT) {
        if ((error = make_parents(self))) return error;
        if (mkdir(self->folder, 0700) && errno != EEXIST) return errno;
        folder = open_folder(self);
    }
    if (folder < 0) return errno;
    error = fill_folder(self, folder);
    close(folder);
    return error;
}

static void work(chore *job) {
    host *self = OWNER_OF(job, host, repair.chore);
    self->repair.outcome = repair_folder(self);
    if (job->fd) close(job->fd);
    job->fd = 0;
}

/* In the loop */

static folder_stamp read_stamp(int handle) {
    struct statx found;
    if (!handle ||
        statx(handle, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_CTIME | STATX_NLINK, &found))
        return (folder_stamp){0};
    return (folder_stamp){found.stx_ctime.tv_sec, found.stx_ctime.tv_nsec, found.stx_nlink};
}

/* Renaming a folder above ours leaves the stamp as it was, but the kernel knows the new path.
 * Returns whether that has changed since the last call. */
static bool note_path(folder_repair *repair) {
    char link[32], path[PATH_MAX];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", repair->handle);
    ssize_t size = readlink(link, path, sizeof path - 1);
    if (size < 0) return false;
    path[size] = 0;
    if (slice_is(buffer_slice(&repair->path), path)) return false;
    repair->path.size = 0;
    buffer_append(&repair->path, path, (size_t)size);
    return true;
}

/* Only just after the file system has shown that it answers. */
static void take_handle(host *self) {
    int folder = open_folder(self);
    if (folder < 0) return;
    if (self->repair.handle) close(self->repair.handle);
    self->repair.handle = folder;
    note_path(&self->repair);
}

static void let_tasks_start(timer *patience) {
    timer_cancel(patience);
    pacing_resume(OWNER_OF(patience, host, repair.patience));
}

static void has_worked(chore *job) {
    host *self = OWNER_OF(job, host, repair.chore);
    folder_repair *repair = &self->repair;
    repair->is_busy = false;
    self->file_chores--;
    buffer_free(&repair->node_list);
    repair->error = repair->outcome;
    if (repair->has_new_socket)
        net_listen_instead(repair->net, job->lent);
    else if (job->lent)
        close(job->lent);
    if (!repair->error) {
        /* A repair changes the folder, and so would a cleaner that is still at work: look again. */
        take_handle(self);
        folder_check(self);
    }
    if (!repair->is_busy) let_tasks_start(&repair->patience);
}

static bool list_nodes(host *self) {
    if (names_list_slots(self->settings->names, self->settings->order, &self->repair.node_list))
        return true;
    buffer_free(&self->repair.node_list);
    self->repair.error = EINVAL;
    return false;
}

/* On the spot, like the folder and the socket a moment ago: a thread would slow the first launch.
 */
static void begin(host *self) {
    folder_repair *repair = &self->repair;
    repair->has_begun = true;
    take_handle(self);
    struct stat found;
    if (!repair->handle || fstat(repair->handle, &found) || found.st_uid != geteuid()) {
        repair->is_due = true;
    } else if (list_nodes(self)) {
        repair->is_due = write_node_file(self, repair->handle) ||
                         (repair->net && faccessat(repair->handle, SOCKET_FILE, F_OK, 0));
        buffer_free(&repair->node_list);
        repair->stamp = read_stamp(repair->handle);
        if (!fstatat(repair->handle, "..", &found, 0)) repair->parents_owner = found.st_uid;
    }
}

void folder_check(host *self) {
    folder_repair *repair = &self->repair;
    if (repair->is_busy || self->is_shutting_down) return;
    if (!repair->has_begun) begin(self);
    folder_stamp now = read_stamp(repair->handle);
    if (!repair->is_due && !repair->error && !memcmp(&now, &repair->stamp, sizeof now)) return;
    if (!list_nodes(self)) return;
    int spare = repair->net ? socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0) : 0;
    repair->chore = (chore){.work = work, .done = has_worked, .lent = spare > 0 ? spare : 0};
    repair->stamp = now;
    repair->is_due = repair->has_new_socket = false;
    repair->is_busy = true;
    self->file_chores++;
    if (!timer_is_set(&repair->patience))
        timer_set(self->loop, &repair->patience, PATIENCE, let_tasks_start);
    offload(&self->offloader, &repair->chore);
}

static void check_in_time(timer *fired) {
    host *self = OWNER_OF(fired, host, repair.next_check);
    if (self->repair.handle && note_path(&self->repair)) self->repair.is_due = true;
    folder_check(self);
    timer_set(self->loop, fired, CHECK_INTERVAL, check_in_time);
}

void folder_watch(host *self, net *links) {
    self->repair.net = links;
    timer_set(self->loop, &self->repair.next_check, FIRST_CHECK, check_in_time);
}
