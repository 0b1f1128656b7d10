#include "copy/compare.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "copy/io.h"

enum { BLOCK_SIZE = 64 << 10 };

static bool links_are_same(place *one, place *other) {
    path_buffer ours, theirs;
    return place_read_link(one, &ours) && place_read_link(other, &theirs) &&
           strcmp(ours.text, theirs.text) == 0;
}

static off_t next_data(int fd, off_t offset, off_t size) {
    off_t found = lseek(fd, offset, SEEK_DATA);
    return found >= 0 ? found : errno == ENXIO ? size : offset;
}

static bool contents_are_same(int one, int other, off_t size) {
    char ours[BLOCK_SIZE], theirs[BLOCK_SIZE];
    for (off_t offset = 0;; offset += BLOCK_SIZE) {
        /* A hole in both needs no reading, and may be terabytes long. */
        off_t in_one = next_data(one, offset, size), in_other = next_data(other, offset, size);
        offset = in_one < in_other ? in_one : in_other;
        if (offset >= size) return true;
        ssize_t length = read_fully(one, ours, BLOCK_SIZE, offset);
        if (length <= 0 || read_fully(other, theirs, BLOCK_SIZE, offset) != length ||
            memcmp(ours, theirs, (size_t)length) != 0)
            return false;
    }
}

bool files_are_same(place *one, place *other) {
    struct stat ours, theirs;
    if (!place_stat(one, &ours) || !place_stat(other, &theirs) ||
        (ours.st_mode ^ theirs.st_mode) & S_IFMT || ours.st_size != theirs.st_size ||
        ours.st_mtim.tv_sec != theirs.st_mtim.tv_sec ||
        ours.st_mtim.tv_nsec != theirs.st_mtim.tv_nsec)
        return false;
    if (S_ISLNK(ours.st_mode)) return links_are_same(one, other);
    int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY;
    int fds[] = {place_open(one, flags), place_open(other, flags)};
    bool is_same = fds[0] >= 0 && fds[1] >= 0 && contents_are_same(fds[0], fds[1], ours.st_size);
    for (int which = 0; which < 2; which++)
        if (fds[which] >= 0) close(fds[which]);
    return is_same;
}
