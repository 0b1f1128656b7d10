/* Names in folders, reached through descriptors and never through a link.
 *
 * Places form a tree. A folder is opened from its parent's descriptor, so a link that somebody puts
 * in the place of a folder makes a call fail, and cannot redirect it. Only the folders last used
 * are kept open, since a copy may have more folders, and a collector more hosts, than a process has
 * descriptors. Unless it says otherwise, a function that fails returns false or -1 with errno. */
#ifndef TM_COPY_PLACES_H
#define TM_COPY_PLACES_H

#include <dirent.h>
#include <sys/stat.h>

#include "copy/paths.h"

typedef struct place {
    struct place *parent, *children, *next;
    struct place *scratch; /* the scratch folder that this process has in it */
    int fd;
    size_t path_length;
    bool is_followed; /* a link in /proc, which only the kernel can follow */
    bool may_unlock;  /* see `folder_unlock` */
    /* If the mode is not 0, only a folder with this mode and owner is opened. */
    mode_t required_mode;
    uid_t required_owner;
    char name[];
} place;

/* The top of a new tree. Its children are "/" and ".". */
place *place_create_top(void);
/* The parent owns the child, which need not exist. */
place *place_child(place *parent, const char *name);
/* Frees its children too. */
void place_destroy(place *self);
/* The absolute path, for messages and comparisons. */
path_buffer place_path(const place *self);

/* An O_PATH descriptor of the folder. The caller does not close it, and may use the last two. */
int place_folder(place *self);
/* The caller closes this one. A new file gets mode 0600. */
int place_open(place *self, int flags);
bool place_stat(place *self, struct stat *status);
/* As scandir, sorted, and without "." and "..". */
int place_list(place *self, struct dirent ***entries);
bool place_read_link(place *self, path_buffer *content);
bool place_make_folder(place *self, mode_t mode);
/* As `mkdir -p`. */
bool place_make_folders(place *self);
bool place_make_symlink(place *self, const char *content);
bool place_make_hard_link(place *self, place *original);
/* `flags` are those of renameat2 and of unlinkat. */
bool place_rename(place *from, place *to, unsigned flags);
bool place_unlink(place *self, int flags);
bool place_set_time(place *self, struct timespec time);
bool place_set_owner(place *self, uid_t owner, gid_t group);
/* This one would follow a link, so it is only for places that no other user can reach. */
bool place_set_private_mode(place *self, mode_t mode);

/* Writing in a read-only folder of ours that the copy names, such as an earlier copy left:
 *
 *     folder_lock lock = {.folder = folder};
 *     while (!(is_done = change(folder)) && folder_unlock(&lock)) continue;
 *     folder_relock(&lock);
 *
 * Whoever adds the owner's right to write takes it away again, so the folder ends with its own mode
 * also if several hosts do this at once. Both leave errno alone. */
typedef struct {
    place *folder;
    int attempts;
    bool is_unlocked;
} folder_lock;
bool folder_can_unlock(const place *folder, const struct stat *status);
bool folder_unlock(folder_lock *lock);
void folder_relock(const folder_lock *lock);

/* Each retry needs another host to have undone our step within microseconds. */
enum { MAX_ATTEMPTS = 100 };

#endif
