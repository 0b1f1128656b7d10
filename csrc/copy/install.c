#include "copy/install.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "copy/compare.h"
#include "copy/modes.h"
#include "copy/scratch.h"
#include "copy/survey.h"

static bool move(place *from, place *to, unsigned flags) {
    folder_lock lock = {.folder = to->parent};
    bool is_moved;
    while (!(is_moved = place_rename(from, to, flags)) && folder_unlock(&lock)) continue;
    folder_relock(&lock);
    return is_moved;
}

/* A plain rename would replace an empty folder. */
static bool move_if_free(place *from, place *to) {
    if (move(from, to, RENAME_NOREPLACE)) return true;
    if (errno != EINVAL && errno != ENOSYS) return false;
    /* NFS, among others, lacks that flag. */
    struct stat status;
    return !place_stat(to, &status) && move(from, to, 0);
}

/* As under cp, a new folder keeps the setgid bit that it has inherited. */
static bool set_folder_mode(place *staged, mode_t mode) {
    struct stat status;
    return place_stat(staged, &status) &&
           place_set_private_mode(staged, mode | (status.st_mode & S_ISGID));
}

/* Gives all in a new folder their modes and times, from the leaves up, as a mode may shut us out.
 * The folder itself stays open to us, since only one that we can write can be moved. */
static bool seal(const copy_staging *staging, const staged_entry *folder) {
    for (size_t index = folder->size; index--;) {
        const staged_entry *entry = folder + index;
        if (!modes_apply(staging, entry)) return false;
        if (entry->kind != RECORD_FOLDER) continue;
        if (!place_set_time(entry->staged, entry->mtime) ||
            !set_folder_mode(entry->staged, entry->mode | (index ? 0 : S_IRWXU)))
            return staging_fail(staging, entry);
    }
    return true;
}

static bool unseal(const copy_staging *staging, const staged_entry *folder) {
    for (const staged_entry *entry = folder; entry < after(folder); entry++)
        if (entry->kind == RECORD_FOLDER && !set_folder_mode(entry->staged, S_IRWXU))
            return staging_fail(staging, entry);
    return true;
}

/* Takes back what `seal` added. Others can reach the folder by now, hence the descriptor. */
static bool finish_mode(int fd, mode_t mode) {
    struct stat status;
    mode_t added = S_IRWXU & ~mode;
    return !added ||
           (fstat(fd, &status) == 0 && fchmod(fd, status.st_mode & ALLPERMS & ~added) == 0);
}

/* If another host has made the folder since the survey, its action becomes ACTION_MERGE. */
static bool add_folder(const copy_staging *staging, staged_entry *folder) {
    if (!seal(staging, folder)) return false;
    int fd = place_open(folder->staged, O_RDONLY | O_DIRECTORY);
    if (fd < 0) return staging_fail(staging, folder);
    bool is_moved = move_if_free(folder->staged, folder->target);
    bool is_done = is_moved && finish_mode(fd, folder->mode);
    int error = errno;
    close(fd);
    if (is_done) return true;
    struct stat status;
    if (!is_moved && place_stat(folder->target, &status)) {
        if (!unseal(staging, folder) || !survey(staging, folder)) return false;
        if (folder->action == ACTION_MERGE) return true;
    }
    errno = error;
    return staging_fail(staging, folder);
}

static bool put_file(const copy_staging *staging, const staged_entry *entry) {
    return modes_apply(staging, entry) &&
           (move(entry->staged, entry->target, 0) || staging_fail(staging, entry));
}

static bool carry_out(const copy_staging *staging, staged_entry *entry) {
    if (entry->action == ACTION_NONE || entry->action == ACTION_MERGE) return true;
    return entry->kind == RECORD_FOLDER ? add_folder(staging, entry) : put_file(staging, entry);
}

static bool is_twin(place *one, place *other, const struct stat *others) {
    struct stat status;
    return place_stat(one, &status) && status.st_mode == others->st_mode &&
           status.st_uid == others->st_uid && status.st_gid == others->st_gid &&
           files_are_same(one, other);
}

/* Makes a hard link share its file's inode again. The two names may have come from different
 * copies: an earlier one, or another host's. */
static bool rejoin(const copy_staging *staging, const staged_entry *entry) {
    place *original = staging->entries[entry->original].target;
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        struct stat one, other;
        if (!place_stat(original, &one) || !place_stat(entry->target, &other) ||
            one.st_dev != other.st_dev || one.st_ino == other.st_ino)
            break;
        place *link = scratch_item(entry->target->parent);
        if (!link || !place_make_hard_link(link, original)) {
            if (errno == ENOENT) continue; /* Another host replaced it just then. */
            break;                         /* There are no hard links here. */
        }
        /* Somebody else may have put another file under the first name. */
        if (!is_twin(link, entry->target, &other)) break;
        if (!move(link, entry->target, 0)) return staging_fail(staging, entry);
    }
    return true;
}

static bool install_source(const copy_staging *staging, staged_entry *root) {
    if (root->kind == RECORD_DROP || root->is_source) return true;
    if (!survey(staging, root)) return false;
    if (!place_make_folders(root->target->parent)) return staging_fail(staging, root);
    for (staged_entry *entry = root; entry < after(root); entry += stride(entry))
        if (!carry_out(staging, entry)) return false;
    for (const staged_entry *entry = root; entry < after(root); entry++)
        if (entry->kind == RECORD_HARD_LINK && &staging->entries[entry->original] > root &&
            !rejoin(staging, entry))
            return false;
    if (root->action == ACTION_REPLACE && S_ISLNK(root->old_mode))
        report_warning(staging->reporter, place_path(root->target).text,
                       "this link was replaced; to write its target, name the link as DEST");
    modes_warn(staging, root);
    return true;
}

/* Where we may: another user's folder keeps the time that it has. */
static void set_folder_times(const staged_entry *root) {
    for (const staged_entry *entry = root; entry < after(root); entry++) {
        const struct timespec times[] = {entry->mtime, entry->mtime};
        int fd = entry->kind == RECORD_FOLDER ? place_folder(entry->target) : -1;
        if (fd >= 0) utimensat(fd, ".", times, 0);
    }
}

bool install_staging(copy_staging *staging) {
    bool is_installed = true;
    for (size_t index = 0; index < staging->count; index += staging->entries[index].size) {
        staged_entry *root = &staging->entries[index];
        if (install_source(staging, root)) continue;
        root->action = ACTION_NONE;
        is_installed = false;
    }
    /* Removing scratch changes the time of the folder that held it. */
    scratch_clear(staging->top);
    for (size_t index = 0; index < staging->count; index += staging->entries[index].size)
        if (staging->entries[index].action != ACTION_NONE)
            set_folder_times(&staging->entries[index]);
    return is_installed;
}
