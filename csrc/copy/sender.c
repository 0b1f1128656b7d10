#include "copy/sender.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "copy/expand.h"
#include "copy/identity.h"
#include "copy/packer.h"
#include "copy/resolve.h"
#include "copy/scratch.h"

typedef struct {
    dev_t device;
    ino_t inode;
    uint64_t number; /* as RECORD_HARD_LINK has it */
} linked_file;

typedef struct {
    bool has_failed;
    void *root_names;   /* a tsearch tree of those that are taken */
    void *linked_files; /* one of those sent that have other names too */
    uint64_t named_records;
    /* About the source that is being read. */
    path_buffer path; /* of its current item */
    bool is_at_root;
    archive_record origin;
    /* These two are here to keep them off the stack of a deep recursion. */
    path_marks marks;
    path_buffer link_target;
    archive_packer packer;
} sender;

static void leave_out(sender *self, const char *cause) {
    report_failure(&(copy_reporter){""}, self->path.text, cause);
    self->has_failed = true;
}

/* Completes a record, which the caller adds next. A source's ORIGIN waits until now, when it is
 * known to be readable. */
static archive_record begin_named(sender *self, archive_record record, const struct stat *status) {
    if (self->is_at_root) packer_add(&self->packer, self->origin);
    self->is_at_root = false;
    self->named_records++;
    record.mode = status->st_mode & ALLPERMS;
    record.mtime = status->st_mtim;
    return record;
}

static void add_named(sender *self, archive_record record, const struct stat *status) {
    packer_add(&self->packer, begin_named(self, record, status));
}

static int compare_files(const void *left, const void *right) {
    const linked_file *one = left, *other = right;
    if (one->device != other->device) return one->device < other->device ? -1 : 1;
    return (one->inode > other->inode) - (one->inode < other->inode);
}

static void add_open_file(sender *self, const char *name, int fd, const struct stat *status) {
    linked_file file = {status->st_dev, status->st_ino, self->named_records};
    bool is_linked = status->st_nlink > 1;
    linked_file **sent = is_linked ? tfind(&file, &self->linked_files, compare_files) : NULL;
    if (sent) {
        archive_record link = {.kind = RECORD_HARD_LINK, .name = name, .size = (*sent)->number};
        add_named(self, link, status);
        return;
    }
    archive_record record = begin_named(self, (archive_record){.name = name}, status);
    const char *failure = packer_add_file(&self->packer, record, fd, status);
    if (failure) {
        leave_out(self, failure);
    } else if (is_linked) {
        linked_file *kept = allocated(malloc(sizeof file));
        *kept = file;
        allocated(tsearch(kept, &self->linked_files, compare_files));
    }
}

static void add_file(sender *self, place *file, const char *name) {
    /* Since we looked, the file may have become a pipe, which would block. */
    int fd = place_open(file, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        leave_out(self, strerror(errno));
    else if (!S_ISREG(status.st_mode))
        leave_out(self, "it was replaced while it was read");
    else
        add_open_file(self, name, fd, &status);
    if (fd >= 0) close(fd);
}

static void add_symlink(sender *self, place *link, const char *name, const struct stat *status) {
    if (!place_read_link(link, &self->link_target)) {
        leave_out(self, strerror(errno));
        return;
    }
    const char *target = self->link_target.text;
    archive_record record = {
        .kind = RECORD_SYMLINK, .name = name, .size = strlen(target), .content = target};
    add_named(self, record, status);
}

static void add_item(sender *self, place *item, const char *name);

static void add_child(sender *self, place *folder, const char *name) {
    size_t length = path_descend(&self->path, name);
    place *child = place_child(folder, name);
    add_item(self, child, name);
    place_destroy(child);
    self->path.text[length] = '\0';
}

static void add_folder(sender *self, place *folder, const char *name, const struct stat *status) {
    struct dirent **entries;
    int count = place_list(folder, &entries);
    if (count < 0) {
        leave_out(self, strerror(errno));
        return;
    }
    add_named(self, (archive_record){.kind = RECORD_FOLDER, .name = name}, status);
    for (int index = 0; index < count; index++) {
        /* Without scratch, or a DEST inside SRC would feed itself. */
        if (!is_scratch_name(entries[index]->d_name))
            add_child(self, folder, entries[index]->d_name);
        free(entries[index]);
    }
    free(entries);
    packer_add(&self->packer, (archive_record){.kind = RECORD_END});
}

static void add_item(sender *self, place *item, const char *name) {
    struct stat status;
    if (strlen(self->path.text) >= PATH_MAX)
        leave_out(self, strerror(ENAMETOOLONG));
    else if (!place_stat(item, &status))
        leave_out(self, strerror(errno));
    else if (S_ISREG(status.st_mode))
        add_file(self, item, name);
    else if (S_ISDIR(status.st_mode))
        add_folder(self, item, name, &status);
    else if (!S_ISLNK(status.st_mode))
        leave_out(self, "cannot copy a pipe, socket or device");
    else if (self->is_at_root)
        leave_out(self, "it was replaced while it was read");
    else
        add_symlink(self, item, name, &status);
}

static int compare_names(const void *one, const void *other) {
    return strcmp(one, other);
}

static bool claim_name(sender *self, const char *name) {
    if (tfind(name, &self->root_names, compare_names)) return false;
    allocated(tsearch(allocated(strdup(name)), &self->root_names, compare_names));
    return true;
}

static void add_root(sender *self, place *root, const char *source, bool is_one_of_several) {
    path_buffer name = path_name(source), real = place_path(root);
    /* As for cp, `folder/.` means what the folder holds. */
    bool only_contents = is_dot_or_dot_dot(name.text);
    if (only_contents) name = path_name(real.text);
    self->path = path_concat(source, "");
    self->is_at_root = true;
    path_mark(source, real.text, &self->marks);
    self->origin = (archive_record){
        .kind = RECORD_ORIGIN,
        .name = only_contents ? ORIGIN_ONLY_CONTENTS : "",
        .mode = is_one_of_several ? ORIGIN_ONE_OF_SEVERAL : 0,
        .size = self->marks.length,
        .content = self->marks.bytes,
    };
    if (!*name.text)
        leave_out(self, "cannot copy the root folder");
    else if (is_dot_or_dot_dot(name.text))
        leave_out(self, strerror(ENOENT)); /* The working folder has been deleted. */
    else if (!only_contents && !claim_name(self, name.text))
        leave_out(self, "an earlier source has the same name");
    else
        add_item(self, root, name.text);
}

static void add_source(sender *self, const char *source, bool is_one_of_several) {
    place *top = place_create_top();
    place *root = resolve_source(top, source, &(copy_reporter){""});
    if (root) add_root(self, root, source, is_one_of_several);
    self->has_failed |= !root;
    place_destroy(top);
}

/* However many match, they count as several, so that all hosts' files are laid out alike. */
static void add_matches(sender *self, const char *pattern) {
    glob_t matches = {0};
    size_t added = 0;
    if (glob(pattern, 0, NULL, &matches) == 0) {
        for (size_t index = 0; index < matches.gl_pathc; index++) {
            path_buffer name = path_name(matches.gl_pathv[index]);
            bool is_accident =
                is_dot_or_dot_dot(name.text) && !is_dot_or_dot_dot(path_name(pattern).text);
            if (is_accident || is_scratch_name(name.text)) continue;
            add_source(self, matches.gl_pathv[index], true);
            added++;
        }
    }
    globfree(&matches);
    self->path = path_concat(pattern, "");
    if (!added) leave_out(self, "nothing matches");
}

int send_sources(char **sources, int count, send_options options) {
    sender *self = allocated(calloc(1, sizeof *self));
    self->packer.only_measures = options.only_measures;
    packer_start(&self->packer);
    for (int index = 0; index < count; index++) {
        const char *source = sources[index];
        /* A file whose name looks like a pattern is meant itself. */
        if (options.expands_globs && has_wildcard(source) && !path_exists(source))
            add_matches(self, source);
        else
            add_source(self, source, count > 1);
    }
    packer_end(&self->packer);
    if (options.only_measures) printf("%" PRIu64 "\n", self->packer.total);
    int status = self->has_failed;
    tdestroy(self->root_names, free);
    tdestroy(self->linked_files, free);
    free(self);
    return status;
}
