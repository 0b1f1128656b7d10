/* Telling whether a copy's destination is its own source, as on a host that shares it. */
#ifndef TM_COPY_IDENTITY_H
#define TM_COPY_IDENTITY_H

#include "copy/paths.h"

/* The id of this run of the kernel. Empty if unknown. */
const char *boot_id(void);

/* Equal only for the very same file under the same running kernel. Empty if unknown. */
typedef struct {
    char text[128];
} file_identity;
file_identity path_identity(const char *path);

/* Ways to recognise a path: its identity, then its absolute name as typed and as resolved. Each
 * ends in a NUL. */
typedef struct {
    size_t length;
    char bytes[sizeof(file_identity) + 2 * sizeof(path_buffer)];
} path_marks;
void path_mark(const char *path, const char *resolved, path_marks *marks);
/* `others` is like `marks->bytes`, and has a NUL after its `length` too. */
bool path_marks_meet(const path_marks *marks, const char *others, size_t length);

#endif
