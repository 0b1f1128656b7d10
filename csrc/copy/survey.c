#include "copy/survey.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "copy/compare.h"
#include "copy/modes.h"
#include "copy/resolve.h"

/* NULL if a file, or a folder, may go where this is. */
static const char *clash(mode_t old, bool for_folder) {
    bool is_link = S_ISLNK(old), is_folder = S_ISDIR(old);
    if (for_folder ? is_folder : is_link || S_ISREG(old)) return NULL;
    return is_link      ? "cannot replace a link with a folder"
           : for_folder ? "cannot replace a file with a folder"
           : is_folder  ? "cannot replace a folder with a file"
                        : "cannot replace a pipe, socket or device with a file";
}

bool check_place(place *target, bool for_folder, struct stat *old, const copy_reporter *reporter) {
    const char *cause;
    if (place_stat(target, old)) {
        cause = clash(old->st_mode, for_folder);
    } else {
        *old = (struct stat){0};
        cause = errno == ENOENT ? NULL : strerror(errno);
    }
    return !cause || report_failure(reporter, place_path(target).text, cause);
}

static bool is_up_to_date(const copy_staging *staging, const staged_entry *entry, struct stat old) {
    place *target = entry->target;
    /* A link to an equal file may be SRC itself, seen from another host. */
    if (S_ISLNK(old.st_mode) && entry == &staging->entries[entry->parent]) {
        target = resolve_source(staging->top, place_path(target).text, NULL);
        if (!target || !place_stat(target, &old)) return false;
    }
    /* The original of a copy may have bits that the copy was denied. */
    mode_t compared = ALLPERMS & ~(mode_policy_is_explicit(staging->policy) ? 0 : SET_ID_BITS);
    if (is_file(entry) && (old.st_mode ^ modes_wanted(staging, entry)) & compared) return false;
    return files_are_same(entry->staged, target);
}

static bool decide(const copy_staging *staging, staged_entry *entry) {
    if (entry->kind == RECORD_DROP) return true;
    bool is_folder = entry->kind == RECORD_FOLDER;
    struct stat old;
    if (!check_place(entry->target, is_folder, &old, staging->reporter)) return false;
    if (!old.st_mode && !entry->staged)
        return report_failure(staging->reporter, place_path(entry->target).text,
                              "it was removed during the copy");
    modes_inherit(staging, entry, &old);
    entry->action = !old.st_mode                         ? ACTION_ADD
                    : is_folder                          ? ACTION_MERGE
                    : is_up_to_date(staging, entry, old) ? ACTION_NONE
                                                         : ACTION_REPLACE;
    return true;
}

static bool is_writable(place *folder) {
    int fd = place_folder(folder);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0) return false;
    return faccessat(fd, ".", W_OK, AT_EACCESS) == 0 ||
           (errno == EACCES && folder_can_unlock(folder, &status));
}

bool survey(const copy_staging *staging, staged_entry *first) {
    size_t checked = SIZE_MAX;
    for (staged_entry *entry = first; entry < after(first); entry += stride(entry)) {
        if (!decide(staging, entry)) return false;
        const staged_entry *folder = &staging->entries[entry->parent];
        bool changes_folder = entry->action == ACTION_ADD || entry->action == ACTION_REPLACE;
        if (entry == first || !changes_folder || entry->parent == checked) continue;
        if (!is_writable(folder->target)) return staging_fail(staging, folder);
        checked = entry->parent;
    }
    return true;
}
