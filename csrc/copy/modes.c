#include "copy/modes.h"

#include <errno.h>
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { MOST_WARNINGS = 10 };
static const char ACL[] = "system.posix_acl_access";

bool mode_policy_parse(mode_policy *policy, const char *text) {
    if (strcmp(text, "keep") == 0) return policy->keeps_mode = policy->keeps_owner = true;
    char *end;
    policy->cleared = strtoul(text, &end, 8) & ALLPERMS;
    if (*end != ':') return false;
    policy->added = strtoul(end + 1, &end, 8) & ALLPERMS;
    return !*end;
}

bool mode_policy_is_explicit(const mode_policy *policy) {
    return policy->cleared || policy->added;
}

void modes_inherit(const copy_staging *staging, staged_entry *entry, const struct stat *old) {
    entry->old_mode = old->st_mode;
    entry->old_owner = old->st_uid;
    entry->old_group = old->st_gid;
    if (!staging->policy->keeps_mode || !is_file(entry) || !S_ISREG(old->st_mode)) return;
    /* All of a file's names share one mode, which must not open up what another replaces. */
    staged_entry *file = &staging->entries[entry->original];
    file->mode = old->st_mode & (file == entry ? ALLPERMS : file->mode);
}

mode_t modes_wanted(const copy_staging *staging, const staged_entry *entry) {
    return staging->entries[entry->original].mode;
}

/* The calls for attributes take no folder's descriptor, so /proc stands in for it. */
static path_buffer path_through_folder(place *file) {
    path_buffer path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d/%s", place_folder(file->parent),
                   file->name);
    return path;
}

/* Under an ACL, a mode's group bits are only a ceiling. Kept alone, they would be the group's. */
static bool keep_acl(const staged_entry *entry) {
    static char acl[XATTR_SIZE_MAX];
    ssize_t size = lgetxattr(path_through_folder(entry->target).text, ACL, acl, sizeof acl);
    if (size < 0 && errno != ENODATA) return true;
    path_buffer staged = path_through_folder(entry->staged);
    if (size >= 0) return lsetxattr(staged.text, ACL, acl, (size_t)size, 0) == 0;
    return lremovexattr(staged.text, ACL) == 0 || errno == ENODATA;
}

bool modes_apply(const copy_staging *staging, const staged_entry *entry) {
    if (!is_file(entry)) return true;
    mode_t mode = modes_wanted(staging, entry);
    bool replaces = S_ISREG(entry->old_mode);
    if (replaces && staging->policy->keeps_mode && !keep_acl(entry))
        report_warning(staging->reporter, place_path(entry->target).text,
                       "its ACL could not be kept");
    /* Only root can give a file away, but others may be in its group. */
    if (replaces && staging->policy->keeps_owner &&
        !place_set_owner(entry->staged, entry->old_owner, entry->old_group)) {
        mode &= ~SET_ID_BITS;
        if (!place_set_owner(entry->staged, (uid_t)-1, entry->old_group) && mode & S_IRWXG)
            report_warning(staging->reporter, place_path(entry->target).text,
                           "its group could not be kept");
    }
    return place_set_private_mode(entry->staged, mode) || staging_fail(staging, entry);
}

/* Whether users can read the installed file who could not read the one that it replaced. */
static bool is_exposed(const copy_staging *staging, const staged_entry *entry, char *how,
                       size_t size) {
    if (entry->action != ACTION_REPLACE || !is_file(entry) || !S_ISREG(entry->old_mode))
        return false;
    mode_t mode = modes_wanted(staging, entry), old = entry->old_mode & ALLPERMS;
    (void)snprintf(how, size, "mode %03o, was %03o", mode, old);
    if (mode & ~old & (S_IRGRP | S_IROTH)) return true;
    struct stat now;
    if (staging->policy->keeps_owner || !(mode & S_IRGRP) || old & S_IROTH ||
        !place_stat(entry->target, &now))
        return false;
    (void)snprintf(how, size, "group %u, was %u", now.st_gid, entry->old_group);
    return now.st_gid != entry->old_group;
}

void modes_warn(const copy_staging *staging, const staged_entry *root) {
    if (mode_policy_is_explicit(staging->policy)) return;
    char how[48], text[128];
    size_t exposed = 0;
    for (const staged_entry *entry = root; entry < after(root); entry++) {
        if (!is_exposed(staging, entry, how, sizeof how) || ++exposed > MOST_WARNINGS) continue;
        (void)snprintf(text, sizeof text,
                       "more users can read it now (%s); --mode keep prevents that", how);
        report_warning(staging->reporter, place_path(entry->target).text, text);
    }
    if (exposed <= MOST_WARNINGS) return;
    (void)snprintf(text, sizeof text, "the same goes for %zu more of its files",
                   exposed - MOST_WARNINGS);
    report_warning(staging->reporter, place_path(root->target).text, text);
}
