#include "copy/identity.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *boot_id(void) {
    static char id[37];
    FILE *file = *id ? NULL : fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file) {
        if (!fgets(id, sizeof id, file)) *id = '\0';
        (void)fclose(file);
    }
    return id;
}

file_identity path_identity(const char *path) {
    file_identity identity = {""};
    struct stat status;
    /* Hosts made from one disk image agree on everything but the boot id. */
    if (*boot_id() && stat(path, &status) == 0)
        (void)snprintf(identity.text, sizeof identity.text, "%s %llu %llu %lld.%09ld", boot_id(),
                       (unsigned long long)status.st_dev, (unsigned long long)status.st_ino,
                       (long long)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    return identity;
}

static void add_mark(path_marks *marks, const char *mark) {
    size_t size = strlen(mark) + 1;
    memcpy(marks->bytes + marks->length, mark, size);
    marks->length += size;
}

void path_mark(const char *path, const char *resolved, path_marks *marks) {
    marks->length = 0;
    add_mark(marks, path_identity(path).text);
    path_buffer absolute = {"/"};
    if (*path == '/' || getcwd(absolute.text, PATH_MAX)) {
        path_append_normalised(&absolute, path);
        add_mark(marks, absolute.text);
    }
    add_mark(marks, resolved);
}

bool path_marks_meet(const path_marks *marks, const char *others, size_t length) {
    for (const char *one = marks->bytes; one < marks->bytes + marks->length; one += strlen(one) + 1)
        for (const char *other = others; other < others + length; other += strlen(other) + 1)
            if (*one && strcmp(one, other) == 0) return true;
    return false;
}
