/* An archive's copy in the making, where only we can see it, and where each part of it is to go.
 *
 * What is for an existing folder waits in that folder's scratch (scratch.h), and a new folder waits
 * there with all that it holds. Files have mode 0600, and folders 0700, until they are installed.
 * Everything is created exclusively, in a folder that we made. */
#ifndef TM_COPY_STAGING_H
#define TM_COPY_STAGING_H

#include <sys/stat.h>

#include "copy/archive.h"
#include "copy/places.h"
#include "copy/report.h"

/* The copy is ours whoever owned the original, so these would lend out our rights, not theirs. */
#define SET_ID_BITS (S_ISUID | S_ISGID)

/* How files get their modes. All zeros gives them their sources'. */
typedef struct {
    mode_t cleared, added;
    bool keeps_mode, keeps_owner; /* of what they replace */
} mode_policy;

/* What installing an entry takes. survey.c decides. */
enum entry_action {
    ACTION_NONE, /* it is there already, was left out, or comes with a new folder */
    ACTION_ADD,
    ACTION_REPLACE,
    ACTION_MERGE, /* the folder is there, and its entries have actions of their own */
};

typedef struct {
    enum record_kind kind; /* RECORD_DROP if it was left out */
    place *target;
    place *staged; /* NULL for a folder that was there already */
    mode_t mode;
    struct timespec mtime;
    size_t parent;   /* the index of its folder, or its own if it is a source's root */
    size_t original; /* the index of a hard link's file, or its own */
    size_t size;     /* how many entries it makes, with all that it holds */
    bool is_source;  /* the root's target is the very source, so it is never installed */
    enum entry_action action;
    /* Of what is in its place. The mode has the kind, and is 0 if nothing is there. */
    mode_t old_mode;
    uid_t old_owner;
    gid_t old_group;
} staged_entry;

typedef struct {
    place *top;            /* owns all the places */
    staged_entry *entries; /* in the archive's order, as RECORD_HARD_LINK counts */
    size_t count, capacity;
    size_t open_folder;
    int fd; /* of the last entry, while that is an unfinished file */
    bool has_holes;
    const mode_policy *policy;
    const copy_reporter *reporter;
} copy_staging;

void staging_init(copy_staging *self, const mode_policy *policy, const copy_reporter *reporter);
/* These take a source's first record, and its others in order. They report a failure. */
bool staging_begin(copy_staging *self, const archive_record *root, place *target, bool is_source);
bool staging_add(copy_staging *self, const archive_record *record);
/* Removes whatever has not been installed. */
void staging_destroy(copy_staging *self);

/* Reports errno under the path that the user asked for, not its stand-in. Returns false. */
bool staging_fail(const copy_staging *self, const staged_entry *entry);

static inline bool is_file(const staged_entry *entry) {
    return entry->kind == RECORD_FILE || entry->kind == RECORD_HARD_LINK;
}

/* The first entry that is not inside this one. */
static inline const staged_entry *after(const staged_entry *entry) {
    return entry + entry->size;
}

/* How far on the next entry is that has an action: what a new folder holds comes with it. */
static inline size_t stride(const staged_entry *entry) {
    return entry->action == ACTION_MERGE ? 1 : entry->size;
}

#endif
