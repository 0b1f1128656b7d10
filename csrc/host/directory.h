/* The directory that a launch's tasks start in, and what stands in for it if this host lacks it. */
#ifndef TM_HOST_DIRECTORY_H
#define TM_HOST_DIRECTORY_H
#include "host/host.h"

typedef struct {
    char *path;           /* empty for the sister's own */
    const char *fallback; /* NULL if there is none; it lasts as long as the host */
    int64_t if_missing;   /* one of the WIRE_CWD_ constants */
} directory;

/* In `path`, a leading "~" is the host's home. The caller frees the result's `path`. */
directory directory_choose(host *owner, slice path, int64_t if_missing);
directory directory_copy(const directory *self);
/* For finding the tasks' files. Returns a descriptor, or -1. It may block. */
int directory_open(const directory *self);

#endif
