#include "sister/folder.h"
#include "host/folder_repair.h"
#include <ctype.h>
#include <errno.h>
#include <ftw.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST_BASE = 60, LONGEST_PLAIN_LABEL = 12, OPEN_FOLDERS = 4 };

static bool is_plain(const char *label) {
    size_t size = 0;
    while (isalnum((unsigned char)label[size]) || (label[size] && strchr("._-", label[size])))
        size++;
    return size <= LONGEST_PLAIN_LABEL && !label[size];
}

/* FNV-1a, in 48 bits. */
static unsigned long long hash(const char *label) {
    uint64_t sum = 0xcbf29ce484222325;
    for (; *label; label++) sum = (sum ^ (unsigned char)*label) * 0x100000001b3;
    return (sum ^ sum >> 48) & 0xffffffffffff;
}

void folder_name(char path[FOLDER_ROOM], const char *job, const char *label) {
    char hashed[LONGEST_PLAIN_LABEL + 1];
    if (!is_plain(label)) {
        (void)snprintf(hashed, sizeof hashed, "%012llx", hash(label));
        label = hashed;
    }
    const char *base = getenv("TMPDIR");
    size_t size = base ? strlen(base) : 0;
    bool is_usable = size && *base == '/' && size <= LONGEST_BASE && !access(base, W_OK | X_OK);
    while (is_usable && size && base[size - 1] == '/') size--;
    if (!is_usable || snprintf(path, FOLDER_ROOM, "%.*s/tm-%u-%s-%s", (int)size, base, geteuid(),
                               job, label) >= FOLDER_ROOM)
        (void)snprintf(path, FOLDER_ROOM, "/tmp/tm-%u-%s-%s", geteuid(), job, label);
}

int folder_listen(const char *path) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) return -1;
    if (folder_bind(fd, path)) return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

void folder_remove(const char *path) {
    /* If another of those who clean up was first, anyone may have taken the name since. */
    struct stat status;
    if (lstat(path, &status) || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) return;
    /* A PMIx helper that was killed has left its ranks' files. */
    nftw(path, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
