/* What a host may send for the sources of --collect.
 *
 * A source's name, and what its ORIGIN claims, decide where it goes. A host that could choose them
 * could write any file in DEST, so each must be one that sender.c could have given. */
#ifndef TM_COPY_WANTED_H
#define TM_COPY_WANTED_H

#include "copy/archive.h"
#include "copy/identity.h"

typedef struct {
    bool is_alone, only_contents;
    bool is_dest; /* DEST is the source's own path */
} source_claims;

typedef struct wanted_sources wanted_sources;

/* `sources` end with NULL, and must outlive the result, which the caller frees. */
wanted_sources *wanted_create(char *const *sources, const char *host);
/* Takes the archive's roots in order. Clears `is_dest` unless it holds on this machine too. */
bool wanted_accepts(wanted_sources *self, const archive_record *root, source_claims *claims,
                    const path_marks *dest);

#endif
