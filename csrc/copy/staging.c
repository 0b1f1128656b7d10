#include "copy/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "copy/io.h"
#include "copy/scratch.h"

void staging_init(copy_staging *self, const mode_policy *policy, const copy_reporter *reporter) {
    *self =
        (copy_staging){.top = place_create_top(), .fd = -1, .policy = policy, .reporter = reporter};
}

void staging_destroy(copy_staging *self) {
    if (self->fd >= 0) close(self->fd);
    scratch_clear(self->top);
    place_destroy(self->top);
    free(self->entries);
}

bool staging_fail(const copy_staging *self, const staged_entry *entry) {
    int error = errno;
    return report_failure(self->reporter, place_path(entry->target).text, strerror(error));
}

static staged_entry *add_entry(copy_staging *self, const archive_record *record, place *target) {
    if (self->count == self->capacity) {
        self->capacity = 2 * self->capacity + 1;
        self->entries =
            allocated(reallocarray(self->entries, self->capacity, sizeof(staged_entry)));
    }
    self->entries[self->count] = (staged_entry){
        .kind = record->kind,
        .target = target,
        .mode = record->mode,
        .mtime = record->mtime,
        .parent = self->open_folder,
        .original = self->count,
        .size = 1,
    };
    return &self->entries[self->count++];
}

static bool is_root(const copy_staging *self, const staged_entry *entry) {
    return entry == &self->entries[entry->parent];
}

static bool is_in_new_folder(const copy_staging *self, const staged_entry *entry) {
    return !is_root(self, entry) && self->entries[entry->parent].staged;
}

/* DEST's missing parents are made only at the end, so that a failure leaves none. */
static place *home_of(const copy_staging *self, const staged_entry *entry) {
    place *folder = entry->target->parent;
    while (is_root(self, entry) && place_folder(folder) == -1 && errno == ENOENT)
        folder = folder->parent;
    return folder;
}

/* Chooses where the entry waits. */
static bool stage(const copy_staging *self, staged_entry *entry) {
    entry->staged = is_in_new_folder(self, entry)
                        ? place_child(self->entries[entry->parent].staged, entry->target->name)
                        : scratch_item(home_of(self, entry));
    if (entry->staged || (errno != EACCES && errno != EROFS)) return entry->staged != NULL;
    /* A folder that we cannot write is no obstacle if it turns out to need no change. */
    int error = errno;
    for (const staged_entry *above = entry; !entry->staged && !is_root(self, above);) {
        above = &self->entries[above->parent];
        entry->staged = scratch_item(home_of(self, above));
    }
    errno = error;
    return entry->staged != NULL;
}

static bool create_file(copy_staging *self, staged_entry *entry) {
    self->has_holes = false;
    /* Where the file system allows, a lone file has no name yet: even SIGKILL leaves nothing. */
    if (!entry->staged && is_root(self, entry) && path_is_folder("/proc/self/fd")) {
        self->fd = openat(place_folder(home_of(self, entry)), ".", O_WRONLY | O_TMPFILE | O_CLOEXEC,
                          S_IRUSR | S_IWUSR);
        if (self->fd >= 0) return true;
    }
    if (entry->staged || stage(self, entry))
        self->fd = place_open(entry->staged, O_WRONLY | O_CREAT | O_EXCL);
    return self->fd >= 0;
}

static bool name_file(const copy_staging *self, staged_entry *entry) {
    char nameless[32];
    (void)snprintf(nameless, sizeof nameless, "/proc/self/fd/%d", self->fd);
    int folder = stage(self, entry) ? place_folder(entry->staged->parent) : -1;
    return folder != -1 &&
           linkat(AT_FDCWD, nameless, folder, entry->staged->name, AT_SYMLINK_FOLLOW) == 0;
}

static bool close_file(copy_staging *self) {
    int fd = self->fd;
    self->fd = -1;
    return close(fd) == 0;
}

static bool complete_file(copy_staging *self, staged_entry *entry) {
    const struct timespec times[] = {entry->mtime, entry->mtime};
    if (self->has_holes && ftruncate(self->fd, lseek(self->fd, 0, SEEK_CUR)) < 0) return false;
    return futimens(self->fd, times) == 0 && (entry->staged || name_file(self, entry)) &&
           close_file(self);
}

/* For a file system that has no hard links, or no more for this file, or is another one. */
static bool duplicate(copy_staging *self, place *original, staged_entry *entry) {
    int source = place_open(original, O_RDONLY);
    if (source < 0) return false;
    ssize_t sent = create_file(self, entry) ? 1 : -1;
    while (sent > 0) sent = sendfile(self->fd, source, NULL, 1 << 30);
    close(source);
    return sent == 0 && complete_file(self, entry);
}

static bool add_hard_link(copy_staging *self, staged_entry *entry, uint64_t number) {
    errno = EINVAL;
    if (number >= self->count || self->entries[number].kind != RECORD_FILE) return false;
    const staged_entry *original = &self->entries[number];
    entry->original = number;
    entry->mtime = original->mtime;
    return stage(self, entry) && (place_make_hard_link(entry->staged, original->staged) ||
                                  duplicate(self, original->staged, entry));
}

static bool add_folder(copy_staging *self, staged_entry *entry) {
    self->open_folder = self->count - 1;
    entry->target->may_unlock = true;
    if (!entry->is_source && !is_in_new_folder(self, entry) && place_folder(entry->target) != -1)
        return true;
    return stage(self, entry) && place_make_folder(entry->staged, S_IRWXU);
}

static bool add_named(copy_staging *self, staged_entry *entry, const archive_record *record) {
    /* No sender sends a scratch name, through which an archive could change what is staged. */
    if (entry->target->path_length >= PATH_MAX || is_scratch_name(entry->target->name)) {
        errno = entry->target->path_length >= PATH_MAX ? ENAMETOOLONG : EINVAL;
        return false;
    }
    switch (record->kind) {
    case RECORD_FOLDER:
        return add_folder(self, entry);
    case RECORD_SYMLINK:
        return stage(self, entry) && place_make_symlink(entry->staged, record->content) &&
               place_set_time(entry->staged, entry->mtime);
    case RECORD_HARD_LINK:
        return add_hard_link(self, entry, record->size);
    default:
        entry->mode = (entry->mode & ~SET_ID_BITS & ~self->policy->cleared) | self->policy->added;
        return create_file(self, entry);
    }
}

static bool continue_file(copy_staging *self, const archive_record *record) {
    staged_entry *entry = &self->entries[self->count - 1];
    switch (record->kind) {
    case RECORD_DATA:
        return write_fully(self->fd, record->content, record->size);
    case RECORD_HOLE:
        self->has_holes = true;
        return lseek(self->fd, (off_t)record->size, SEEK_CUR) >= 0;
    case RECORD_DROP:
        entry->kind = RECORD_DROP;
        return close_file(self) && (!entry->staged || place_unlink(entry->staged, 0));
    default:
        return complete_file(self, entry);
    }
}

bool staging_begin(copy_staging *self, const archive_record *root, place *target, bool is_source) {
    self->open_folder = self->count;
    staged_entry *entry = add_entry(self, root, target);
    entry->is_source = is_source;
    return add_named(self, entry, root) || staging_fail(self, entry);
}

bool staging_add(copy_staging *self, const archive_record *record) {
    if (self->fd >= 0)
        return continue_file(self, record) || staging_fail(self, &self->entries[self->count - 1]);
    staged_entry *folder = &self->entries[self->open_folder];
    if (record->kind == RECORD_END) {
        folder->size = self->count - self->open_folder;
        self->open_folder = folder->parent;
        return true;
    }
    staged_entry *entry = add_entry(self, record, place_child(folder->target, record->name));
    return add_named(self, entry, record) || staging_fail(self, entry);
}
