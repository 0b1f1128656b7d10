#include "copy/resolve.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { MOST_LINKS = 40 };
#define ANYBODY ((uid_t)-1)

typedef struct {
    place *top;
    bool is_destination;
    int links;
    /* If the failure is a link's fault. Otherwise errno has it. */
    place *bad_link, *bad_target;
} resolver;

static bool is_sudo_caller(const char *variable, unsigned id) {
    const char *caller = geteuid() == 0 ? getenv(variable) : NULL;
    return caller && strtoul(caller, NULL, 10) == id;
}

static bool is_trusted(uid_t user) {
    return user == 0 || user == geteuid() || is_sudo_caller("SUDO_UID", user);
}

static bool is_shared(const struct stat *folder) {
    bool has_other_group = folder->st_gid != 0 && !is_sudo_caller("SUDO_GID", folder->st_gid);
    return !(folder->st_mode & S_ISVTX) &&
           folder->st_mode & (S_IWOTH | (has_other_group ? S_IWGRP : 0));
}

/* Who may have put the link where it is. */
static uid_t author(place *link, uid_t owner) {
    if (!is_trusted(owner) || geteuid() != 0) return owner;
    struct stat folder;
    if (fstat(place_folder(link->parent), &folder) < 0) return ANYBODY;
    if (!is_trusted(folder.st_uid)) return folder.st_uid;
    return is_shared(&folder) ? ANYBODY : owner;
}

static bool may_follow(uid_t author, const struct stat *target) {
    if (is_trusted(author)) return true;
    return geteuid() == 0 ? target->st_uid == author : target->st_uid != geteuid();
}

static place *walk(resolver *self, place *start, const char *path, bool may_be_missing);

/* `fd` is the link itself, so that its owner and its content are those of one link. */
static place *follow(resolver *self, place *link, int fd, uid_t owner) {
    struct statfs file_system;
    struct stat status;
    if (fstatfs(fd, &file_system) == 0 && file_system.f_type == PROC_SUPER_MAGIC) {
        link->is_followed = true;
        /* A file that is to be replaced needs its real folder. */
        if (!self->is_destination || place_folder(link) != -1) return link;
        link->is_followed = false;
    }
    if (++self->links > MOST_LINKS) {
        errno = ELOOP;
        return NULL;
    }
    path_buffer content = {""};
    if (readlinkat(fd, "", content.text, PATH_MAX) < 0) return NULL;
    place *target = walk(self, link->parent, content.text, false);
    if (!target || !place_stat(target, &status)) {
        if (errno == ENOENT && !self->bad_link) self->bad_link = link;
        return NULL;
    }
    if (may_follow(author(link, owner), &status)) return target;
    self->bad_link = link;
    self->bad_target = target;
    return NULL;
}

static place *step(resolver *self, place *folder, const char *name, bool may_be_missing) {
    if (place_folder(folder) == -1 && !(errno == ENOENT && may_be_missing)) return NULL;
    if (strcmp(name, ".") == 0) return folder;
    bool knows_parent =
        folder->parent->parent && !folder->is_followed && strcmp(folder->name, "..") != 0;
    if (strcmp(name, "..") == 0 && knows_parent) return folder->parent;
    place *next = place_child(folder, name);
    if (next->path_length >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return NULL;
    }
    if (place_folder(next) != -1 || (errno == ENOENT && may_be_missing)) return next;
    int fd = place_open(next, O_PATH);
    if (fd < 0) return NULL;
    struct stat status;
    if (fstat(fd, &status) < 0)
        next = NULL;
    else if (S_ISLNK(status.st_mode))
        next = follow(self, next, fd, status.st_uid);
    close(fd);
    return next;
}

static place *walk(resolver *self, place *start, const char *path, bool may_be_missing) {
    size_t length = strlen(path);
    if (!length || length >= PATH_MAX) {
        errno = length ? ENAMETOOLONG : ENOENT;
        return NULL;
    }
    place *current = *path == '/' ? place_child(self->top, "/") : start;
    path_buffer names = path_concat(path, "");
    char *position = NULL;
    for (char *name = strtok_r(names.text, "/", &position); name && current;
         name = strtok_r(NULL, "/", &position))
        current = step(self, current, name, may_be_missing);
    return current && path[length - 1] == '/' ? step(self, current, ".", may_be_missing) : current;
}

static void explain(const resolver *self, const char *path, const copy_reporter *reporter) {
    if (!self->bad_link) {
        report_errno(reporter, path);
        return;
    }
    path_buffer cause = {"is a link that leads nowhere"};
    if (self->bad_target)
        cause = path_concat("another user could have put this link here; if you mean its target, "
                            "name that: ",
                            place_path(self->bad_target).text);
    report_failure(reporter, place_path(self->bad_link).text, cause.text);
}

static place *resolve(resolver *self, const char *path, const copy_reporter *reporter) {
    place *found = walk(self, place_child(self->top, "."), path, self->is_destination);
    if (!found && reporter) explain(self, path, reporter);
    return found;
}

place *resolve_source(place *top, const char *path, const copy_reporter *reporter) {
    return resolve(&(resolver){.top = top}, path, reporter);
}

place *resolve_destination(place *top, const char *path, const copy_reporter *reporter) {
    return resolve(&(resolver){.top = top, .is_destination = true}, path, reporter);
}
