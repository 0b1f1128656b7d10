/* Paths as text. Files are read and written through places.h. */
#ifndef TM_COPY_PATHS_H
#define TM_COPY_PATHS_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* A path that does not fit is cut to PATH_MAX bytes, which every system call refuses. */
typedef struct {
    char text[PATH_MAX + 1];
} path_buffer;

path_buffer path_concat(const char *start, const char *rest);
/* Appends "/name". Returns the former length, at which the caller cuts the path afterwards. */
size_t path_descend(path_buffer *path, const char *name);
/* Appends `rest` to an absolute path, and takes "." and ".." by their spelling alone. */
void path_append_normalised(path_buffer *path, const char *rest);
/* Cuts the last name off an absolute path with no slash at its end. */
void path_ascend(path_buffer *path);
/* The last component, whatever slashes follow it. */
path_buffer path_name(const char *path);
bool is_dot_or_dot_dot(const char *name);
bool path_is_folder(const char *path);
bool path_exists(const char *path);

#endif
