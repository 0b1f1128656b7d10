#include "copy/paths.h"

#include <string.h>
#include <sys/stat.h>

static void append(path_buffer *path, const char *text, size_t length) {
    size_t used = strlen(path->text);
    if (length > PATH_MAX - used) length = PATH_MAX - used;
    memcpy(path->text + used, text, length);
    path->text[used + length] = '\0';
}

path_buffer path_concat(const char *start, const char *rest) {
    path_buffer path;
    path.text[0] = '\0';
    append(&path, start, strlen(start));
    append(&path, rest, strlen(rest));
    return path;
}

size_t path_descend(path_buffer *path, const char *name) {
    size_t length = strlen(path->text);
    if (!length || path->text[length - 1] != '/') append(path, "/", 1);
    append(path, name, strlen(name));
    return length;
}

void path_ascend(path_buffer *path) {
    char *slash = strrchr(path->text, '/');
    if (slash) slash[slash == path->text] = '\0';
}

path_buffer path_name(const char *path) {
    size_t end = strlen(path);
    while (end && path[end - 1] == '/') end--;
    size_t start = end;
    while (start && path[start - 1] != '/') start--;
    path_buffer name = {""};
    append(&name, path + start, end - start);
    return name;
}

bool is_dot_or_dot_dot(const char *name) {
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

void path_append_normalised(path_buffer *path, const char *rest) {
    path_buffer names = path_concat(rest, "");
    char *position = NULL;
    for (char *name = strtok_r(names.text, "/", &position); name;
         name = strtok_r(NULL, "/", &position)) {
        if (strcmp(name, "..") == 0)
            path_ascend(path);
        else if (strcmp(name, ".") != 0)
            path_descend(path, name);
    }
}
