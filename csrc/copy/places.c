#include "copy/places.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "copy/report.h"

enum { MOST_OPEN = 32 };

/* The places that have a descriptor, and the two whose descriptors a caller may still be using. */
static place *open_places[MOST_OPEN], *in_use[2];

place *place_child(place *parent, const char *name) {
    size_t length = strlen(name);
    place *self = allocated(calloc(1, sizeof *self + length + 1));
    memcpy(self->name, name, length + 1);
    self->fd = -1;
    if (!parent) return self;
    self->path_length = parent->path_length + 1 + length;
    self->parent = parent;
    self->next = parent->children;
    return parent->children = self;
}

place *place_create_top(void) {
    return place_child(NULL, "");
}

static void close_slot(size_t slot) {
    if (!open_places[slot]) return;
    close(open_places[slot]->fd);
    open_places[slot]->fd = -1;
    open_places[slot] = NULL;
}

static void free_tree(place *self) {
    for (place *child = self->children, *next; child; child = next) {
        next = child->next;
        free_tree(child);
    }
    for (size_t slot = 0; self->fd >= 0 && slot < MOST_OPEN; slot++)
        if (open_places[slot] == self) close_slot(slot);
    for (size_t which = 0; which < 2; which++)
        if (in_use[which] == self) in_use[which] = NULL;
    free(self);
}

void place_destroy(place *self) {
    if (self->parent) {
        place **link = &self->parent->children;
        while (*link != self) link = &(*link)->next;
        *link = self->next;
    }
    free_tree(self);
}

static void spell(const place *self, path_buffer *path) {
    if (self->parent && self->parent->parent) {
        spell(self->parent, path);
        if (strcmp(self->name, "..") == 0)
            path_ascend(path);
        else
            path_descend(path, self->name);
    } else if (*self->name == '/' || !getcwd(path->text, PATH_MAX)) {
        memcpy(path->text, *self->name == '/' ? "/" : ".", 2);
    }
}

path_buffer place_path(const place *self) {
    path_buffer path;
    spell(self, &path);
    return path;
}

static void keep_open(place *self, int fd) {
    static size_t slot;
    do slot = (slot + 1) % MOST_OPEN;
    while (open_places[slot] && (open_places[slot] == in_use[0] || open_places[slot] == in_use[1]));
    close_slot(slot);
    open_places[slot] = self;
    self->fd = fd;
}

static bool is_as_required(const place *self, int fd) {
    struct stat status;
    return !self->required_mode ||
           (fstat(fd, &status) == 0 && status.st_mode == self->required_mode &&
            status.st_uid == self->required_owner);
}

static int open_in(int folder, const place *self, int flags) {
    if (folder == -1) return -1;
    return openat(folder, self->name, flags | O_CLOEXEC | (self->is_followed ? 0 : O_NOFOLLOW),
                  S_IRUSR | S_IWUSR);
}

static int reach(place *self) {
    if (!self->parent) return AT_FDCWD;
    if (self->fd >= 0) return self->fd;
    int fd = open_in(reach(self->parent), self, O_PATH | O_DIRECTORY);
    if (fd < 0) return -1;
    if (!is_as_required(self, fd)) {
        close(fd);
        errno = ESTALE;
        return -1;
    }
    keep_open(self, fd);
    return fd;
}

int place_folder(place *self) {
    if (in_use[0] != self) {
        in_use[1] = in_use[0];
        in_use[0] = self;
    }
    return reach(self);
}

int place_open(place *self, int flags) {
    return open_in(place_folder(self->parent), self, flags);
}

bool place_stat(place *self, struct stat *status) {
    int at = place_folder(self->parent), flags = self->is_followed ? 0 : AT_SYMLINK_NOFOLLOW;
    return at != -1 && fstatat(at, self->name, status, flags) == 0;
}

static int is_listed(const struct dirent *entry) {
    return !is_dot_or_dot_dot(entry->d_name);
}

int place_list(place *self, struct dirent ***entries) {
    int fd = place_folder(self);
    return fd == -1 ? -1 : scandirat(fd, ".", entries, is_listed, alphasort);
}

bool place_read_link(place *self, path_buffer *content) {
    int at = place_folder(self->parent);
    ssize_t length = at == -1 ? -1 : readlinkat(at, self->name, content->text, PATH_MAX);
    if (length >= 0) content->text[length] = '\0';
    return length >= 0;
}

bool place_make_folder(place *self, mode_t mode) {
    int at = place_folder(self->parent);
    return at != -1 && mkdirat(at, self->name, mode) == 0;
}

bool place_make_folders(place *self) {
    if (place_folder(self) != -1) return true;
    return errno == ENOENT && place_make_folders(self->parent) &&
           (place_make_folder(self, ACCESSPERMS) || errno == EEXIST);
}

bool place_make_symlink(place *self, const char *content) {
    int at = place_folder(self->parent);
    return at != -1 && symlinkat(content, at, self->name) == 0;
}

bool place_make_hard_link(place *self, place *original) {
    int from = place_folder(original->parent), to = from == -1 ? -1 : place_folder(self->parent);
    return to != -1 && linkat(from, original->name, to, self->name, 0) == 0;
}

bool place_rename(place *from, place *to, unsigned flags) {
    int old = place_folder(from->parent), new = old == -1 ? -1 : place_folder(to->parent);
    return new != -1 && renameat2(old, from->name, new, to->name, flags) == 0;
}

bool place_unlink(place *self, int flags) {
    int at = place_folder(self->parent);
    return at != -1 && unlinkat(at, self->name, flags) == 0;
}

bool place_set_time(place *self, struct timespec time) {
    const struct timespec times[] = {time, time};
    int at = place_folder(self->parent), flags = self->is_followed ? 0 : AT_SYMLINK_NOFOLLOW;
    return at != -1 && utimensat(at, self->name, times, flags) == 0;
}

bool place_set_owner(place *self, uid_t owner, gid_t group) {
    int at = place_folder(self->parent);
    return at != -1 && fchownat(at, self->name, owner, group, AT_SYMLINK_NOFOLLOW) == 0;
}

bool place_set_private_mode(place *self, mode_t mode) {
    int at = place_folder(self->parent);
    return at != -1 && fchmodat(at, self->name, mode, 0) == 0;
}

bool folder_can_unlock(const place *folder, const struct stat *status) {
    /* A chmod by somebody who is not in the folder's group would clear its setgid bit. */
    return folder->may_unlock && status->st_uid == geteuid() &&
           (!(status->st_mode & S_ISGID) || status->st_gid == getegid() ||
            group_member(status->st_gid));
}

bool folder_unlock(folder_lock *lock) {
    if (errno != EACCES || ++lock->attempts > MAX_ATTEMPTS) return false;
    int fd = place_folder(lock->folder);
    struct stat status;
    bool is_open = fd >= 0 && fstat(fd, &status) == 0 && folder_can_unlock(lock->folder, &status);
    if (is_open && !(status.st_mode & S_IWUSR)) {
        is_open = fchmodat(fd, ".", (status.st_mode & ALLPERMS) | S_IWUSR, 0) == 0;
        lock->is_unlocked |= is_open;
    }
    errno = EACCES;
    return is_open;
}

void folder_relock(const folder_lock *lock) {
    if (!lock->is_unlocked) return;
    int error = errno, fd = place_folder(lock->folder);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 ||
        fchmodat(fd, ".", status.st_mode & ALLPERMS & ~S_IWUSR, 0) < 0)
        report_warning(&(copy_reporter){""}, place_path(lock->folder).text,
                       "it could not be made read-only again");
    errno = error;
}
