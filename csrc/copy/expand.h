/* What a path that is given for the hosts means on this one. */
#ifndef TM_COPY_EXPAND_H
#define TM_COPY_EXPAND_H

#include "copy/paths.h"
#include "copy/report.h"

/* Replaces "{host}". False if the path has that, and `host` is NULL or empty. */
bool replace_host(path_buffer *path, const char *host);
/* Replaces "~" or "~user" at the start. False if there is no such user. */
bool replace_tilde(path_buffer *path);
/* Does both, for this host. The caller frees the result. Returns NULL after reporting a failure. */
char *expand_path(const char *path, const copy_reporter *reporter);
/* Whether a source of --collect may be a pattern. */
bool has_wildcard(const char *path);

#endif
